"""The worker: two Faust agents, a watchdog and a status report.

    input topics → ingest agent → events topic, by user → belief agent → outputs and changelog

It runs until it is told to stop or cannot go on, and then it says why. It never carries on after
an error, since a restart loses nothing.
"""

import asyncio
import gc
import logging
import sys
from bisect import bisect_left
from contextlib import suppress
from mmap import mmap
from pathlib import Path
from typing import Any

from msgspec import structs

from disa.model import Model
from disa_client.liveness import STATUS_EVERY_S
from disa_client.wall_clock import now_ms
from streams.catalog import Catalog
from streams.core.checkpoint import changed_setting
from streams.core.deaths import NOTE_BYTES, Deaths
from streams.core.partition import BatchResult
from streams.core.repartition.inputs import Inputs
from streams.core.repartition.watermark import END_OF_TIME
from streams.errors import DisaError
from streams.kafka.topics import ensure_topics, existing_topics, source_partitions, worker_roles
from streams.kafka.writer import Writer
from streams.messages.status import LATENCY_BUCKETS_S, WorkerStatus
from streams.models.live import open_live
from streams.models.summary import summarise
from streams.process.lifecycle import own_folder, process_name, stop_signal, until_first
from streams.serde.decoder import Decoder
from streams.settings import Settings, to_ms
from streams.worker.assignment import Assignment
from streams.worker.faust_bridge import BatchApp
from streams.worker.group import ConsumerGroup, FetchedRecords
from streams.worker.own_topics import OwnTopics
from streams.worker.spending import Spending
from streams.worker.task import StreamTask

log = logging.getLogger(__name__)

_WATCH_EVERY_S = 1.0
_BOUNDED_STATUS_EVERY_S = 0.5
_LEAVE_S = 8
_LAST_WORDS_S = 2


