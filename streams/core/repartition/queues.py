"""What the router knows of one input partition: its queued records, and how far it is read."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streams.core.repartition.bundles import Entry
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK

QUEUE_BYTES = 1024 * 1024
FRESH_LOOK_MS = 1_500
LOST_SIGHT_MS = 10_000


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
    idle_ms: int
    """After this long a silence it is idle; 0 for never."""
    position: int | None = None
    level: int = NO_WATERMARK
    """The time at which the last record that was let through was due."""
    latest: int = NO_WATERMARK
    dry_at: int | None = None
    """Where a backlog on the others stood when this one was found fully read."""
    end_offsets: EndOffsets | None = None
    produced_ms: int = END_OF_TIME
    records: list[tuple[int, int, Entry]] = field(default_factory=list)
    """When it is due, its destination partition, and the entry. A record is due at the earliest
    time among itself and those behind it, so one that is misdated holds up no other."""
    queued_bytes: int = 0

    def see(self, end_offsets: EndOffsets | None, now_ms: int) -> None:
        self.end_offsets = end_offsets

    def enqueue(self, times: list[int], partitions: list[int], entries: list[Entry]) -> None:
        due = np.minimum.accumulate(times[::-1])[::-1].tolist()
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


@dataclass
class SourceQueue(PartitionQueue):
    """A partition of a source's topic, whose records may give several entries, or no event.

    Skipped records say nothing of event time. They do not count as activity either, so a topic
    that is busy with nothing but page views falls idle, and lets the watermark go.
    """

    held: bool = False
    """Its next record waits for the registry. That holds the watermark, but no other reading."""
    last_taken: int = -1
    """The offset of the last record that was not skipped."""
    _goal: EndOffsets | None = None
    _reached: EndOffsets | None = None

    def see(self, end_offsets: EndOffsets | None, now_ms: int) -> None:
        """Under a steady flow of skipped records the newest end is always ahead. An end that was
        seen a moment ago, and has been reached since, then stands for it."""
        for look in (self._goal, end_offsets):
            if look is not None and self.position is not None and self.position >= look.end:
                self._reached, self._goal = look, None
        self._goal = self._goal or end_offsets
        reached, quiet = self._reached, 0 < self.idle_ms <= now_ms - self.active_ms
        fresh = reached is not None and now_ms - reached.wall_ms <= FRESH_LOOK_MS
        self.end_offsets = reached if quiet and fresh and not self.held else end_offsets

    def front(self, now_ms: int) -> int:
        if not (self.held or self._has_unread(now_ms)):
            return max(self.level, self.records[0][0]) if self.records else self.latest
        # A lone last event is not believed until more is read, unless no more can be.
        if self.records and (
            self.records[0][2][1] < self.last_taken or self.queued_bytes >= QUEUE_BYTES
        ):
            return max(self.level, self.records[0][0])
        return self.level

    def has_backlog(self, now_ms: int) -> bool:
        return not self.held and super().has_backlog(now_ms)

    def fully_read(self, now_ms: int) -> bool:
        return not self.held and super().fully_read(now_ms)
