"""Avro records as plain values, read with the schema that wrote them.

Decimals become numbers and timestamps become times, so a mapping needs no `scale` or `unit` for
them. Other logical types stay as they are stored: a bad UUID in a field that nobody reads must
not spoil its record.
"""

import json
import re
from datetime import UTC, datetime, timedelta
from functools import partial
from io import BytesIO
from typing import Any
from uuid import UUID

from fastavro import parse_schema, schemaless_reader
from fastavro.read import LOGICAL_READERS

from streams.serde.avro_limits import AvroLimits
from streams.serde.values import unscaled_number

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_IN_A_SECOND = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}
_OURS = "disa-"
"""fastavro's table of logical types is global, so ours go under names of their own."""
_PLAIN_SYMBOL = re.compile(r"[A-Za-z_]\w*", re.ASCII)


class AvroReader:
    def __init__(self, schema: str, references: dict[str, str]) -> None:
        self.tags: dict[str, set[str]] = {}
        """By the name of each field that has any."""
        named: dict[str, Any] = {}
        for text in (*references.values(), schema):
            # In a record, since fastavro resolves references only from within one.
            field = {"name": "value", "type": json.loads(text, object_hook=self._for_reading)}
            self._schema = parse_schema(
                {"type": "record", "name": "_disa", "fields": [field]}, named
            )
        self._limits = AvroLimits(self._schema, named)

    def __call__(self, payload: bytes) -> Any:
        stream = BytesIO(payload)
        value = self.next(payload, stream)
        if left := len(payload) - stream.tell():
            raise ValueError(f"{left} bytes are left over, so another schema wrote it")
        return value

    def next(self, data: bytes, stream: BytesIO) -> Any:
        """`stream` is over `data`."""
        self._limits.check(data, stream.tell())
        read: Any = schemaless_reader(stream, self._schema, handle_unicode_errors="surrogateescape")
        return read["value"]

    def _for_reading(self, node: dict[str, Any]) -> dict[str, Any]:
        """Without what only a writer needs, of which fastavro is stricter than registries are."""
        node.pop("default", None)
        if isinstance(tags := node.get("confluent:tags"), list):
            self.tags.setdefault(str(node.get("name")), set()).update(map(str, tags))
        if isinstance(node.get("logicalType"), str):
            node["logicalType"] = _OURS + node["logicalType"]
        if node.get("type") == "record" and str(node.get("name")).endswith("VariableScaleDecimal"):
            node["logicalType"] = _OURS + "variable-scale"
        symbols = node.get("symbols", ()) if node.get("type") == "enum" else ()
        if not all(map(_PLAIN_SYMBOL.fullmatch, symbols)):
            labels = {f"s{number}": symbol for number, symbol in enumerate(symbols)}
            node |= {"symbols": list(labels), "labels": labels, "logicalType": _OURS + "labels"}
        return node


def _decimal(data: bytes, schema: dict[str, Any], _: object) -> object:
    return unscaled_number(data, schema.get("scale", 0))


def _variable_scale(record: dict[str, Any], *_: object) -> object:
    """Debezium's form of a NUMERIC column that has no scale."""
    return unscaled_number(record["value"], record["scale"]) if "value" in record else record


def _uuid(data: bytes, *_: object) -> str | bytes:
    return str(UUID(bytes=data)) if len(data) == 16 else data


def _moment(epoch: datetime, per_second: int, units: int, *_: object) -> datetime | int:
    try:
        return epoch + timedelta(microseconds=units * 10**6 // per_second)
    except OverflowError:  # such as the greatest long, for "never"
        return units


def _register() -> None:
    readers: dict[str, Any] = LOGICAL_READERS
    readers[f"bytes-{_OURS}decimal"] = readers[f"fixed-{_OURS}decimal"] = _decimal
    readers[f"record-{_OURS}variable-scale"] = _variable_scale
    readers[f"fixed-{_OURS}uuid"] = _uuid
    readers[f"enum-{_OURS}labels"] = lambda symbol, schema, _: schema["labels"][symbol]
    for unit, per_second in _UNITS_IN_A_SECOND.items():
        for name, epoch in (
            ("timestamp", _EPOCH),
            ("local-timestamp", _EPOCH.replace(tzinfo=None)),
        ):
            readers[f"long-{_OURS}{name}-{unit}"] = partial(_moment, epoch, per_second)


_register()
