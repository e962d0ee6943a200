"""Ingest: checks records, routes them by user, and keeps the input partitions level in event time.

On a backlog, a sparse topic could be read days ahead of a dense one, and all of it would wait in
the table. So records queue here, and are let through in slices of event time.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple
from zlib import crc32

from streams.core.bundles import BUNDLE_FORMAT, Bundle, Entry, Flow, Mark, encode_bundle
from streams.core.events import KINDS, MAX_BYTES, Refusal, parse
from streams.core.watermark import END_OF_TIME, NO_WATERMARK
from streams.settings import Settings, to_ms

SLICE_EVENTS = 256
"""A slice of a sparse log is widened until it holds this many events."""
BUNDLE_BYTES = 512 * 1024
QUEUE_BYTES = 1024 * 1024
FRESH_LOOK_MS = 1_500
LOST_SIGHT_MS = 10_000


def slice_ms(settings: Settings) -> int:
    return max(settings.window_ms // 8, settings.grace_ms, 1_000)


def partition_of(user_id: str, partitions: int) -> int:
    return crc32(user_id.encode()) % partitions


class Look(NamedTuple):
    """What the broker last said of an input partition, and when."""

    readable_end: int
    end: int
    """Beyond `readable_end` while a producer's transaction is open."""
    wall_ms: int


@dataclass
class Feed:
    """An input partition that this worker reads."""

    active_ms: int
    position: int | None = None
    progress: int = NO_WATERMARK
    look: Look | None = None
    produced_ms: int = END_OF_TIME
    queue: deque[tuple[int, int, Entry]] = field(default_factory=deque)
    """Event time, destination partition and entry."""
    queued_bytes: int = 0

    def front(self) -> int:
        """Its progress, counting the next record: all before that one have been let through."""
        return max(self.progress, self.queue[0][0]) if self.queue else self.progress

    def has_backlog(self, now_ms: int) -> bool:
        if self.queue:
            return True
        if self.look is None or self.position is None:
            return now_ms - self.active_ms < LOST_SIGHT_MS
        return self.position < self.look.readable_end and now_ms - self.look.wall_ms < LOST_SIGHT_MS

    def fully_read(self, now_ms: int) -> bool:
        look = self.look
        if self.queue or look is None or self.position is None:
            return False
        return self.position >= look.end and now_ms - look.wall_ms <= FRESH_LOOK_MS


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
        self.feeds = {source: Feed(now_ms) for source in sources}
        self._partition_counts = partition_counts
        self._partitions = settings.partitions
        self._idle_ms = to_ms(settings.idle_s)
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
        feed, kind = self.feeds[source], KINDS[source % len(KINDS)]
        feed.position = position
        if records:
            feed.active_ms, feed.produced_ms = now_ms, min(feed.produced_ms, produced_ms)
        for offset, raw in records:
            try:
                event = parse(kind, raw, now_ms)
                partition = partition_of(event.user_id, self._partitions)
                feed.queue.append((event.ts, partition, (source, offset, raw, None)))
            except Refusal as refusal:
                kept = raw and raw[: MAX_BYTES + 1]
                entry = (source, offset, kept, (refusal.reason, refusal.detail[:500]))
                feed.queue.append((NO_WATERMARK, offset % self._partitions, entry))
        feed.queued_bytes += sum([len(raw or b"") + 100 for _, raw in records])

    def is_full(self, source: int) -> bool:
        feed = self.feeds[source]
        return feed.queued_bytes >= QUEUE_BYTES

    def next_slice(self, others_floor: int, now_ms: int) -> dict[int, list[Entry]]:
        """Entries by destination. `others_floor` is how far the other workers' backlogs are."""
        routed: dict[int, list[Entry]] = {}
        count = 0
        while count < SLICE_EVENTS:
            fronts = [feed.front() for feed in self.feeds.values() if feed.has_backlog(now_ms)]
            horizon = min([*fronts, others_floor]) + self._slice_ms
            released = sum([_release(feed, horizon, routed) for feed in self.feeds.values()])
            if not released:
                break
            count += released
        return routed

    def marks(self, now_ms: int) -> list[Mark]:
        return [
            Mark(
                source,
                feed.queue[0][2][1] if feed.queue else feed.position,
                feed.front(),
                self._flow(feed, now_ms),
            )
            for source, feed in self.feeds.items()
            if feed.position is not None
        ]

    def _flow(self, feed: Feed, now_ms: int) -> Flow:
        if not feed.fully_read(now_ms):
            return Flow.BACKLOG if feed.has_backlog(now_ms) else Flow.CURRENT
        if self._bounded:
            return Flow.ENDED
        return Flow.IDLE if 0 < self._idle_ms <= now_ms - feed.active_ms else Flow.CURRENT

    def bundles(
        self, routed: dict[int, list[Entry]], marks: list[Mark], now_ms: int, *, to_all: bool
    ) -> Iterator[tuple[int, bytes]]:
        """Encoded bundles and their partitions. Marks come after the entries that they cover."""
        produced_ms = min([now_ms, *[feed.produced_ms for feed in self.feeds.values()]])
        for feed in self.feeds.values():
            if not feed.queue:
                feed.produced_ms = END_OF_TIME
        for partition in range(self._partitions) if to_all else routed:
            bundle = Bundle(BUNDLE_FORMAT, now_ms, produced_ms, self._partition_counts, [], [])
            for value in _pack(bundle, routed.get(partition, []), marks):
                yield partition, value


def _release(feed: Feed, horizon: int, routed: dict[int, list[Entry]]) -> int:
    queue, progress, before = feed.queue, feed.progress, len(feed.queue)
    while queue and queue[0][0] <= horizon:
        ts, partition, entry = queue.popleft()
        progress = ts if ts > progress else progress
        if partition in routed:
            routed[partition].append(entry)
        else:
            routed[partition] = [entry]
    feed.progress = progress
    feed.queued_bytes = feed.queued_bytes * len(queue) // max(before, 1)
    return before - len(queue)


def _pack(bundle: Bundle, entries: list[Entry], marks: list[Mark]) -> Iterator[bytes]:
    bundle.entries, bundle.marks = entries, marks
    value = encode_bundle(bundle)
    if len(value) <= BUNDLE_BYTES or len(entries) <= 1:
        yield value
    else:
        half = len(entries) // 2
        yield from _pack(bundle, entries[:half], [])
        yield from _pack(bundle, entries[half:], marks)
