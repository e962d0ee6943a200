"""Trajectories from a file."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from disa.steps import Trajectories
from streams.errors import DisaError


def read_trajectories(path: Path) -> Trajectories:
    """Reads JSON Lines, or the folder of a replay."""
    file = path / "trajectories.jsonl" if path.is_dir() else path
    try:
        data = Trajectories.from_records(_records(file))
    except (OSError, EOFError, ValueError) as error:
        raise DisaError(f"cannot read trajectories from {file}: {error}") from None
    if not len(data):
        raise DisaError(f"{file} holds no trajectories")
    return data


def _records(file: Path) -> Iterator[Any]:
    with (gzip.open if file.suffix == ".gz" else open)(file, "rt", encoding="utf-8-sig") as lines:
        for number, line in enumerate(lines, start=1):
            if line.strip():
                try:
                    yield orjson.loads(line)
                except orjson.JSONDecodeError as error:
                    raise ValueError(f"line {number} is not JSON: {error.msg}") from None
