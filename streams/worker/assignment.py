"""A worker's hold on its partitions, from one rebalance to the next."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from disa_client.kafka.quota import QUOTA
from disa_client.kafka.reader import Offsets
from disa_client.wall_clock import now_ms
from streams.core.checkpoint import Checkpoint
from streams.core.deaths import Deaths
from streams.core.partition import BatchResult
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.kafka.topics import ensure_topics, source_partitions, worker_roles
from streams.messages.status import PartitionStatus
from streams.models.live import LiveState
from streams.serde.decoder import Decoder
from streams.settings import to_ms
from streams.worker.beliefs import Beliefs
from streams.worker.group import ConsumerGroup
from streams.worker.ingest import Ingest
from streams.worker.task import StreamTask
from streams.worker.transactions import Transactions

_TAKEOVER_MS = 20_000
_FIRST_WORD_MS = 10_000


class Assignment:
    def __init__(
        self,
        group: ConsumerGroup,
        live: LiveState,
        assigned: set[tuple[str, int]],
        fail: Callable[[BaseException], None],
    ) -> None:
        self.ingest: Ingest | None = None
        self.beliefs: Beliefs | None = None
        self.tasks: dict[int, StreamTask] = {}
        self._group = group
        self._live = live
        self._assigned = assigned
        self._fail = fail
        self._events = live.settings.topic("events")
        self._running: dict[asyncio.Future[None], Beliefs | Ingest | None] = {}
        self._offsets: Offsets = {}
        self._since_ms = now_ms()
        self._closed = False

    def open(
        self,
        data_dir: Path,
        decoders: Mapping[str, Decoder],
        catalog: Mapping[str, str],
        committed: Callable[[BatchResult], None],
        admit: Callable[[int, Checkpoint], None],
        deaths: Deaths,
        *,
        bounded: bool,
    ) -> None:
        async def start() -> None:
            settings = self._live.settings
            counts = await ensure_topics(settings, worker_roles(settings))  # they may have grown
            await source_partitions(settings, decoders)
            if self._closed:
                return
            assigned, ends = self._assigned, self._group.end_offsets
            self.ingest = Ingest(
                settings,
                assigned,
                decoders,
                ends,
                self._floor,
                self._group.rejoin,
                self._live,
                deaths,
                bounded=bounded,
            )
            self._start(self.ingest.run(), self.ingest)
            if numbers := sorted(p for topic, p in assigned if topic == self._events):
                shared = self._live, data_dir, committed, catalog, admit, deaths
                self.tasks = {number: StreamTask(number, *shared) for number in numbers}
                transactions = Transactions(settings, numbers, counts)
                self.beliefs = Beliefs(settings, self.tasks, transactions, self.ingest.catching_up)
                self._start(self.beliefs.run(), self.beliefs)

        self._start(start(), None)

    def _start(self, work: Awaitable[None], part: Beliefs | Ingest | None) -> None:
        def finished(job: asyncio.Future[None]) -> None:
            if not job.cancelled() and (error := job.exception()) is not None:
                self._fail(error)

        job = asyncio.ensure_future(work)
        job.add_done_callback(finished)
        self._running[job] = part

    async def close(self) -> None:
        """Finishes the batches in hand, abandons recoveries, and commits the offsets."""
        self._closed = True  # cancelling is not enough: aiokafka may swallow it
        for job, part in self._running.items():
            if part is not None:
                part.close()
            # Between rounds the belief agent rests, claims or recovers, and can lose nothing.
            if part is None or (isinstance(part, Beliefs) and part.busy_since_ms is None):
                job.cancel()
        await asyncio.wait(self._running)
        await self.commit_offsets()

    @property
    def recovered(self) -> bool:
        return self.ingest is not None and all(task.partition for task in self.tasks.values())

    def partition_statuses(self) -> list[PartitionStatus]:
        statuses = []
        for number, task in self.tasks.items():
            status = task.status(self._group.end_offsets(self._events, number))
            if task.partition is not None and self.ingest is not None:
                stored, order = task.partition.state, self._live.order
                status.reissuing = stored.reissue_from is not None or stored.order != order
                status.untried |= self.ingest.untried
            statuses.append(status)
        return statuses

    def lost(self) -> dict[str, int]:
        counts = {each: self._group.lost(*each) for each in self._assigned}
        for number, task in self.tasks.items():
            counts[self._events, number] = max(counts[self._events, number], task.missed)
        lost = {"{}[{}]".format(*each): count for each, count in counts.items() if count}
        for number, task in self.tasks.items():
            # Every partition counts an input's cut, so only the first one reports it.
            cuts = task.cuts.items()
            lost |= {name: count for name, count in cuts if not number or self._events in name}
        return lost

    def wants(self, topic: str, partition: int) -> bool:
        if self.ingest is None or (topic, partition) not in self._assigned:
            return False
        if topic == self._events:
            return self.tasks[partition].wants()
        return self.ingest.wants(topic, partition)

    def _floor(self, own_sources: set[int], backlog: bool) -> int:
        """How far other workers are with their backlogs. A dead one counts until its takeover.

        After a rebalance, a `backlog` waits a little for the others' first word.
        """
        patience_ms = to_ms(self._live.settings.session_timeout_s) + _TAKEOVER_MS
        clocks = [task.partition.state.clock for task in self.tasks.values() if task.partition]
        starting = backlog and self.tasks and now_ms() < self._since_ms + _FIRST_WORD_MS
        if starting and not any(clock.has_heard(own_sources, self._since_ms) for clock in clocks):
            return NO_WATERMARK
        if not clocks:
            return END_OF_TIME
        return max(clocks, key=lambda clock: clock.wall_ms).backlog_floor(own_sources, patience_ms)

    def progress_ms(self) -> int:
        """When the slowest part last moved. A recovery has its own time limit."""
        ends = [self._group.end_offsets(*partition) for partition in self._assigned]
        answered = max([end_offsets.wall_ms for end_offsets in ends if end_offsets], default=0)
        heard = max(self._since_ms, min(answered, self._group.delivered_ms))
        moved = [self.beliefs.busy_since_ms] if self.beliefs and self.beliefs.busy_since_ms else []
        moved += [self.ingest.progress_ms] if self.ingest else []
        fetching = any(self.wants(*partition) for partition in self._assigned)
        throttled_ms = now_ms() + to_ms(min(QUOTA.throttled_until - time.monotonic(), 0))
        return max(min([heard if fetching else now_ms(), *moved]), throttled_ms)

    async def commit_offsets(self) -> None:
        # Recovery checks the settings. Until then, what ingest sent may be dropped as foreign.
        done = dict(self.ingest.done) if self.ingest and self.recovered else {}
        done |= {(self._events, n): t.done for n, t in self.tasks.items() if t.done is not None}
        if done != self._offsets:
            self._offsets = done
            await self._group.commit_offsets(done)
