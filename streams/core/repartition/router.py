"""Ingest: checks records, routes them by user, and keeps the input partitions level in event time.

On a backlog, a sparse topic could be read days ahead of a dense one, and all of it would wait in
the table. So records queue here, and are let through in slices of event time.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple
from zlib import crc32

from streams.core.repartition.bundles import (
    BUNDLE_FORMAT,
    Bundle,
    Entry,
    Flow,
    ProgressMarker,
    encode_bundle,
    input_topics,
)
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.messages.inputs import KINDS, MAX_BYTES, Refusal
from streams.serde.events import screen
from streams.settings import Settings, to_ms

SLICE_EVENTS = 256
"""A slice of a sparse log is widened until it holds this many events."""
BUNDLE_BYTES = 512 * 1024
QUEUE_BYTES = 1024 * 1024
FRESH_LOOK_MS = 1_500
LOST_SIGHT_MS = 10_000
_LONGEST_WAIT_MS = 30_000


def slice_ms(settings: Settings) -> int:
    return max(settings.window_ms // 8, settings.grace_ms, 1_000)


def partition_of(user_id: str, partitions: int) -> int:
    return crc32(user_id.encode()) % partitions


class EndOffsets(NamedTuple):
    """What the broker last said of an input partition, and when."""

    readable_end: int
    end: int
    """Beyond `readable_end` while a producer's transaction is open."""
    wall_ms: int


@dataclass
class PartitionQueue:
    """An input partition that this worker reads."""

    active_ms: int
    position: int | None = None
    level: int = NO_WATERMARK
    """The time at which the last record that was let through was due."""
    latest: int = NO_WATERMARK
    dry_at: int | None = None
    """Where a backlog on the others stood when this one was found fully read."""
    end_offsets: EndOffsets | None = None
    produced_ms: int = END_OF_TIME
    records: deque[tuple[int, int, Entry]] = field(default_factory=deque)
    """When it is due, its destination partition, and the entry. A record is due at the earliest
    time among itself and those behind it, so one that is misdated holds up no other."""
    queued_bytes: int = 0

    def enqueue(self, times: list[int], partitions: list[int], entries: list[Entry]) -> None:
        due = list(accumulate(reversed(times), min))[::-1]
        overtaken = []
        while self.records and self.records[-1][0] > due[0]:
            overtaken.append((due[0], *self.records.pop()[1:]))
        self.records.extend(reversed(overtaken))
        self.records.extend(zip(due, partitions, entries, strict=True))
        self.latest, self.dry_at = max(self.latest, *times), None

    def front(self, now_ms: int) -> int:
        """Its progress. On a backlog that is where its next records are, not its latest time."""
        unread = self._has_unread(now_ms)
        if len(self.records) > unread:  # a lone last record is not believed until more is read
            return max(self.level, self.records[0][0])
        return self.level if unread else self.latest

    def has_backlog(self, now_ms: int) -> bool:
        return bool(self.records) or self._has_unread(now_ms)

    def _has_unread(self, now_ms: int) -> bool:
        if self.end_offsets is None or self.position is None:
            return now_ms - self.active_ms < LOST_SIGHT_MS
        return (
            self.position < self.end_offsets.readable_end
            and now_ms - self.end_offsets.wall_ms < LOST_SIGHT_MS
        )

    def fully_read(self, now_ms: int) -> bool:
        end_offsets = self.end_offsets
        if self.records or end_offsets is None or self.position is None:
            return False
        return self.position >= end_offsets.end and now_ms - end_offsets.wall_ms <= FRESH_LOOK_MS


class Router:
    def __init__(
        self,
        settings: Settings,
        sources: Iterable[int],
        partition_counts: list[int],
        now_ms: int,
        *,
        bounded: bool = False,
    ) -> None:
        """`bounded` says that the input is complete, as in a replay."""
        self.queues = {source: PartitionQueue(now_ms) for source in sources}
        self._inputs = input_topics(settings), partition_counts
        self._partitions = settings.partitions
        self._idle_ms = to_ms(settings.idle_s)
        self._window_ms = settings.window_ms
        self._slice_ms = slice_ms(settings)
        self._bounded = bounded

    def add(
        self,
        source: int,
        records: list[tuple[int, bytes | None]],
        position: int,
        produced_ms: int,
        now_ms: int,
    ) -> None:
        """Queues fetched (offset, value) pairs. A refused one travels on with its verdict."""
        queue, kind = self.queues[source], KINDS[source % len(KINDS)]
        queue.position = position
        if not records:
            return
        queue.active_ms, queue.produced_ms = now_ms, min(queue.produced_ms, produced_ms)
        times, partitions = [], []
        entries: list[Entry] = []
        ts = queue.records[-1][0] if queue.records else queue.level
        for offset, raw in records:
            try:
                ts, user_id = screen(kind, raw, now_ms)
                entries.append((source, offset, raw, None))
            except Refusal as refusal:
                user_id = refusal.user_id or str(offset)
                verdict = refusal.reason, refusal.detail[:500]
                entries.append((source, offset, raw and raw[: MAX_BYTES + 1], verdict))
            times.append(ts)
            partitions.append(partition_of(user_id, self._partitions))
        queue.enqueue(times, partitions, entries)
        queue.queued_bytes += sum([len(entry[2] or b"") + 100 for entry in entries])

    def is_full(self, source: int) -> bool:
        queue = self.queues[source]
        return queue.queued_bytes >= QUEUE_BYTES

    def next_slice(self, others_floor: int, now_ms: int) -> dict[int, list[Entry]]:
        """Entries by destination. `others_floor` is how far the other workers' backlogs are."""
        routed: dict[int, list[Entry]] = {}
        count = 0
        while count < SLICE_EVENTS:
            fronts = [
                queue.front(now_ms) for queue in self.queues.values() if queue.has_backlog(now_ms)
            ]
            floor = min([*fronts, others_floor])
            horizon = min(floor + self._slice_ms, self._wait_for_silence(floor, now_ms))
            released = sum([_release(queue, horizon, routed) for queue in self.queues.values()])
            if not released:
                break
            count += released
        return routed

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
        return Flow.IDLE if 0 < self._idle_ms <= now_ms - queue.active_ms else Flow.CURRENT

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
            bundle = Bundle(BUNDLE_FORMAT, now_ms, produced_ms, *self._inputs, [], [])
            for value in _pack(bundle, routed.get(partition, []), markers):
                yield partition, value


def _release(queue: PartitionQueue, horizon: int, routed: dict[int, list[Entry]]) -> int:
    records, due, before = queue.records, queue.level, len(queue.records)
    while records and records[0][0] <= horizon:
        due, partition, entry = records.popleft()
        if partition in routed:
            routed[partition].append(entry)
        else:
            routed[partition] = [entry]
    queue.level = max(queue.level, due)
    queue.queued_bytes = queue.queued_bytes * len(records) // max(before, 1)
    return before - len(records)


def _pack(bundle: Bundle, entries: list[Entry], markers: list[ProgressMarker]) -> Iterator[bytes]:
    bundle.entries, bundle.markers = entries, markers
    value = encode_bundle(bundle)
    if len(value) <= BUNDLE_BYTES or len(entries) <= 1:
        yield value
    else:
        half = len(entries) // 2
        yield from _pack(bundle, entries[:half], [])
        yield from _pack(bundle, entries[half:], markers)
