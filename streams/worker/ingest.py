"""The ingest agent's work: input runs in, bundles out to the events topic.

It may deliver twice, and never skips: an offset counts as done only once every partition of the
events topic has a marker that covers it.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Mapping
from typing import Any

from disa_client.kafka.quota import QUOTA
from disa_client.kafka.reader import Offsets
from disa_client.wall_clock import now_ms
from streams.core.deaths import Deaths
from streams.core.repartition.bundles import Flow, ProgressMarker
from streams.core.repartition.inputs import Inputs, InputTopic, source_id
from streams.core.repartition.queues import EndOffsets
from streams.core.repartition.router import SLICE_EVENTS, Router
from streams.core.repartition.watermark import NO_WATERMARK
from streams.kafka.writer import Writer
from streams.messages.status import InputStatus
from streams.models.live import LiveState
from streams.process.lifecycle import until_first
from streams.serde.decoder import Decoder
from streams.settings import Settings
from streams.worker.decoding import PartitionDecoder
from streams.worker.group import FetchedRecords, first_written_ms

log = logging.getLogger(__name__)

MARK_EVERY_S = 0.25
QUIET_MARK_EVERY_S = 1.0
_HELD_POLL_S, _RETRY_S = 0.02, 0.1
_MISSING_S = 10
_SLICES_PER_WRITE = 32
_BEHIND_RECORDS = 256
_FLOWS: dict[Flow, Any] = {flow: flow.name.lower() for flow in Flow}


class Ingest:
    def __init__(
        self,
        settings: Settings,
        assigned: set[tuple[str, int]],
        decoders: Mapping[str, Decoder],
        end_offsets: Callable[[str, int], EndOffsets | None],
        others_floor: Callable[[set[int], bool], int],
        rejoin: Callable[[], None],
        live: LiveState,
        deaths: Deaths,
        *,
        bounded: bool,
    ) -> None:
        """`decoders` are by the topic's name."""
        self._kinds = Inputs(settings).kinds
        self._sources = {place: source_id(*place) for place in assigned if place[0] in self._kinds}
        self._router = Router(
            settings, self._sources.values(), [], now_ms(), bounded=bounded, deaths=deaths
        )
        self._decoders = {
            source: PartitionDecoder(decoders[topic], self._router, source, live)
            for (topic, _), source in self._sources.items()
            if topic in decoders
        }
        self._settings = settings
        self._end_offsets = end_offsets
        self._others_floor = others_floor
        self._woken = asyncio.Event()
        self._rejoin = rejoin
        self._live = live
        self._closing = self._renewed = False
        self._told: list[ProgressMarker] = []
        self._told_at = 0.0
        self._missing_since: float | None = None
        self.done: Offsets = {}
        self.progress_ms = now_ms()

    @property
    def untried(self) -> bool:
        """Has it inputs, and written nothing of them yet?"""
        return bool(self._sources) and not self.done

    def wants(self, topic: str, partition: int) -> bool:
        source = self._sources[topic, partition]
        held = source in self._decoders and self._decoders[source].held
        held |= not self._router.topics  # nothing may be fetched before its topic's id is known
        return not held and not self._router.is_full(source)

    def catching_up(self) -> bool:
        """Is there much to fetch, and room for it? Not while it waits for another worker: word of
        that one comes through the tasks, which must then not wait for ingest."""
        for partition, source in self._sources.items():
            ends, position = self._end_offsets(*partition), self._router.queues[source].position
            unread = 0 if ends is None or position is None else ends.readable_end - position
            if unread >= _BEHIND_RECORDS and self.wants(*partition):
                return True
        return False

    def take(self, run: FetchedRecords) -> None:
        source = self._sources[run.topic, run.partition]
        cut = self._router.follow_eras(source, run.eras)
        with self._router.deaths.watching():
            self._take(source, run, cut)
        self._woken.set()

    def _take(self, source: int, run: FetchedRecords, cut: int | None) -> None:
        if source in self._decoders:
            self._decoders[source].take(run, cut)
        else:
            records = [(message.offset, message.value) for message in run.messages]
            produced_ms = first_written_ms(run.messages, now_ms())
            self._router.add(source, records, run.position, produced_ms, now_ms())

    def close(self) -> None:
        self._closing = True
        self._woken.set()

    async def run(self) -> None:
        fetchers = [decoder.fetch_schemas(self._woken) for decoder in self._decoders.values()]
        await until_first(self._keep_routing(), *fetchers)

    async def _keep_routing(self) -> None:
        async with Writer(self._settings) as writer:
            while not self._closing:
                await QUOTA.rested()
                self._woken.clear()
                more = await self._route(writer)
                self.progress_ms = now_ms()
                if not more:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(self._rest_s()):
                            await self._woken.wait()
            await self._route(writer)

    async def _route(self, writer: Writer) -> bool:
        """Sends what may go now, and says whether there may be more."""
        router = self._router
        backlog = sum([len(queue.records) for queue in router.queues.values()]) >= SLICE_EVENTS
        due = backlog or self._markers_due(router.markers(now_ms()))
        may_mark = (due or not router.topics) and await self._inputs_stand(writer)
        if due and not may_mark:
            await asyncio.sleep(_RETRY_S)
        if not router.topics or self._renewed:
            await asyncio.sleep(_HELD_POLL_S)
            return False
        if router.first_currency and not (router.currency or self._settings.currency):
            router.currency = await self._live.agree_on_currency(router.first_currency, writer)
        now = now_ms()
        for partition, source in self._sources.items():
            router.queues[source].see(self._end_offsets(*partition), now)
        floor = self._others_floor(set(router.queues), backlog)
        bundles: dict[int, list[tuple[None, bytes]]] = {}
        more, room = False, QUOTA.room()
        for _ in range(_SLICES_PER_WRITE):
            routed = router.next_slice(floor, now, room)
            room -= (count := sum(map(len, routed.values())))
            more = count >= SLICE_EVENTS
            markers = router.markers(now) if may_mark else []
            if to_all := bool(markers) and (more or self._markers_due(markers)):
                self._told, self._told_at = markers, time.monotonic()
            for destination, value in router.bundles(routed, markers, now, to_all=to_all):
                bundles.setdefault(destination, []).append((None, value))
            if not more or room <= 0 or not any(queue.records for queue in router.queues.values()):
                break
        topic = self._settings.topic("events")
        await writer.write([(topic, number, values) for number, values in bundles.items()])
        told = {marker.source: marker.offset for marker in self._told}
        self.done = {tp: told[source] for tp, source in self._sources.items() if source in told}
        return more

    async def _inputs_stand(self, writer: Writer) -> bool:
        """Markers move the watermark, so they go only with partition counts that are newer."""
        router = self._router
        states = await writer.topic_states(list(self._kinds))
        if states is None:
            return False
        if not states.keys() >= self._kinds.keys():
            self._missing_since = self._missing_since or time.monotonic()
            if time.monotonic() > self._missing_since + _MISSING_S and not self._renewed:
                self._renewed = True  # the next assignment makes it again, or says that it cannot
                self._rejoin()
            return False
        self._missing_since = None
        if any(topic.id != states[topic.name].id for topic in router.topics):
            log.warning("an input topic was deleted and made again: reading it from its start")
            self._renewed = True
            self._rejoin()
            return False
        router.topics = [
            InputTopic(name, kind, states[name].partitions, states[name].id)
            for name, kind in self._kinds.items()
        ]
        return True

    def _rest_s(self) -> float:
        if any(queue.records for queue in self._router.queues.values()):
            return _HELD_POLL_S
        if not self._told or self._router.markers(now_ms()) != self._told:
            return MARK_EVERY_S
        return self._told_at + QUIET_MARK_EVERY_S - time.monotonic()

    def _markers_due(self, markers: list[ProgressMarker]) -> bool:
        waited_s = time.monotonic() - self._told_at
        if markers == self._told:
            return waited_s >= QUIET_MARK_EVERY_S
        return waited_s >= MARK_EVERY_S or self._closing

    def status(self) -> list[InputStatus]:
        now = now_ms()
        markers = {marker.source: marker for marker in self._router.markers(now)}
        statuses = []
        for (topic, partition), source in sorted(self._sources.items()):
            queue, marker = self._router.queues[source], markers.get(source)
            lag = (
                max(0, queue.end_offsets.end - marker.offset)
                if queue.end_offsets and marker
                else None
            )
            progress = marker.progress if marker and marker.progress != NO_WATERMARK else None
            flow = _FLOWS[marker.flow if marker else Flow.CURRENT]
            fault = self._decoders[source].fault if source in self._decoders else None
            silent_ms, offset = now - queue.active_ms, marker.offset if marker else 0
            statuses.append(
                InputStatus(topic, partition, lag, progress, flow, silent_ms, fault, offset)
            )
        return statuses