class Worker:
    def __init__(
        self,
        settings: Settings,
        data_dir: Path,
        fixed_model: Model | None = None,
        *,
        bounded: bool = False,
    ) -> None:
        """`bounded` is for a replay: it spends no money, and seals everything at the end."""
        self.status: WorkerStatus | None = None
        """Replaced every second, so other threads may read it."""
        self._settings = settings
        self._data_dir = data_dir
        self._fixed_model = fixed_model
        self._file_model = summarise(fixed_model) if fixed_model else None
        self._bounded = bounded
        self._decoders = {t: Decoder.of_topic(settings, t) for t in settings.source_topics}
        self._catalog = Catalog(settings)
        self._assignment: Assignment | None = None
        self._leaving = False
        self._joining_since_ms = now_ms()
        self._latency_counts = [0] * (len(LATENCY_BUCKETS_S) + 1)
        self._latency_sum_s = 0.0

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT. Faust's thread may outlive it: end the process then."""
        settings = self._settings
        self._failure: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        with own_folder(self._data_dir):
            self._deaths = Deaths(_mapped(self._data_dir / "in-hand"))
            await _check_topics(settings)
            async with (
                self._catalog,
                open_live(settings, self._fixed_model, offline=self._bounded) as live,
                Writer(settings) as writer,
            ):
                self._live = live
                self._spending = Spending(live, self._first_task)
                self._topics = OwnTopics(live, writer)
                await self._topics.start()
                self._group = group = self._join()
                _tune_interpreter()
                stop, starting = stop_signal(), asyncio.create_task(self._start(group))
                following = [live.follow(), self._catalog.follow(), self._topics.watch()]
                if not self._bounded:
                    following.append(self._spending.run())
                try:
                    await until_first(
                        stop.wait(), self._failed(), *following, self._watch(), self._report(writer)
                    )
                except DisaError as error:
                    await self._say_why(error, writer)
                    raise
                await self._leave(starting, writer)

    def _join(self) -> ConsumerGroup:
        settings = self._settings
        group = BatchApp(settings, self._data_dir, self)
        group.add_agent("ingest", list(Inputs(settings).kinds), self._ingest)
        group.add_agent("belief", [settings.topic("events")], self._believe)
        return group

    async def _start(self, group: ConsumerGroup) -> None:
        try:
            await group.start()
        except Exception as error:
            self.fail(error)

    async def _leave(self, starting: asyncio.Task[None], writer: Writer) -> None:
        self._leaving = True
        try:
            async with asyncio.timeout(_LEAVE_S):
                await self.revoked()
                await writer.report(self._snapshot())
        except TimeoutError:
            raise DisaError("Kafka did not answer while stopping; nothing is lost") from None
        if self._failure.done():
            self._failure.result()
        starting.cancel()
        await self._group.leave_group()

    async def _say_why(self, error: DisaError, writer: Writer) -> None:
        """So that `disa status` can, if Kafka will take it."""
        with suppress(DisaError, TimeoutError):
            async with asyncio.timeout(_LAST_WORDS_S):
                await self._topics.look()
                if (last := self.status) is not None:
                    gone = structs.replace(last, state="stopped", inputs=[], partitions=[])
                    remade = self._topics.remade()
                    await writer.report(
                        structs.replace(gone, ts=now_ms(), remade=remade, cause=str(error))
                    )

    # What the group calls

    def _ingest(self, run: FetchedRecords) -> None:
        if self._assignment is not None and self._assignment.ingest is not None:
            self._assignment.ingest.take(run)

    def _believe(self, run: FetchedRecords) -> None:
        if self._assignment is not None and self._assignment.beliefs is not None:
            self._assignment.beliefs.take(run)

    def wants(self, topic: str, partition: int) -> bool:
        return self._assignment is not None and self._assignment.wants(topic, partition)

    def is_busy(self) -> bool:
        beliefs = assignment.beliefs if (assignment := self._assignment) else None
        return beliefs is not None and beliefs.busy_since_ms is not None

    def assigned(self, partitions: set[tuple[str, int]]) -> None:
        if not self._leaving:
            log.info("assigned %d partitions", len(partitions))
            self._assignment = Assignment(self._group, self._live, partitions, self.fail)
            self._assignment.open(
                self._data_dir,
                self._decoders,
                self._catalog.categories,
                self._measure,
                self._topics.admit,
                self._deaths,
                bounded=self._bounded,
            )

    async def revoked(self) -> None:
        assignment, self._assignment = self._assignment, None
        if assignment is not None:
            self._joining_since_ms = now_ms()
            await assignment.close()

    def fail(self, error: BaseException) -> None:
        if not self._failure.done():
            self._failure.set_exception(error)

    async def _failed(self) -> None:
        await asyncio.shield(self._failure)

    # Watching and reporting

    def _first_task(self) -> StreamTask | None:
        return self._assignment.tasks.get(0) if self._assignment else None

    def _measure(self, batch: BatchResult) -> None:
        self._spending.add(batch)
        if poisoned := batch.counts.get("refused:poison"):
            log.error(
                "set aside %d event(s) at which a worker died twice: see the dead letters", poisoned
            )
        if batch.produced_ms != END_OF_TIME:
            latency_s = max(0, now_ms() - batch.produced_ms) / 1000
            self._latency_counts[bisect_left(LATENCY_BUCKETS_S, latency_s)] += batch.counts["in"]
            self._latency_sum_s += latency_s * batch.counts["in"]

    async def _watch(self) -> None:
        settings = self._settings
        while True:
            if self._group.crash_reason is not None:
                raise DisaError(f"the Kafka consumer failed: {self._group.crash_reason!r}")
            if refusal := self._group.refusal():
                raise DisaError(f"Kafka refuses this worker: {refusal}")
            if self._group.changelog_was_remade():
                self._topics.changelog_was_remade = True
                self._topics.check()
            before, status = self.status, self._snapshot()
            self.status = status
            if before is None or (before.state, before.model) != (status.state, status.model):
                log.info("%s, with model %s", status.state, status.model)
            joining = status.state == "joining"
            limit_s = settings.stall_s + joining * (30 + settings.session_timeout_s)
            if status.ts - status.progress_ms > to_ms(limit_s):
                raise DisaError(
                    f"no progress for {limit_s:g} s while {status.state}: Kafka at "
                    f"{settings.broker} does not answer, or this process was frozen"
                )
            await asyncio.sleep(_WATCH_EVERY_S)

    async def _report(self, writer: Writer) -> None:
        while True:
            await writer.report(structs.replace(self._snapshot(), sums=self._spending.own_sums()))
            if self._assignment is not None:
                await self._assignment.commit_offsets()
            await asyncio.sleep(_BOUNDED_STATUS_EVERY_S if self._bounded else STATUS_EVERY_S)

    def _snapshot(self) -> WorkerStatus:
        assignment, live = self._assignment, self._live
        state: Any = "stopped" if self._leaving else "joining"
        if assignment is not None:
            state = "running" if assignment.recovered else "recovering"
        return WorkerStatus(
            1,
            name=process_name(),
            ts=now_ms(),
            state=state,
            progress_ms=assignment.progress_ms() if assignment else self._joining_since_ms,
            model=live.model.version if live.model else None,
            refused_models=live.refused_models,
            mode=live.treatment.mode,
            ramp=live.treatment.ramp,
            inputs=assignment.ingest.status() if assignment and assignment.ingest else [],
            partitions=assignment.partition_statuses() if assignment else [],
            latency_counts=list(self._latency_counts),
            latency_sum_s=self._latency_sum_s,
            lost=assignment.lost() if assignment else {},
            table_partitions=self._settings.partitions,
            remade=self._topics.remade(),
            file_model=self._file_model,
            obstacle=live.serving.obstacle,
            spend=self._spending.spend,
            forecast=live.serving.dealing.forecast,
        )


async def _check_topics(settings: Settings) -> None:
    await source_partitions(settings, settings.source_topics)
    counts = await ensure_topics(settings, worker_roles(settings))
    for role in ("events", "changelog"):
        if counts[role] != settings.partitions:
            raise changed_setting("partitions", counts[role], settings.partitions)
    for topic in (
        await existing_topics(settings, ["changelog", "models", "control", "erasures"])
    ).values():
        if topic.configuration.get("cleanup.policy", "compact") != "compact":
            raise DisaError(
                f"{topic.name} would lose what must be kept: set cleanup.policy=compact on it"
            )


def _mapped(path: Path) -> mmap:
    with path.open("a+b") as file:
        file.truncate(NOTE_BYTES)
        return mmap(file.fileno(), NOTE_BYTES)


def _tune_interpreter() -> None:
    """A batch makes many short-lived objects and no cycles, and two threads share the work."""
    gc.freeze()
    gc.set_threshold(200_000, 20, 20)
    sys.setswitchinterval(0.001)
