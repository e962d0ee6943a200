"""A worker's hold on its partitions, from one rebalance to the next."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from streams.core.partition import Batch
from streams.core.watermark import END_OF_TIME
from streams.runtime.faust_bridge import BatchApp
from streams.runtime.ingest import Ingest
from streams.runtime.live import Live
from streams.runtime.owner import Owner
from streams.runtime.reader import Offsets
from streams.runtime.topics import all_roles, ensure_topics
from streams.settings import to_ms
from streams.wall_clock import now_ms

_TAKEOVER_MS = 20_000


class Tenure:
    def __init__(
        self,
        app: BatchApp,
        live: Live,
        assigned: set[tuple[str, int]],
        fail: Callable[[BaseException], None],
    ) -> None:
        self.ingest: Ingest | None = None
        self.owners: dict[int, Owner] = {}
        self._app = app
        self._live = live
        self._assigned = assigned
        self._fail = fail
        self._events = live.settings.topic("events")
        self._tasks: dict[asyncio.Task[None], Owner | Ingest | None] = {}
        self._offsets: Offsets = {}
        self._since_ms = now_ms()
        self._closed = False

    def open(self, data_dir: Path, committed: Callable[[Batch], None], *, bounded: bool) -> None:
        async def start() -> None:
            settings = self._live.settings
            counts = await ensure_topics(settings, all_roles(settings))  # they may have grown
            if self._closed:
                return
            self.ingest = Ingest(
                settings, self._assigned, counts, self._app.look, self._floor, bounded=bounded
            )
            self._watch(asyncio.create_task(self.ingest.run()), self.ingest)
            for number in sorted(p for topic, p in self._assigned if topic == self._events):
                owner = self.owners[number] = Owner(number, self._live, data_dir, counts, committed)
                self._watch(asyncio.create_task(owner.run()), owner)

        self._watch(asyncio.create_task(start()), None)

    def _watch(self, task: asyncio.Task[None], part: Owner | Ingest | None) -> None:
        def finished(_: object) -> None:
            if not task.cancelled() and (error := task.exception()) is not None:
                self._fail(error)

        task.add_done_callback(finished)
        self._tasks[task] = part

    async def close(self) -> None:
        """Finishes the batches in hand, abandons recoveries, and commits the offsets."""
        self._closed = True  # cancelling is not enough: aiokafka may swallow it
        for task, part in self._tasks.items():
            if part is not None:
                part.close()
            if part is None or (isinstance(part, Owner) and part.partition is None):
                task.cancel()
        await asyncio.wait(self._tasks)
        await self.commit_offsets()

    @property
    def recovered(self) -> bool:
        owners = self.owners.values()
        return self.ingest is not None and all(owner.partition is not None for owner in owners)

    def wants(self, topic: str, partition: int) -> bool:
        if self.ingest is None or (topic, partition) not in self._assigned:
            return False
        if topic == self._events:
            return self.owners[partition].wants()
        return self.ingest.wants(topic, partition)

    def _floor(self, own_sources: set[int]) -> int:
        """How far other workers are with their backlogs. A dead one counts until its takeover."""
        patience_ms = to_ms(self._live.settings.session_timeout_s) + _TAKEOVER_MS
        clocks = [o.partition.state.clock for o in self.owners.values() if o.partition is not None]
        if not clocks:
            return END_OF_TIME
        return max(clocks, key=lambda clock: clock.wall_ms).backlog_floor(own_sources, patience_ms)

    def progress_ms(self) -> int:
        """When the slowest part last moved. A recovery has its own time limit."""
        looks = [self._app.look(*partition) for partition in self._assigned]
        answered = max([look.wall_ms for look in looks if look], default=0)
        heard = max(self._since_ms, min(answered, self._app.delivered_ms))
        moved = [owner.busy_since_ms for owner in self.owners.values() if owner.busy_since_ms]
        moved += [self.ingest.progress_ms] if self.ingest else []
        fetching = any(self.wants(*partition) for partition in self._assigned)
        return min([heard if fetching else now_ms(), *moved])

    async def commit_offsets(self) -> None:
        done = dict(self.ingest.done) if self.ingest else {}
        done |= {(self._events, n): o.done for n, o in self.owners.items() if o.done is not None}
        if done != self._offsets:
            self._offsets = done
            await self._app.commit_offsets(done)
