"""The faults of aiokafka 0.14 that stop a long-lived client."""

from collections.abc import Iterator
from struct import Struct
from typing import Any

from aiokafka.client import AIOKafkaClient
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import Fetcher, PartitionRecords
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.memory_records import MemoryRecords

from disa_client.kafka.consumer import close_fetcher, contains_abort_marker
from disa_client.kafka.frozen_nodes import PATIENT_METHODS

NO_TIMESTAMP = -1
_BATCH_START = Struct(">qi")
"""A batch's first offset, and the length of what follows."""
_unpack_strictly = PartitionRecords._unpack_records


def _increment_sequence_number(self: Any, partition: Any, increment: int) -> None:
    """After 2³¹ - 1 comes 0, and not a negative number."""
    self._sequence_numbers[partition] = (self._sequence_numbers[partition] + increment) % 2**31


class _LenientBytes(bytearray):
    def __getitem__(self, place: Any) -> Any:
        found = super().__getitem__(place)
        return _LenientBytes(found) if isinstance(place, slice) else found

    def decode(self, encoding: str = "utf-8", errors: str = "replace") -> str:
        return super().decode(encoding, errors)


class _LenientBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    def __iter__(self) -> Any:
        super().__iter__()  # which decompresses
        self._buffer: bytearray = _LenientBytes(self._buffer)
        return self


class _Fetched:
    """aiokafka's compiled parser, and the bytes, in case they need the lenient one."""

    def __init__(self, raw: bytes) -> None:
        parser, self._raw = MemoryRecords(raw), raw
        self.size_in_bytes = parser.size_in_bytes
        self.has_next, self.next_batch = parser.has_next, parser.next_batch

    def be_lenient_from(self, offset: int) -> None:
        raw, start, batches = self._raw, 0, []
        while start + _BATCH_START.size <= len(raw):
            end = start + _BATCH_START.size + _BATCH_START.unpack_from(raw, start)[1]
            if end <= len(raw) and (batch := _LenientBatch(raw[start:end])).next_offset > offset:
                batches.append(batch)
            start = end
        batches.reverse()
        self.has_next, self.next_batch = lambda: bool(batches), batches.pop


def _unpack_records(self: Any) -> Iterator[Any]:
    """Kafka stores a header's name that is not UTF-8, and a record without a timestamp."""
    try:
        for record in _unpack_strictly(self):
            if record.timestamp is None:
                record.timestamp = NO_TIMESTAMP
            yield record
    except UnicodeDecodeError:
        self._records.be_lenient_from(self.next_fetch_offset)
        yield from _unpack_strictly(self)


def mend_aiokafka() -> None:
    """It holds for every client in the process, so only our own `main` may call it."""
    fetcher.MemoryRecords = _Fetched
    Fetcher.close = close_fetcher
    PartitionRecords._unpack_records = _unpack_records
    PartitionRecords._contains_abort_marker = staticmethod(contains_abort_marker)
    TransactionManager.increment_sequence_number = _increment_sequence_number
    for name, method in PATIENT_METHODS.items():
        setattr(AIOKafkaClient, name, method)
