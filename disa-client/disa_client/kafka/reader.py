"""Reads committed records without a consumer group: the caller says where to start."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol, Self

from aiokafka import TopicPartition
from aiokafka.errors import KafkaTimeoutError

from disa_client.errors import DisaError, OutageError
from disa_client.kafka.client import watch_logs
from disa_client.kafka.connection import client_options, connect, explained
from disa_client.kafka.consumer import Consumer
from disa_client.kafka.topic_ids import TopicState, topic_states
from disa_client.settings import ClientSettings

log = logging.getLogger(__name__)

Offsets = dict[tuple[str, int], int]
"""By topic and partition."""
_LOOK_EVERY_S = 3.0


class Message(Protocol):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


class Reader:
    """Starts at the beginning of every partition that it is given.

    It fails once one of its topics has been deleted and made again: its place there means nothing.
    Where a log has been cut back, it says so and reads on from where the logs part. If Kafka cannot
    tell where that is, it fails rather than give every record again.
    """

    def __init__(
        self, settings: ClientSettings, partitions: list[tuple[str, int]], *, committed: bool = True
    ) -> None:
        self._settings = settings
        self._partitions = [TopicPartition(*partition) for partition in partitions]
        self._doing = "reading " + ", ".join(sorted({topic for topic, _ in partitions}))
        self._remade: str | None = None
        self._ids: dict[str, int] = {}
        self._last_given: Offsets = {}
        self.cuts = 0
        """How often a log was found to have been cut back."""
        self._consumer = Consumer(
            **client_options(settings),
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed" if committed else "read_uncommitted",
            fetch_max_wait_ms=400,
        )
        self._watch = watch_logs(self._consumer)

    @classmethod
    def of(cls, settings: ClientSettings, partition_counts: Mapping[str, int]) -> Self:
        """A reader of whole topics, given by role as `ensure_topics` returns them."""
        counts = partition_counts.items()
        return cls(settings, [(settings.topic(role), p) for role, n in counts for p in range(n)])

    async def __aenter__(self) -> Self:
        await connect(self._settings, self._consumer.start(), self._consumer.stop)
        self._consumer.assign(self._partitions)
        self._watching = asyncio.create_task(self._watch_ids())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._watching.cancel()
        await self._consumer.stop()

    async def _watch_ids(self) -> None:
        while self._partitions and self._remade is None and not self._watching.cancelling():
            await self._look_at_ids()
            await asyncio.sleep(_LOOK_EVERY_S)

    async def _look_at_ids(self) -> None:
        topics = list({place.topic for place in self._partitions})
        for topic, state in (await self.topic_states(topics) or {}).items():
            if self._ids.setdefault(topic, state.id) != state.id:
                self._remade = topic

    async def beginnings(self) -> Offsets:
        return dict(await self._ask(lambda: self._consumer.beginning_offsets(self._partitions)))

    async def ends(self) -> Offsets:
        """Where the committed records end now."""
        return dict(await self._ask(lambda: self._consumer.end_offsets(self._partitions)))

    async def offsets_at(self, wall_ms: int) -> Offsets:
        """The first records written at or after a time, or else the ends."""
        ends = await self.ends()
        times = dict.fromkeys(self._partitions, max(wall_ms, 0))
        found = await self._ask(lambda: self._consumer.offsets_for_times(times))
        return ends | {partition: at.offset for partition, at in found.items() if at is not None}

    async def positions(self) -> Offsets:
        return {p: await self._ask(partial(self._consumer.position, p)) for p in self._partitions}

    async def topic_states(self, topics: list[str]) -> dict[str, TopicState] | None:
        return await topic_states(self._consumer._client, topics)

    def seek(self, offsets: Offsets) -> None:
        for partition, offset in offsets.items():
            self._consumer.seek(TopicPartition(*partition), offset)
            self._last_given.pop(partition, None)

    def epochs(self, offsets: Offsets) -> Offsets:
        """To store with these offsets, so that `resume` notices a log that was cut meanwhile."""
        return {place: self._watch.epoch_before(place, offset) for place, offset in offsets.items()}

    def resume(self, offsets: Offsets, epochs: Offsets) -> None:
        self.seek(offsets)
        for place, offset in offsets.items():
            self._watch.resume(place, offset, epochs.get(place, -1))

    async def _follow_cuts(self) -> None:
        cuts = self._watch.cuts
        await self._look_at_ids()
        while cuts and self._remade is None:
            place, offset = cuts.popitem()
            log.error("%s[%d] was cut back to offset %d, and is read on from there", *place, offset)
            self.seek({place: offset})
            self.cuts += 1

    async def poll(self, timeout_s: float, most: int | None = None) -> list[Message]:
        """The next records, in order within each partition; none if none come soon."""
        if self._watch.cuts:
            await self._follow_cuts()
        with explained(self._doing):
            wait_ms = round(1000 * min(timeout_s, _LOOK_EVERY_S))
            fetched = await self._consumer.getmany(timeout_ms=wait_ms, max_records=most)
        if self._remade is not None:
            raise DisaError(f"{self._remade} was deleted and made again while it was being read")
        for partition, messages in fetched.items():
            if messages[0].offset <= self._last_given.get(partition, -1):
                raise DisaError(
                    f"{partition.topic} was deleted and made again while it was being read, "
                    "or a Kafka node lacks its newest records"
                )
            self._last_given[partition] = messages[-1].offset
        return [message for messages in fetched.values() for message in messages]

    async def read_to(self, ends: Offsets) -> AsyncIterator[list[Message]]:
        """Every record before `ends`, and maybe some after. Fails if it makes no progress."""
        before, moved_at, cuts = None, time.monotonic(), self.cuts
        while True:
            if cuts != self.cuts:
                cuts, now = self.cuts, await self.ends()
                ends = {place: min(end, now[place]) for place, end in ends.items()}
            positions = await self.positions()
            if all(positions[partition] >= end for partition, end in ends.items()):
                return
            if positions != before:
                before, moved_at = positions, time.monotonic()
            elif time.monotonic() - moved_at > self._settings.stall_s:
                raise OutageError(f"Kafka did not answer in time while {self._doing}")
            if messages := await self.poll(0.05):
                yield messages

    async def _ask(self, question: Callable[[], Awaitable[Any]]) -> Any:
        """aiokafka gives up after one request's time, before a failed node is replaced."""
        with explained(self._doing):
            async with asyncio.timeout(self._settings.stall_s):
                while True:
                    with suppress(KafkaTimeoutError):
                        return await question()
                    # Its time-out cuts short the failure that would have told of a new leader.
                    await self._consumer._client.force_metadata_update()
