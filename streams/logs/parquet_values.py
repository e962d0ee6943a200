"""Parquet's values as plain ones, with text exactly as its bytes are.

Older writers store text as plain binary, and any writer may store text that is not UTF-8. So all
of it is read as bytes, and a flaw becomes a surrogate, which matters only where the value is used.
"""

import json
from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_ROWS_IN_A_BATCH = 1024


def read_values(path: Path, names: list[str] | None = None) -> Iterator[dict[str, Any]]:
    """Yield each row's columns, or only those named. Text comes as bytes."""
    with pq.ParquetFile(path) as file:
        for batch in file.iter_batches(_ROWS_IN_A_BATCH, columns=names, use_threads=False):
            columns = [column.cast(_lenient(column.type), safe=False) for column in batch.columns]
            cells = [column.to_pylist(maps_as_pydicts="lossy") for column in columns]
            for row in zip(*cells, strict=True):
                yield dict(zip(batch.schema.names, row, strict=True))


def text_columns(path: Path) -> dict[int, str]:
    """By index, the names of the columns that are or hold text."""
    fields = enumerate(pq.read_schema(path))
    return {index: field.name for index, field in fields if _holds_text(field.type)}


def as_json(value: Any) -> str:
    """Times are written in ISO 8601, and decimals as numbers."""
    return json.dumps(_plain(value), ensure_ascii=False)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, date | time):
        return value.isoformat()
    return value if isinstance(value, str | int | float | None) else str(value)


def _is_text(kind: Any) -> bool:
    if pa.types.is_dictionary(kind):
        return _is_text(kind.value_type)
    binary = (pa.binary(), pa.large_binary(), pa.binary_view())
    return kind in (pa.string(), pa.large_string(), pa.string_view(), *binary)


def _holds_text(kind: Any) -> bool:
    return _is_text(kind) or any(_holds_text(kind.field(n).type) for n in range(kind.num_fields))


def _lenient(kind: Any) -> Any:
    """The same type, in a form whose every value Python can hold."""
    if _is_text(kind):
        return pa.large_binary()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_lenient(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_lenient(kind.key_type), _lenient(kind.item_type))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return pa.large_list(_lenient(kind.value_type))
    return kind
