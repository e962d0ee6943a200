"""The last resort against a record that kills its worker: a note of what is in hand.

The note lies in memory that the worker maps to a file, so it outlasts even a segmentation fault. A
worker that starts and finds one counts a death there.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from mmap import mmap
from struct import Struct

from streams.errors import Bug, DisaError
from streams.messages.inputs import Refusal

DECODING, IN_A_BATCH, ALONE = 1, 2, 3
"""What was done with a record: a source's offset was decoded or joined, or a table's batch run."""

_SLOT = Struct("5q")
"""The stage, the source or the table, the offset, the offset's end, and the deaths there."""
_SLOTS = 64
NOTE_BYTES = _SLOTS * _SLOT.size


def poison() -> Refusal:
    return Refusal("poison", "a worker died twice at this record, and has set it aside")


class Deaths:
    def __init__(self, note: mmap | None = None) -> None:
        self._note = bytearray(NOTE_BYTES) if note is None else note
        last, *earlier = _SLOT.iter_unpack(self._note)
        self._counts = {slot[:3]: slot[3:] for slot in earlier if slot[0]}
        if last[0]:
            self._counts[last[:3]] = last[3], 1 + self._counts.pop(last[:3], (0, 0))[1]
        for index, (place, rest) in enumerate(list(self._counts.items())[1 - _SLOTS :], 1):
            _SLOT.pack_into(self._note, index * _SLOT.size, *place, *rest)
        self.take_up(0, 0, 0)

    def take_up(self, stage: int, source: int, offset: int, end: int = 0) -> int:
        """Returns how often a worker has died at this. Call it within `watching`."""
        _SLOT.pack_into(self._note, 0, stage, source, offset, end, 0)
        return self._counts.get((stage, source, offset), (0, 0))[1] if self._counts else 0

    def decoding(self, source: int) -> tuple[memoryview, set[int]]:
        """For a run of records: where to note each offset, and those of two deaths or more."""
        self.take_up(DECODING, source, -1)
        counts = self._counts.items()
        deadly = {
            at[2] for at, (_, deaths) in counts if at[:2] == (DECODING, source) and deaths > 1
        }
        return memoryview(self._note)[: _SLOT.size].cast("q")[2:3], deadly

    @contextmanager
    def watching(self) -> Iterator[None]:
        """The note stays only after a crash, or an exception that nothing foresaw."""
        try:
            yield
        except BaseException as error:
            if isinstance(error, DisaError) and not isinstance(error, Bug):
                self.take_up(0, 0, 0)
            else:  # other work may go on until the process has ended
                self._note = bytearray(NOTE_BYTES)
            raise
        self.take_up(0, 0, 0)

    def in_deadly_batch(self, table: int, offset: int) -> bool:
        """Its records are then joined one by one, to find the one at fault."""
        return any(
            (stage, source) == (IN_A_BATCH, table) and first <= offset < end and deaths > 1
            for (stage, source, first), (end, deaths) in self._counts.items()
        )
