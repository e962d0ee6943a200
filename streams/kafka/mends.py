"""Two faults of aiokafka 0.14 that stop a long-lived client. Importing this mends them."""

from typing import Any

from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord


def _contains_abort_marker(_: Any, batch: Any) -> bool:
    """Compaction leaves a producer's last marker as an empty batch."""
    record = next(batch, None)
    return record is not None and bool(ControlRecord.parse(record.key) == ABORT_MARKER)


def _increment_sequence_number(self: Any, partition: Any, increment: int) -> None:
    """After 2³¹ - 1 comes 0, and not a negative number."""
    self._sequence_numbers[partition] = (self._sequence_numbers[partition] + increment) % 2**31


PartitionRecords._contains_abort_marker = _contains_abort_marker
TransactionManager.increment_sequence_number = _increment_sequence_number
