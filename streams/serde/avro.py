"""Avro records as plain values, read with the schema that wrote them.

Decimals become numbers and timestamps become times, so a mapping needs no `scale` or `unit` for
them. Other logical types stay as they are stored: a bad UUID in a field that nobody reads must
not spoil its record.
"""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from io import BytesIO
from typing import Any

from fastavro import block_reader, parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from streams.serde.values import unscaled_number

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_IN_A_SECOND = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}
_OURS = "disa-"
"""fastavro's table of logical types is global, so ours go under names of their own."""


def avro_reader(schema: str, references: dict[str, str]) -> Callable[[bytes], Any]:
    named: dict[str, Any] = {}
    for text in (*references.values(), schema):
        parsed = parse_schema(json.loads(text, object_hook=_with_our_types), named)
    return lambda payload: schemaless_reader(
        BytesIO(payload), parsed, handle_unicode_errors="surrogateescape"
    )


def container_records(stream: Any) -> Iterator[Any]:
    """The records of an object container file, which holds its own schema."""
    blocks: Any = block_reader(stream)
    read = parse_schema(json.loads(blocks.metadata["avro.schema"], object_hook=_with_our_types))
    for block in blocks:
        for _ in range(block.num_records):
            yield schemaless_reader(block.bytes_, read, handle_unicode_errors="surrogateescape")


def _with_our_types(node: dict[str, Any]) -> dict[str, Any]:
    if isinstance(node.get("logicalType"), str):
        node["logicalType"] = _OURS + node["logicalType"]
    return node


def _decimal(data: bytes, schema: dict[str, Any], _: object) -> int | float:
    return unscaled_number(data, schema.get("scale", 0))


def _moment(epoch: datetime, per_second: int, units: int, *_: object) -> datetime | int:
    try:
        return epoch + timedelta(microseconds=units * 10**6 // per_second)
    except OverflowError:  # such as the greatest long, for "never"
        return units


def _register() -> None:
    readers: dict[str, Any] = LOGICAL_READERS
    readers[f"bytes-{_OURS}decimal"] = readers[f"fixed-{_OURS}decimal"] = _decimal
    for unit, per_second in _UNITS_IN_A_SECOND.items():
        for name, epoch in (
            ("timestamp", _EPOCH),
            ("local-timestamp", _EPOCH.replace(tzinfo=None)),
        ):
            readers[f"long-{_OURS}{name}-{unit}"] = partial(_moment, epoch, per_second)


_register()
