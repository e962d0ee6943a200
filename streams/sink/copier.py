"""Copies some partitions of the action topic to Redis, from where Redis says that it has got."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter

from disa_client.kafka.reader import Message, Offsets, Reader
from streams.sink.rows import rows_of
from streams.sink.store import StaleError, Store, Write

_RECORDS_A_SCRIPT = 100
"""Redis answers no look-up while a script runs."""
_RECORDS_A_POLL = 500
"""Few enough to stay in the processor's cache."""
_MARKERS_EVERY_S = 0.25


class GapError(Exception):
    """Kafka no longer has the records that follow on from what Redis holds."""


class Copier:
    def __init__(
        self, store: Store, epoch: str, reader: Reader, offsets: Offsets, counts: Counter[str]
    ) -> None:
        self.offsets = {partition: offset for (_, partition), offset in offsets.items()}
        """By partition, as Redis last confirmed them."""
        self._store, self._epoch, self._reader, self._counts = store, epoch, reader, counts
        self._places = {place[1]: place for place in offsets}
        self._checked = dict(self.offsets)
        reader.seek(offsets)

    async def ends(self) -> dict[int, int]:
        """Raises `GapError` if Kafka has been cut back to before what was copied."""
        copied = dict(self.offsets)
        ends = {partition: end for (_, partition), end in (await self._reader.ends()).items()}
        if any(copied[partition] > end for partition, end in ends.items()):
            raise GapError
        return ends

    async def checked(self) -> dict[int, int]:
        """Offsets before which no record was missed. A reader passes over deleted ones unasked."""
        copied = dict(self.offsets)
        for (_, partition), beginning in (await self._reader.beginnings()).items():
            if 0 < self._checked[partition] < beginning:
                raise GapError
        self._checked = copied
        return copied

    async def run(self) -> None:
        markers_at = 0.0
        while True:
            messages = await self._reader.poll(_MARKERS_EVERY_S, _RECORDS_A_POLL)
            if self._reader.cuts:
                raise GapError
            await self._send(list(self._writes(messages)))
            if time.monotonic() >= markers_at:
                markers_at = time.monotonic() + _MARKERS_EVERY_S
                await self._pass_markers()

    async def _pass_markers(self) -> None:
        """A transaction's marker takes an offset, and never comes as a record."""
        positions = (await self._reader.positions()).items()
        passed = [Write(p, self.offsets[p], position, []) for (_, p), position in positions]
        await self._send([write for write in passed if write.next > write.first])

    def _writes(self, messages: list[Message]) -> Iterator[Write]:
        for partition, group in groupby(messages, attrgetter("partition")):
            records, first = list(group), self.offsets[partition]
            if records[0].offset < first:
                raise GapError
            for start in range(0, len(records), _RECORDS_A_SCRIPT):
                some = records[start : start + _RECORDS_A_SCRIPT]
                rows, invalid = rows_of(some)
                self._counts["invalid"] += invalid
                yield Write(partition, first, some[-1].offset + 1, rows)
                first = some[-1].offset + 1

    async def _send(self, writes: list[Write]) -> None:
        if not writes:
            return
        read, held = {}, {}
        for write, offset in zip(writes, await self._store.write(self._epoch, writes), strict=True):
            read[write.partition], held[write.partition] = write.next, offset
            self._counts["written"] += len(write.rows) * (offset == write.next)
        if any(offset < self.offsets[partition] for partition, offset in held.items()):
            raise StaleError
        self.offsets |= held
        # While a partition changes hands, its other sink may have been quicker.
        self._reader.seek({self._places[p]: held[p] for p in held if held[p] != read[p]})
