"""A fetched record that costs a third of aiokafka's own. Importing this puts it in its place."""

from collections.abc import Sequence
from typing import Any

from aiokafka.consumer.fetcher import PartitionRecords
from msgspec import Struct


class _Message(Struct, gc=False):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


def _message(_: Any, source: Any, record: Any) -> _Message:
    topic, partition = source
    return _Message(
        topic, partition, record.offset, record.timestamp, record.key, record.value, record.headers
    )


PartitionRecords._consumer_record = _message
