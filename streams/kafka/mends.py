"""The faults of aiokafka 0.14 that stop a long-lived client, and a record that is cheaper."""

from collections.abc import Iterator, Sequence
from struct import Struct
from typing import Any

import msgspec
from aiokafka.client import AIOKafkaClient
from aiokafka.consumer import fetcher
from aiokafka.consumer.fetcher import Fetcher, FetchResult, PartitionRecords
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.record._crecords import default_records
from aiokafka.record.memory_records import MemoryRecords

from disa_client.kafka.client import MENDED_METHODS
from disa_client.kafka.consumer import close_fetcher, contains_abort_marker
from streams.kafka.large_batches import StreamedBatch, TooLargeToInflate, bounded

NO_TIMESTAMP = -1
_UNPACKED_AT_ONCE, _MOST_RECORDS = 8 * 1024 * 1024, 100_000
_BATCH_START = Struct(">qi")
"""A batch's first offset, and the length of what follows."""
_unpack_strictly = PartitionRecords._unpack_records


def _increment_sequence_number(self: Any, partition: Any, increment: int) -> None:
    """After 2³¹ - 1 comes 0, and not a negative number."""
    self._sequence_numbers[partition] = (self._sequence_numbers[partition] + increment) % 2**31


class _Fetched:
    """aiokafka's compiled parser, and the bytes, in case they must be streamed."""

    def __init__(self, raw: bytes) -> None:
        parser, self._raw = MemoryRecords(raw), raw
        self.size_in_bytes = parser.size_in_bytes
        self.has_next, self.next_batch = parser.has_next, parser.next_batch

    def stream_from(self, offset: int) -> None:
        raw, start, batches = self._raw, 0, []
        while start + _BATCH_START.size <= len(raw):
            end = start + _BATCH_START.size + _BATCH_START.unpack_from(raw, start)[1]
            if end <= len(raw) and (batch := StreamedBatch(raw[start:end])).next_offset > offset:
                batches.append(batch)
            start = end
        batches.reverse()
        self.has_next, self.next_batch = lambda: bool(batches), batches.pop


class _Message(msgspec.Struct, gc=False):
    """Costs less to make than aiokafka's own record."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


def _message(_: Any, source: Any, record: Any) -> _Message:
    """Kafka also stores a record without a timestamp."""
    if (timestamp := record.timestamp) is None:
        timestamp = NO_TIMESTAMP
    return _Message(
        source[0], source[1], record.offset, timestamp, record.key, record.value, record.headers
    )


def _unpack_records(self: Any) -> Iterator[Any]:
    try:
        yield from _unpack_strictly(self)
    except (UnicodeDecodeError, TooLargeToInflate):
        self._records.stream_from(self.next_fetch_offset)
        yield from _unpack_strictly(self)


def _some_records(self: Any, max_records: int | None = None) -> list[Any]:
    """As `FetchResult.getall`, but it leaves the rest for later once it has enough bytes."""
    if not self.check_assignment(self._topic_partition) or not self.has_more():
        return []
    records, room, count = [], _UNPACKED_AT_ONCE, max_records or _MOST_RECORDS
    for record in self._partition_records._records_iterator:
        records.append(record)
        room -= len(record.value or b"") + len(record.key or b"")
        if record.headers:
            room -= sum([len(name) + len(text or b"") + 100 for name, text in record.headers])
        if room <= 0 or len(records) >= count:
            self._update_position()
            return records
    self._update_position()
    self._partition_records = None
    return records


def mend_aiokafka() -> None:
    """It holds for every client in the process, so only our own `main` may call it."""
    fetcher.MemoryRecords = _Fetched
    FetchResult.getall = _some_records
    for codec in ("gzip", "lz4", "zstd"):
        setattr(default_records, f"{codec}_decode", bounded(codec))
    Fetcher.close = close_fetcher
    PartitionRecords._consumer_record = _message
    PartitionRecords._unpack_records = _unpack_records
    PartitionRecords._contains_abort_marker = staticmethod(contains_abort_marker)
    TransactionManager.increment_sequence_number = _increment_sequence_number
    for name, method in MENDED_METHODS.items():
        setattr(AIOKafkaClient, name, method)
