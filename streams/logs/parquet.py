"""Parquet, read by DuckDB as text cells so that it follows the same rules as any table."""

from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import duckdb
import orjson

from streams.logs.columns import locate_columns
from streams.logs.database import fetch, literal_path
from streams.logs.options import LogFormat
from streams.logs.rows import Row, RowSource
from streams.logs.tables import TableReader
from streams.logs.tabular.lines import SAMPLE_LINES

_TABLE = "read_parquet(?, hive_partitioning = false)"
_NESTED_TYPES = ("list", "array", "struct", "map")


def parquet_source(
    path: Path, database: duckdb.DuckDBPyConnection, log_format: LogFormat, requests: bool
) -> RowSource:
    """Return the rows. A row's line is its number, and its text is a JSON object of its cells."""
    schema = database.execute(f"FROM {_TABLE} LIMIT 0", [literal_path(path)]).description
    header = [column[0] for column in schema]
    columns = locate_columns(log_format, header, len(header))
    as_text = ", ".join(
        f"coalesce({'to_json' if column[1].id in _NESTED_TYPES else ''}(#{position})::VARCHAR, '')"
        for position, column in enumerate(schema, start=1)
    )

    def read_rows() -> Iterator[Row]:
        records = fetch(database, f"SELECT {as_text} FROM {_TABLE}", literal_path(path))
        for number, cells in enumerate(records, start=1):
            if any(cells):
                text = orjson.dumps(dict(zip(header, cells, strict=True))).decode()
                yield Row(number, text, cells)

    rows = read_rows()
    first_rows = list(islice(rows, SAMPLE_LINES))
    reader = TableReader(log_format, columns, first_rows, requests)
    return RowSource(chain(first_rows, rows), reader.read)
