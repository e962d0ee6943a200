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

_ROWS_IN_A_BATCH = 64
"""Few, as a column that is read may hold a megabyte in each."""
_BUFFER_BYTES = 1024 * 1024
_WRAPPERS = ("list", "element", "item", "array", "bag", "array_element")


def read_values(path: Path, names: list[str] | None = None) -> Iterator[dict[str, Any]]:
    """Yield each row's columns, or only those named, or such paths. Text comes as bytes."""
    with pq.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        for batch in file.iter_batches(_ROWS_IN_A_BATCH, columns=names, use_threads=False):
            columns = [column.cast(_lenient(column.type), safe=False) for column in batch.columns]
            cells = [column.to_pylist(maps_as_pydicts="lossy") for column in columns]
            for row in zip(*cells, strict=True):
                yield dict(zip(batch.schema.names, row, strict=True))


def paths_to(path: Path, names: set[str], *, whole_columns: bool) -> list[str]:
    """The leaves that a mapping can reach by these names, so that no other is even read."""
    schema, leaves = pq.read_schema(path), pq.read_metadata(path).schema
    kept = [field for field in schema if field.name in names] or list(schema)[:1]
    if whole_columns:
        return [field.name for field in kept]
    wanted = [steps for field in kept for steps in _reached(field.type, (field.name,), names)]
    found = []
    for leaf in (leaves.column(n).path for n in range(len(leaves))):
        steps = leaf.split(".")
        steps = [steps[0], *(step for step in steps[1:] if step not in _WRAPPERS)]
        if any(f"{'.'.join(steps)}.".startswith(f"{'.'.join(each)}.") for each in wanted):
            found.append(leaf)
    return found


def _reached(kind: Any, steps: tuple[str, ...], names: set[str]) -> list[tuple[str, ...]]:
    """A struct none of whose fields is named is kept whole."""
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _reached(kind.value_type, steps, names)
    fields = [field for field in kind if field.name in names] if pa.types.is_struct(kind) else []
    if not fields or any(field.name in _WRAPPERS for field in fields):
        return [steps]
    return [each for field in fields for each in _reached(field.type, (*steps, field.name), names)]


def pruned(value: Any, names: set[str]) -> Any:
    """Without the keys that are not named. An object with none that is named is kept whole."""
    if isinstance(value, list):
        return [pruned(each, names) for each in value]
    if isinstance(value, dict) and (named := [key for key in value if key in names]):
        return {key: pruned(value[key], names) for key in named}
    return value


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
