"""A fetched record that costs less to make than aiokafka's own."""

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


def fetch_light_records() -> None:
    """It holds for every consumer in the process, so only our own services may call it."""
    PartitionRecords._consumer_record = _message
