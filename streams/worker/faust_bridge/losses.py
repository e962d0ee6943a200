"""Notices records that retention deleted unread. aiokafka skips them without a word.

A partition's running total is kept as the metadata of its committed offset. So it outlasts restarts
and rebalances, and is stored in one step with the offset that passes the gap.
"""

import logging

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.structs import OffsetAndMetadata

log = logging.getLogger(__name__)


class Losses:
    """Of one assignment."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer
        self._expected: dict[TopicPartition, int | None] = {}
        self._before: dict[TopicPartition, int] = {}
        self._gaps: dict[TopicPartition, list[range]] = {}

    async def prepare(self, partitions: list[TopicPartition]) -> None:
        if new := [partition for partition in partitions if partition not in self._expected]:
            committed = await self._consumer._coordinator.fetch_committed_offsets(new)
            for partition in new:
                offset, note = committed.get(partition, (-1, ""))
                self._expected[partition] = offset if offset >= 0 else None
                self._before[partition] = int(note) if (note or "").isdecimal() else 0

    async def check(self, partition: TopicPartition, first: int, position: int) -> None:
        """`first` is where a fetch's records start. One offset may be a transaction's marker."""
        expected = self._expected[partition]
        if expected is not None and first > expected + 1:
            start = (await self._consumer.beginning_offsets([partition]))[partition]
            if gap := range(expected, min(start, first)):
                self._gaps.setdefault(partition, []).append(gap)
                log.error("%s[%d]: %d offsets were deleted unread", *partition, len(gap))
        self._expected[partition] = position

    def total(self, partition: TopicPartition, before: float = float("inf")) -> int:
        gaps = [gap for gap in self._gaps.get(partition, ()) if gap.start < before]
        return self._before.get(partition, 0) + sum(map(len, gaps))

    def to_commit(self, partition: TopicPartition, offset: int) -> OffsetAndMetadata:
        return OffsetAndMetadata(offset, str(self.total(partition, offset) or ""))
