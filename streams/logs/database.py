"""Scratch space: records spooled to disk, and a DuckDB that sorts them in bounded memory."""

import glob
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import duckdb
import orjson

_MEMORY_LIMIT_MB = 512
_THREADS = 1  # with two, a large sort now and then runs out of memory instead of spilling
_ROWS_IN_A_FETCH = 1024
_LONGEST_SORTED_PAYLOAD_BYTES = 512


class Scratch:
    """A private folder under `parent`, and a database that spills into it."""

    def __init__(self, parent: Path | None) -> None:
        if parent is not None:
            parent.mkdir(parents=True, exist_ok=True)
        self.folder = Path(tempfile.mkdtemp(prefix="disa-sort-", dir=parent)).absolute()
        self.database = duckdb.connect(
            config={
                "memory_limit": f"{_MEMORY_LIMIT_MB}MB",
                "threads": _THREADS,
                "temp_directory": str(self.folder / "spill"),
                "autoinstall_known_extensions": False,
            }
        )
        self.database.execute("SET GLOBAL TimeZone = 'UTC'")

    def close(self) -> None:
        self.database.close()
        shutil.rmtree(self.folder, ignore_errors=True)


class Spool:
    """Records that are written once and then read in order: some columns, and a payload of bytes.

    DuckDB sorts some thousand rows at a time, however wide. A long payload therefore waits in a
    file of its own, and only its place there is sorted.
    """

    def __init__(self, scratch: Scratch, name: str, columns: Mapping[str, str], order: str) -> None:
        self.count = 0
        self._database = scratch.database
        self._columns = {**columns, "payload": "VARCHAR", "start": "BIGINT", "size": "INTEGER"}
        self._order = order
        self._records_path = scratch.folder / f"{name}.jsonl"
        self._payloads_path = scratch.folder / f"{name}.payloads"
        self._records = self._records_path.open("wb")
        self._payloads = self._payloads_path.open("wb")

    def add(self, *values: object, payload: bytes) -> None:
        record = dict(zip(self._columns, values, strict=False))
        if len(payload) <= _LONGEST_SORTED_PAYLOAD_BYTES:
            record["payload"] = payload.decode("latin-1")  # any bytes, one character each
        else:
            record["start"] = self._payloads.tell()
            record["size"] = self._payloads.write(payload)
        self._records.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
        self.count += 1

    def close(self) -> None:
        self._records.close()
        self._payloads.close()

    def sorted(self) -> Iterator[tuple[Any, ...]]:
        """Yield each record's columns and then its payload. No more can be added."""
        self.close()
        if not self.count:
            return
        query = (
            "FROM read_json(?, columns = ?, format = 'newline_delimited', "
            f"maximum_object_size = {2**20}, hive_partitioning = false) ORDER BY {self._order}"
        )
        records = fetch(self._database, query, literal_path(self._records_path), self._columns)
        with self._payloads_path.open("rb") as payloads:
            for *values, text, start, size in records:
                if text is None:
                    payloads.seek(start)
                yield *values, payloads.read(size) if text is None else text.encode("latin-1")


def literal_path(path: Path) -> str:
    """Return a path that DuckDB takes for one local file, not for a pattern or a URL."""
    return glob.escape(str(path.absolute()))


def fetch(
    database: duckdb.DuckDBPyConnection, query: str, *parameters: object
) -> Iterator[tuple[Any, ...]]:
    """Yield a query's rows without holding them all."""
    cursor = database.cursor()
    cursor.execute("SET enable_progress_bar = false")
    cursor.execute(query, parameters)
    while rows := cursor.fetchmany(_ROWS_IN_A_FETCH):
        yield from rows
    cursor.close()
