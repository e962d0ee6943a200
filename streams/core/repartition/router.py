"""Ingest: checks records, routes them by user, and keeps the input partitions level in event time.

On a backlog, a sparse topic could be read days ahead of a dense one, and all of it would wait in
the table. So records queue here, and are let through in slices of event time.
"""

import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import itemgetter
from zlib import crc32

from disa_client.eras import Era
from streams.core.deaths import Deaths, poison
from streams.core.repartition.bundles import (
    BUNDLE_FORMAT,
    Bundle,
    Entry,
    Flow,
    Mapped,
    ProgressMarker,
    encode_bundle,
)
from streams.core.repartition.inputs import Inputs, InputTopic
from streams.core.repartition.queues import QUEUE_BYTES, PartitionQueue, SourceQueue
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.messages.inputs import MAX_BYTES, Refusal
from streams.serde.decoder import Decoded
from streams.serde.events import screen
from streams.settings import Settings, to_ms

SLICE_EVENTS = 256
"""A slice of a sparse log is widened until it holds this many events."""
BUNDLE_BYTES = 512 * 1024
_SPARE_IDLE_MS = 10_000
_ENTRY_BYTES = 100
_LONGEST_WAIT_MS = 30_000


def slice_ms(settings: Settings) -> int:
    return max(settings.window_ms // 8, settings.grace_ms, 1_000)


def partition_of(user_id: str, partitions: int) -> int:
    return crc32(user_id.encode()) % partitions


class Router:
    def __init__(
        self,
        settings: Settings,
        sources: Iterable[int],
        topics: list[InputTopic],
        now_ms: int,
        *,
        bounded: bool = False,
        deaths: Deaths | None = None,
    ) -> None:
        """`bounded` says that the input is complete, as in a replay."""
        self._inputs = inputs = Inputs(settings)
        self.queues = {s: _queue(settings, inputs.kinds[inputs.topic(s)], now_ms) for s in sources}
        self._source_queues = {s: q for s, q in self.queues.items() if isinstance(q, SourceQueue)}
        self.topics = topics
        self.currency: str | None = None
        """The deployment's, once the workers have agreed on one."""
        self.first_currency: str | None = None
        """The first code that this router has seen, of those with no exchange rate."""
        self._rates = settings.exchange_rates
        self._partitions = settings.partitions
        self._idle_ms = to_ms(settings.idle_s)
        self._window_ms = settings.window_ms
        self._slice_ms = slice_ms(settings)
        self._bounded = bounded
        self.deaths = deaths or Deaths()
        self._eras: dict[int, list[Era]] = {}
        self._told_eras: set[int] = set()
        """The partitions of the events topic that have them all."""

    def follow_eras(self, source: int, eras: list[Era]) -> int | None:
        """Call it before adding a fetch. If the log has been cut back, it returns to where."""
        if eras == (known := self._eras.get(source, [])):
            return None
        self._eras[source], self._told_eras = eras, set()
        cut = min((era.start for era in eras if era.cut_ms and era not in known), default=None)
        if cut is not None:
            queue = self.queues[source]
            queue.records = [each for each in queue.records if each[2][1] < cut]
        return cut

    def add(
        self,
        source: int,
        records: list[tuple[int, bytes | None]],
        position: int,
        produced_ms: int,
        now_ms: int,
    ) -> None:
        """Queues fetched (offset, value) pairs. A refused one travels on with its verdict."""
        queue, kind = self.queues[source], self._inputs.flat_kind(source)
        queue.position = position
        if not records:
            return
        queue.active_ms, queue.produced_ms = now_ms, min(queue.produced_ms, produced_ms)
        times, partitions, count = [], [], self._partitions
        entries: list[Entry] = []
        ts = queue.records[-1][0] if queue.records else queue.level
        in_hand, deadly = self.deaths.decoding(source)
        for offset, raw in records:
            in_hand[0] = offset
            try:
                if offset in deadly:
                    raise poison()
                ts, user_id, currency = screen(kind, raw, now_ms)
                if currency is not None:
                    self._notice(currency)
                entries.append((source, offset, raw, None))
            except Refusal as refusal:
                user_id = refusal.user_id or str(offset)
                verdict = refusal.reason, refusal.detail[:500]
                entries.append((source, offset, raw and raw[: MAX_BYTES + 1], verdict))
            times.append(ts)
            partitions.append(partition_of(user_id, count))
        queue.enqueue(times, partitions, entries)
        queue.queued_bytes += sum([len(raw) for _, raw in records if raw]) + _ENTRY_BYTES * len(
            records
        )

    def add_decoded(
        self, source: int, records: list[Decoded], position: int, produced_ms: int, now_ms: int
    ) -> None:
        """Queues a source's records. A record's entries are due together, at its earliest time, so
        that no marker falls between them."""
        queue = self._source_queues[source]
        queue.position = position
        if not records:
            return
        queue.produced_ms = min(queue.produced_ms, produced_ms)
        times, partitions = [], []
        entries: list[Entry] = []
        ts = queue.records[-1][0] if queue.records else queue.level
        for record in records:
            if self.first_currency is None:
                for each in record.parts:
                    self._notice(each.currency)
            if len(parts := record.parts) == 1 and (part := parts[0]).refusal is None:  # as most
                queue.active_ms, queue.last_taken, ts = now_ms, record.offset, part.ts
                times.append(ts)
                partitions.append(partition_of(part.user_id, self._partitions))
                entries.append(
                    (source, record.offset, Mapped([(part.kind or "", part.event)]), None)
                )
                queue.queued_bytes += len(part.event) + _ENTRY_BYTES
                continue
            if record.parts:
                queue.active_ms, queue.last_taken = now_ms, record.offset
                ts = min([each.ts for each in parts if each.refusal is None], default=ts)
            for partition, mapped in self._split(record).items():
                times.append(ts)
                partitions.append(partition)
                entries.append((source, record.offset, mapped, None))
                size = sum([len(raw) for _, raw in mapped.events]) + len(mapped.raw or b"")
                queue.queued_bytes += size + _ENTRY_BYTES
        queue.enqueue(times, partitions, entries)

    def _notice(self, currency: str | None) -> None:
        if self.first_currency is None and currency not in self._rates:
            self.first_currency = currency

    def _split(self, record: Decoded) -> dict[int, Mapped]:
        """By destination. An order's lines may be different users'."""
        if not record.parts:
            return {record.offset % self._partitions: Mapped(skipped=record.skipped)}
        split: dict[int, Mapped] = {}
        for part in record.parts:
            refusal = part.refusal
            user_id = part.user_id if refusal is None else refusal.user_id or str(record.offset)
            mapped = split.setdefault(partition_of(user_id, self._partitions), Mapped())
            if refusal is not None:
                mapped.refusals.append((part.kind, part.name, refusal.reason, refusal.detail[:500]))
                mapped.people = sorted({*mapped.people, *part.people})
                mapped.raw = record.raw and record.raw[: MAX_BYTES + 1]
            elif part.kind is not None:
                mapped.events.append((part.kind, part.event))
        return split

    def hold(self, source: int, *, held: bool) -> None:
        """Says whether a source's partition waits for the registry."""
        self._source_queues[source].held = held

    def is_full(self, source: int) -> bool:
        queue = self.queues[source]
        return queue.queued_bytes >= QUEUE_BYTES

    def next_slice(
        self, others_floor: int, now_ms: int, most: int = sys.maxsize
    ) -> dict[int, list[Entry]]:
        """Entries by destination. `others_floor` is how far the other workers' backlogs are.

        A slice sends every marker to every partition, so small ones are dear. The queues share
        `most` equally, and what the sparse ones leave of it is shared again.
        """
        routed: dict[int, list[Entry]] = defaultdict(list)
        count, most = 0, max(most, SLICE_EVENTS)
        while count < most and (queues := [q for q in self.queues.values() if q.records]):
            if count < SLICE_EVENTS:
                horizon = self._horizon(others_floor, now_ms)
            share = 1 + (most - count) // len(queues)
            if not (released := sum([_release(q, horizon, share, routed) for q in queues])):
                break
            count += released
        return routed

    def _horizon(self, others_floor: int, now_ms: int) -> int:
        queues = self.queues.values()
        floor = min([others_floor, *[q.front(now_ms) for q in queues if q.has_backlog(now_ms)]])
        return min(floor + self._slice_ms, self._wait_for_silence(floor, now_ms))

    def _wait_for_silence(self, floor: int, now_ms: int) -> int:
        """A partition that has run dry holds the watermark until it is idle. A large backlog on
        the others waits for that, a window further on, or all of it would stay unsealed."""
        queues = self.queues.values()
        if floor == NO_WATERMARK or all(len(queue.records) < SLICE_EVENTS for queue in queues):
            return END_OF_TIME
        limit = END_OF_TIME
        if 0 < self._idle_ms <= _LONGEST_WAIT_MS:
            for queue in queues:
                if queue.fully_read(now_ms) and self._flow(queue, now_ms) == Flow.CURRENT:
                    if queue.dry_at is None:
                        queue.dry_at = max(floor, queue.latest)
                    limit = min(limit, queue.dry_at + self._window_ms)
        return limit

    def markers(self, now_ms: int) -> list[ProgressMarker]:
        return [
            ProgressMarker(
                source,
                queue.records[0][2][1] if queue.records else queue.position,
                queue.front(now_ms),
                self._flow(queue, now_ms),
            )
            for source, queue in self.queues.items()
            if queue.position is not None
        ]

    def _flow(self, queue: PartitionQueue, now_ms: int) -> Flow:
        if not queue.fully_read(now_ms):
            return Flow.BACKLOG if queue.has_backlog(now_ms) else Flow.CURRENT
        if self._bounded:
            return Flow.ENDED
        return Flow.IDLE if 0 < queue.idle_ms <= now_ms - queue.active_ms else Flow.CURRENT

    def bundles(
        self,
        routed: dict[int, list[Entry]],
        markers: list[ProgressMarker],
        now_ms: int,
        *,
        to_all: bool,
    ) -> Iterator[tuple[int, bytes]]:
        """Encoded bundles and their partitions. Markers come after the entries that they cover."""
        produced_ms = min([now_ms, *[queue.produced_ms for queue in self.queues.values()]])
        for queue in self.queues.values():
            if not queue.records:
                queue.produced_ms = END_OF_TIME
        for partition in range(self._partitions) if to_all else routed:
            bundle = Bundle(BUNDLE_FORMAT, now_ms, produced_ms, self.topics, [], [], self.currency)
            if partition not in self._told_eras and (markers or routed.get(partition)):
                bundle.eras = self._eras
                self._told_eras.add(partition)
            for value in _pack(bundle, routed.get(partition, []), markers):
                yield partition, value


def _queue(settings: Settings, kind: str | None, now_ms: int) -> PartitionQueue:
    idle_ms = to_ms(settings.idle_s)
    if kind is None:
        return SourceQueue(now_ms, idle_ms)
    # Where sources give a kind, its flat topic is there for `send` and `resend`, and mostly empty.
    spare = kind == "refund" or any(given.topic and given.kind == kind for given in settings.source)
    return PartitionQueue(now_ms, idle_ms or _SPARE_IDLE_MS * spare)


def _release(queue: PartitionQueue, horizon: int, most: int, routed: dict[int, list[Entry]]) -> int:
    records = queue.records
    count = bisect_right(records, horizon, hi=min(most, len(records)), key=itemgetter(0))
    if count:
        for _, partition, entry in records[:count]:
            routed[partition].append(entry)
        queue.level = max(queue.level, records[count - 1][0])
        queue.queued_bytes = queue.queued_bytes * (len(records) - count) // len(records)
        del records[:count]
    return count


def _pack(bundle: Bundle, entries: list[Entry], markers: list[ProgressMarker]) -> Iterator[bytes]:
    bundle.entries, bundle.markers = entries, markers
    value = encode_bundle(bundle)
    if len(value) <= BUNDLE_BYTES or len(entries) <= 1:
        yield value
    else:
        half = len(entries) // 2
        yield from _pack(bundle, entries[:half], [])
        yield from _pack(bundle, entries[half:], markers)
