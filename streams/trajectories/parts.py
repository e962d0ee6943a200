"""Parquet and jsonl exports: a part's files, one for each date, written and read back."""

import heapq
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from disa.arrays import first_rows
from disa.records import TrajectoryRecord
from disa.steps import Trajectories
from streams.errors import DisaError
from streams.trajectories.columns import FACT_COLUMNS, records_of, upgrade
from streams.trajectories.folder import Folder
from streams.trajectories.manifest import TABLE_FORMATS, Manifest, read_manifest

log = logging.getLogger(__name__)

_DAY_MS = 86_400_000
_ROWS_AT_ONCE = 2_000
_PART_NAME = re.compile(r"date=[-0-9]+/part-([0-9]+)\.(parquet|jsonl)")


def stage_part(folder: Folder, manifest: Manifest, table: pa.Table, data: Trajectories) -> None:
    """A trajectory stays whole, under the UTC date of its first step."""
    days = np.repeat(data.ts_ms[first_rows(data.lengths)] // _DAY_MS, data.lengths)
    for day in np.unique(days).tolist():
        name = f"date={np.datetime64(day, 'D')}/part-{manifest.parts:08}.{manifest.format}"
        rows = table.filter(days == day)
        with folder.stage(manifest.parts, name).open("wb") as file:
            if manifest.format == "parquet":
                pq.write_table(rows, file, compression="zstd")
            else:
                file.writelines(orjson.dumps(row) + b"\n" for row in _dicts(rows))


def export_records(path: Path) -> Iterator[TrajectoryRecord]:
    """The committed trajectories in the order of their export, even while that goes on."""
    manifest = read_manifest(path)
    if manifest.format not in TABLE_FORMATS:
        raise DisaError(
            f"{path} is a {manifest.format} export, which keeps no raw facts: "
            "only Parquet and jsonl exports can be read back"
        )
    found = 0
    for _, files in sorted(_committed(Folder(path), manifest).items()):
        rows = [_read(path / name, staged) for name, staged in files.items()]
        for record in records_of(heapq.merge(*rows, key=itemgetter("trajectory"))):
            found += 1
            yield record
    if found != (counted := manifest.counts.trajectories):
        text = "%s holds %d trajectories, but its manifest counts %d: files were removed or added"
        log.warning(text, path, found, counted)


def _committed(folder: Folder, manifest: Manifest) -> dict[int, dict[str, Path | None]]:
    """By part, each file's name, and where it is if still staged."""
    # Staged files first: one that moves meanwhile is then seen twice, and never missed.
    files: dict[str, Path | None] = {name: path for _, name, path in folder.staged()}
    for path in folder.path.glob(f"date=*/part-*.{manifest.format}"):
        files[f"{path.parent.name}/{path.name}"] = None
    parts: dict[int, dict[str, Path | None]] = defaultdict(dict)
    for name, staged in files.items():
        if (match := _PART_NAME.fullmatch(name)) and int(match[1]) < manifest.parts:
            parts[int(match[1])][name] = staged
    return parts


def _read(path: Path, staged: Path | None) -> Iterator[dict[str, Any]]:
    try:
        try:
            content = (staged or path).read_bytes()
        except FileNotFoundError:
            content = path.read_bytes()
        if path.suffix == ".parquet":
            file = pq.ParquetFile(pa.BufferReader(content))
            held = [name for name in FACT_COLUMNS if name in file.schema_arrow.names]
            rows = _dicts(file.read(held, use_threads=False))
        else:
            rows = map(orjson.loads, content.splitlines())
        for row in map(upgrade, rows):
            yield {column: row[column] for column in FACT_COLUMNS}
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise DisaError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _dicts(table: pa.Table) -> Iterator[dict[str, Any]]:
    for some in table.to_batches(_ROWS_AT_ONCE):
        yield from some.to_pylist()
