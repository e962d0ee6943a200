"""A worker's transactions: each has the outputs and the changed rows of several partitions.

Two workers may take themselves for a partition's owner, as when one wakes from a freeze. The order
of the partition's changelog decides between them:

1. A new owner writes a barrier there, which is a record with no content, and reads up to it. That
   waits for every transaction that has written before the barrier, so it misses none of them.
2. A transaction commits only if nobody else has committed a record between the worker's last
   offset and its new rows. So an earlier owner can commit nothing behind the barrier.

Transactional ids only shorten the wait. A worker writes under that of its lowest partition, and
fences those of all its partitions. So whoever gets a dead worker's lowest partition has Kafka abort
the transaction that it left open.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Self

from disa_client.kafka.reader import Reader
from streams.core.partition import BatchResult
from streams.core.state.store import META
from streams.errors import DisaError
from streams.kafka.writer import FencedError, RecordBatch, Writer
from streams.settings import Settings

_BARRIER = b"\0barrier"
_MARKERS = 1
"""Kafka ends a transaction with one marker, which takes an offset. A retry may write more."""


class CutBackError(DisaError):
    def __init__(self, numbers: list[int]) -> None:
        names = ", ".join(map(str, numbers))
        super().__init__(f"the changelog was cut back behind the table of partition {names}")
        self.numbers = numbers


class _InterleavedError(FencedError):
    """Someone else's record lies amid the rows. Until they are aborted, it cannot be read."""


class Transactions:
    def __init__(self, settings: Settings, numbers: list[int], counts: Mapping[str, int]) -> None:
        """`numbers` are the worker's partitions. `counts` has each output topic's, by its role."""
        self.ends: dict[int, int] = {}
        """By partition: the changelog's offset after our last barrier or committed row."""
        self._settings, self._counts = settings, counts
        self._changelog = settings.topic("changelog")
        own, *self._other_ids = [f"{settings.group_id}-beliefs-{n}" for n in sorted(numbers)]
        self._writer = Writer(settings, own)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as opened:
            await opened.enter_async_context(self._writer)
            # Each must end before this does, or it might fence the partition's next owner.
            fences = map(self._fence, self._other_ids)
            for error in filter(None, await asyncio.gather(*fences, return_exceptions=True)):
                raise error
            opened.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._writer.__aexit__()

    async def _fence(self, transactional_id: str) -> None:
        async with Writer(self._settings, transactional_id):
            pass

    async def claim(self, numbers: list[int]) -> None:
        """Writes their barriers, which shows where their changelogs end.

        Asking would not do. A node that wakes from a freeze answers as the leader that it no longer
        is, with an end that lacks the newest rows. But it cannot get a write confirmed.
        """
        barriers = [(self._changelog, number, [(_BARRIER, None)]) for number in numbers]
        async with self._writer.transaction():
            written = await self._writer.write(barriers)
        self.ends |= {number: offsets.stop for (_, number), offsets in written.items()}

    async def commit(self, batches: Mapping[int, BatchResult]) -> None:
        """All of them, or none. After a `CutBackError`, call it again without those partitions."""
        try:
            await self._try_to_commit(batches)
        except _InterleavedError:
            await self._try_to_commit(batches)

    async def _try_to_commit(self, batches: Mapping[int, BatchResult]) -> None:
        async with self._writer.transaction():
            written = await self._writer.write(self._record_batches(batches))
            offsets = {number: written[self._changelog, number] for number in batches}
            try:
                await self._require_unbroken(offsets, batches)
            except (CutBackError, FencedError):
                await self._writer.abort()
                raise
        self.ends |= {number: rows.stop for number, rows in offsets.items()}

    def _record_batches(self, batches: Mapping[int, BatchResult]) -> list[RecordBatch]:
        """An output topic may have fewer partitions than the table, which then share them."""
        outputs = defaultdict[tuple[str, int], list[tuple[bytes | None, bytes | None]]](list)
        for number, batch in batches.items():
            for role, records in batch.records.items():
                outputs[role, number % self._counts[role]] += records
            tombstones = [(key, None) for key in batch.withdrawn]
            outputs["actions", number % self._counts["actions"]] += tombstones
            batch.changes[META] = batch.changes.pop(META)  # a recovery looks for it at the end
            outputs["changelog", number] += batch.changes.items()
        topic = self._settings.topic
        return [(topic(role), n, records) for (role, n), records in outputs.items() if records]

    async def _require_unbroken(
        self, offsets: Mapping[int, range], batches: Mapping[int, BatchResult]
    ) -> None:
        """The batches' rows have been written at these offsets, and not yet committed."""
        # All at once, since the aborted rows lengthen the logs and would hide a cut the next time.
        if cut := [number for number, rows in offsets.items() if rows.start < self.ends[number]]:
            raise CutBackError(cut)
        for number, rows in offsets.items():
            if len(rows) != len(batches[number].changes):
                raise _InterleavedError(f"fenced: another process writes to partition {number}")
            gap = range(self.ends[number], rows.start)
            if len(gap) > _MARKERS and await self._has_records(number, gap):
                raise FencedError(f"fenced: another process has taken over partition {number}")

    async def _has_records(self, number: int, gap: range) -> bool:
        """Markers and aborted records take offsets too, and do no harm."""
        place = self._changelog, number
        async with Reader(self._settings, [place]) as reader:
            reader.seek({place: gap.start})
            async for messages in reader.read_to({place: gap.stop}):
                if any(message.offset in gap for message in messages):
                    return True
        return False
