"""Notices records that retention deleted unread, and a log that has been cut back.

A partition's running total is kept as the metadata of its committed offset, with its topic's id. So
it outlasts restarts and rebalances, and is stored in one step with the offset that passes the gap.
The changelog's id is there too, since the offset means nothing without the state that it led to.
So is the epoch of the leader that wrote the record before it.
"""

import logging
import re

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaTimeoutError
from aiokafka.structs import OffsetAndMetadata

from disa_client.kafka.client import watch_logs
from disa_client.kafka.topic_ids import topic_states

log = logging.getLogger(__name__)

_NOTE = re.compile(r"(\d+) (-?\d+) (-?\d+)(?: (-?\d+))?")


class Losses:
    """Of one assignment."""

    def __init__(self, consumer: AIOKafkaConsumer, changelog: str) -> None:
        self.changelog_was_remade = False
        self._consumer, self.watch = consumer, watch_logs(consumer)
        self._changelog, self._changelog_id = changelog, 0
        self._expected: dict[TopicPartition, int | None] = {}
        self._before: dict[TopicPartition, int] = {}
        self._ids: dict[TopicPartition, str] = {}
        self._gaps: dict[TopicPartition, list[range]] = {}

    async def prepare(self, partitions: list[TopicPartition]) -> None:
        if new := [partition for partition in partitions if partition not in self._expected]:
            topics = list({self._changelog, *(partition.topic for partition in new)})
            states = await topic_states(self._consumer._client, topics)
            if states is None or self._changelog not in states:
                raise KafkaTimeoutError
            self._changelog_id = self._changelog_id or states[self._changelog].id
            committed = await self._consumer._coordinator.fetch_committed_offsets(new)
            for partition in new:
                offset, note = committed.get(partition, (-1, ""))
                topic_id = str(states[partition.topic].id if partition.topic in states else 0)
                noted = _NOTE.fullmatch(note or "")
                if noted and int(noted[3]) not in (0, self._changelog_id):
                    self.changelog_was_remade = True
                if noted and topic_id != noted[2] != "0":  # the offset is of a topic that is gone
                    offset = 0
                if offset >= 0:
                    epoch = int(noted[4] or -1) if noted and offset else -1
                    self.watch.resume(partition, offset, epoch)
                    # What was fetched ahead has not been checked against that epoch.
                    self._consumer.seek(partition, offset)
                self._expected[partition] = offset if offset >= 0 else None
                self._before[partition], self._ids[partition] = (
                    int(noted[1] if noted else 0),
                    topic_id,
                )

    def expected(self) -> dict[TopicPartition, int | None]:
        """For `expect`, should the fetch in hand be put back."""
        return dict(self._expected)

    def expect(self, offsets: dict[TopicPartition, int | None]) -> None:
        self._expected = offsets

    async def follow_cut(self, partition: TopicPartition, position: int) -> int | None:
        """If the log has been cut back, it goes on from where the logs part, and returns that."""
        expected = self._expected[partition] or 0
        if partition not in self.watch.cuts and position >= expected:
            return None
        states = await topic_states(self._consumer._client, [partition.topic])
        if states is None or partition.topic not in states:
            raise KafkaTimeoutError
        if str(states[partition.topic].id) != self._ids[partition]:  # ingest deals with that
            self.watch.resume(partition, position)
            return None
        if partition not in self.watch.cuts:  # no epoch told of it, but the log ends too soon
            end = (await self._consumer.end_offsets([partition]))[partition]
            if end >= expected:
                self._consumer.seek(partition, expected)
                return expected
            self.watch.cut_back(partition, end)
        self._expected[partition] = offset = self.watch.cuts.pop(partition)
        self._consumer.seek(partition, offset)
        log.error("%s[%d] was cut back to offset %d, and is read on from there", *partition, offset)
        return offset

    async def check(self, partition: TopicPartition, first: int, position: int) -> None:
        """`first` is where a fetch's records start. One offset may be a transaction's marker."""
        expected = self._expected[partition]
        if expected is not None and first > expected + 1:
            start = (await self._consumer.beginning_offsets([partition]))[partition]
            gap = range(expected, min(start, first))
            if gap and gap not in self._gaps.get(partition, ()):
                self._gaps.setdefault(partition, []).append(gap)
                log.error("%s[%d]: %d offsets were deleted unread", *partition, len(gap))
        self._expected[partition] = position

    def total(self, partition: TopicPartition, before: float = float("inf")) -> int:
        gaps = [gap for gap in self._gaps.get(partition, ()) if gap.start < before]
        return self._before.get(partition, 0) + sum(map(len, gaps))

    def to_commit(self, partition: TopicPartition, offset: int) -> OffsetAndMetadata:
        note = self.total(partition, offset), self._ids.get(partition, 0), self._changelog_id
        epoch = self.watch.epoch_before(partition, offset)
        return OffsetAndMetadata(offset, " ".join(map(str, (*note, epoch))))
