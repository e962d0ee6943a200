"""Makes Faust's consumer deliver whole fetched runs, at a pace and from partitions that we choose.

Faust spends about 200 µs on a message, so one of its messages is an agent's whole fetch here. It
also commits what an agent merely saw, so its acks are off and the worker commits what is durable.
"""

import asyncio
import logging
import time
from collections.abc import Coroutine, Mapping
from typing import Any, Protocol, cast

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import (
    GroupAuthorizationFailedError,
    IllegalStateError,
    InvalidSessionTimeoutError,
    KafkaError,
)
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage

from disa_client.kafka.client import partition_state
from disa_client.kafka.connection import REQUEST_TIMEOUT_MS, client_options
from streams.core.repartition.queues import EndOffsets
from streams.settings import Settings, to_ms
from streams.worker.faust_bridge.losses import Losses
from streams.worker.faust_bridge.pacing import pace_fetches
from streams.worker.group import FetchedRecords

log = logging.getLogger(__name__)

_HEARTBEAT_S = 3
_COMMIT_S = 5


class _App(Protocol):
    """What the consumer needs of our app, beyond Faust's own."""

    settings: Settings
    epoch: int

    def wants(self, topic: str, partition: int) -> bool: ...

    def is_busy(self) -> bool: ...


class _Thread(driver.AIOKafkaConsumerThread):
    """Its coroutines run on the consumer's own thread."""

    _epoch = -1
    losses: Losses | None = None
    _reported: dict[TP, tuple[int, int, float]]

    async def on_start(self) -> None:
        await super().on_start()
        app = cast(_App, self.app)
        batch_s, events = app.settings.batch_ms / 1000, app.settings.topic("events")
        pace_fetches(self._ensure_consumer(), batch_s, events, app.is_busy)

    def _create_worker_consumer(self, transport: Any) -> AIOKafkaConsumer:
        settings = cast(_App, self.app).settings
        joining_ms = max(REQUEST_TIMEOUT_MS, to_ms(settings.session_timeout_s) + 2_000)
        return AIOKafkaConsumer(
            **client_options(settings) | {"request_timeout_ms": joining_ms},
            group_id=settings.group_id,
            partition_assignment_strategy=[self.app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=600,
            max_partition_fetch_bytes=512 * 1024,
            session_timeout_ms=to_ms(settings.session_timeout_s),
            heartbeat_interval_ms=min(1_000, to_ms(settings.session_timeout_s) // 3),
            rebalance_timeout_ms=max(30_000, to_ms(settings.session_timeout_s)),
            max_poll_interval_ms=2**31 - 1,  # a rebuild fetches nothing; the worker has a watchdog
            metadata_max_age_ms=10_000,
        )

    async def fetch_runs(
        self, wanted: set[TP], epoch: int, timeout_s: float
    ) -> list[FetchedRecords]:
        consumer = self._ensure_consumer()
        partitions = [TopicPartition(*tp) for tp in wanted]
        if epoch != self._epoch or self.losses is None:
            changelog = cast(_App, self.app).settings.topic("changelog")
            self._epoch, self._reported, self.losses = epoch, {}, Losses(consumer, changelog)
        losses = self.losses
        try:
            await losses.prepare(partitions)
        except KafkaError as error:
            log.info("the committed offsets are not known yet: %s", error)
            await asyncio.sleep(0.1)
            return []
        if losses.changelog_was_remade or epoch != cast(_App, self.app).epoch:
            return []
        fetched = await consumer.getmany(*partitions, timeout_ms=timeout_s * 1000)
        positions = {
            tp: state.position
            for tp in partitions
            if (state := self.state_of(tp)) is not None and state.has_valid_position
        }
        checked, expected = True, losses.expected()
        try:
            for tp, position in positions.items():
                if (cut := await losses.follow_cut(tp, position)) is not None:
                    positions[tp], expected[tp] = cut, cut
                    fetched.pop(tp, None)
                    continue
                await losses.check(
                    tp, fetched[tp][0].offset if tp in fetched else position, position
                )
        except KafkaError:
            checked = False
        if not checked or epoch != cast(_App, self.app).epoch:
            # A fetch that outlived a rebalance may have taken the new assignment's records.
            for tp, messages in fetched.items():
                if self.state_of(tp) is not None:
                    consumer.seek(tp, messages[0].offset)
            losses.expect(expected)
            return []
        runs, now = [], time.monotonic()
        for tp, position in positions.items():
            before, number, reported_at = self._reported.get(tp, (None, 0, 0.0))
            if position != before or now - reported_at > _HEARTBEAT_S:
                self._reported[tp] = position, number + 1, now
                messages = fetched.get(tp, [])
                runs.append(
                    FetchedRecords(
                        tp.topic,
                        tp.partition,
                        messages,
                        position,
                        number,
                        epoch,
                        losses.watch.eras(tp),
                    )
                )
        return runs

    def state_of(self, tp: TP) -> Any:
        return partition_state(self._ensure_consumer(), tp)

    async def commit_quietly(self, offsets: Mapping[tuple[str, int], int]) -> None:
        """A commit only saves reading again, so one that fails is no harm."""
        if (losses := self.losses) is None:
            return
        known = self._ensure_consumer()._client.cluster.topics()  # or it would try for ever
        partitions = {TopicPartition(*tp): at for tp, at in offsets.items() if tp[0] in known}
        positions = {tp: losses.to_commit(tp, offset) for tp, offset in partitions.items()}
        try:
            async with asyncio.timeout(_COMMIT_S):
                await self._ensure_consumer().commit(positions)
        except (KafkaError, IllegalStateError, TimeoutError) as error:
            log.info("offsets were not committed: %s", error)


class RunConsumer(driver.Consumer):
    _thread: _Thread

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        app = cast(_App, self.app)
        epoch = app.epoch
        wanted = {tp for tp in active_partitions or () if app.wants(*tp)}
        if not wanted:
            await asyncio.sleep(0.01)
            return {}
        timeout_s = 1.0 if wanted == active_partitions else 0.01
        runs = await self._on_thread(self._thread.fetch_runs(wanted, epoch, timeout_s))
        # All the inputs go in one message, so that ingest answers a fetch with one write.
        events = app.settings.topic("events")
        inputs = [run for run in runs if run.topic != events]
        bundles = [run for run in runs if run.topic == events]
        return {TP(some[0].topic, some[0].partition): [some] for some in (inputs, bundles) if some}

    async def _on_thread(self, work: Coroutine[Any, Any, Any]) -> Any:
        loop = self._thread.thread_loop
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))

    async def perform_seek(self) -> None:
        """aiokafka starts each assignment at the committed offsets already."""

    def _to_message(self, tp: TP, record: list[FetchedRecords]) -> ConsumerMessage:
        runs = cast(bytes, record)
        # One offset for all: Faust drops what is lower than its last, even from before a rebalance.
        message = ConsumerMessage(*tp, 0, 0.0, 0, None, None, runs, None, 0, 0, tp)
        message.generation_id = self.app.consumer_generation_id
        return message

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust's check for stuck streams reads its own acks; the worker has its own watchdog."""

    async def commit_offsets(self, offsets: Mapping[tuple[str, int], int]) -> None:
        await self._on_thread(self._thread.commit_quietly(offsets))

    def lost(self, tp: TP) -> int:
        return self._thread.losses.total(TopicPartition(*tp)) if self._thread.losses else 0

    def changelog_was_remade(self) -> bool:
        return self._thread.losses is not None and self._thread.losses.changelog_was_remade

    def rejoin(self) -> None:
        coordinator = self._thread._ensure_consumer()._coordinator
        self._thread.thread_loop.call_soon_threadsafe(coordinator.request_rejoin)

    def refusal(self) -> str | None:
        """aiokafka keeps this for the next fetch, and a worker without partitions makes none."""
        coordinator = getattr(self._thread._consumer, "_coordinator", None)
        error = getattr(coordinator, "_pending_exception", None)
        if isinstance(error, InvalidSessionTimeoutError):
            return (
                "session_timeout_s is outside the broker's group.min.session.timeout.ms "
                "and group.max.session.timeout.ms"
            )
        if isinstance(error, GroupAuthorizationFailedError):
            return "this user may not join the group; `disa acls` lists what each role needs"
        return None

    async def leave_group(self) -> None:
        if (consumer := self._thread._consumer) is not None:
            await asyncio.wait([asyncio.create_task(self._on_thread(consumer.stop()))], timeout=2)

    def end_offsets(self, tp: TP) -> EndOffsets | None:
        state = self._thread.state_of(tp)
        if state is None or state.timestamp is None:
            return None
        wall_ms = state.timestamp  # read first: the thread writes it last
        return EndOffsets(state.lso, state.highwater, wall_ms)


class RunTransport(driver.Transport):
    Consumer = RunConsumer
