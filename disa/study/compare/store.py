"""A study's results on disk, a line for each cell, so that a stopped run goes on where it was."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from disa.study.compare.plan import Cell


class StudyError(ValueError):
    """A study that cannot be run as asked."""


def claim(folder: Path, name: str, settings: dict[str, Any]) -> None:
    """Note the settings in the file `name`, or refuse if results there were made under others."""
    path, wanted = folder / name, json.loads(json.dumps(settings))
    folder.mkdir(parents=True, exist_ok=True)
    if not path.exists():
        path.write_text(json.dumps(wanted, indent=2) + "\n", encoding="utf-8")
        return
    try:
        found = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise StudyError(f"{path} is not a study's settings: choose another folder") from None
    for key, value in wanted.items():
        if found.get(key) != value:
            raise StudyError(
                f"{folder} holds a study with {key} = {found.get(key)}, and this one has {value}: "
                "choose another folder"
            )


class ResultStore:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "cells.jsonl"
        self.results: dict[Cell, dict[str, Any]] = {}
        text = self._path.read_bytes() if self._path.exists() else b""
        whole = text[: text.rfind(b"\n") + 1]  # a kill may have cut the last line short
        for number, line in enumerate(whole.splitlines(), start=1):
            try:
                record = json.loads(line)
                self.results[Cell(**record["cell"])] = record["result"]
            except (ValueError, TypeError, KeyError):
                problem = f"line {number} of {self._path} is not a result"
                raise StudyError(f"{problem}: delete the line to run its cell again") from None
        with self._path.open("ab") as file:
            file.truncate(len(whole))

    def add(self, cell: Cell, result: dict[str, Any]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"cell": asdict(cell), "result": result}) + "\n")
        self.results[cell] = result
