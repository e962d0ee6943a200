"""Parquet, read by DuckDB as text cells so that it follows the same rules as any table."""

import json
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path

import duckdb

from streams.logs.columns import locate_columns
from streams.logs.database import fetch, literal_path
from streams.logs.options import LogFormat
from streams.logs.parquet_values import as_json, read_values, text_columns
from streams.logs.rows import Row, RowSource
from streams.logs.tables import TableReader
from streams.logs.tabular.lines import SAMPLE_LINES

_TABLE = (
    "read_parquet(?, hive_partitioning=false, binary_as_string=true, utf8_validation='replace')"
)
_NESTED_TYPES = ("list", "array", "struct", "map")


def parquet_source(
    path: Path, database: duckdb.DuckDBPyConnection, log_format: LogFormat, requests: bool
) -> RowSource:
    """Return the rows. A row's line is its number, and its text is the used cells as JSON."""
    schema = database.execute(f"FROM {_TABLE} LIMIT 0", [literal_path(path)]).description
    header = [column[0] for column in schema]
    columns = locate_columns(log_format, header, len(header))
    as_text = ", ".join(
        f"coalesce({'to_json' if column[1].id in _NESTED_TYPES else ''}(#{position})::VARCHAR, '')"
        if position - 1 in columns.values()
        else "''"
        for position, column in enumerate(schema, start=1)
    )
    # DuckDB replaces what is not UTF-8, so text is read a second time, exactly.
    used = {index: name for index, name in text_columns(path).items() if index in columns.values()}

    def read_rows() -> Iterator[Row]:
        records = fetch(database, f"SELECT {as_text} FROM {_TABLE}", literal_path(path))
        exact = read_values(path, list(used.values())) if used else repeat({})
        for number, (lenient, values) in enumerate(zip(records, exact, strict=False), start=1):
            cells = list(lenient)
            for index, name in used.items():
                cells[index] = _cell(values[name])
            if any(cells):
                row = {header[index]: cells[index] for index in sorted(columns.values())}
                yield Row(number, json.dumps(row, ensure_ascii=False, separators=(",", ":")), cells)

    rows = read_rows()
    first_rows = list(islice(rows, SAMPLE_LINES))
    reader = TableReader(log_format, columns, first_rows, requests)
    return RowSource(chain(first_rows, rows), reader.read, ("encoding",))


def _cell(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return "" if value is None else as_json(value)
