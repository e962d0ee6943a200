"""An export's manifest. Its size does not grow with the number of files."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field

from streams.errors import DisaError

VERSION = 2
# Readers of a Parquet folder pass over names that start with an underscore.
MANIFEST = "_manifest.json"
MODEL = "_model.json"

Format = Literal["parquet", "jsonl", "d3rlpy", "minari"]
TABLE_FORMATS = ("parquet", "jsonl")


class Filters(Struct, frozen=True):
    """Whole trajectories whose first step is in [since_ms, until_ms). No arms means all."""

    since_ms: int | None = None
    until_ms: int | None = None
    arms: tuple[str, ...] = ()


class Shaping(Struct, frozen=True):
    """The settings that shape the rows, then those that say how the log was made."""

    requests: bool
    recipe: str
    deltas: tuple[float, ...]
    gap_edges_s: tuple[float, ...]
    window_s: float
    revenue_weight: float
    boost_markup: float


class Counts(Struct):
    """`actions` counts the transitions by action index."""

    actions: list[int]
    trajectories: int = 0
    steps: int = 0
    transitions: int = 0
    other_deltas: int = 0
    terminal: int = 0
    truncated: int = 0
    episodes: int | None = None
    filtered_out: int = 0
    unreadable: int = 0


class Models(Struct):
    """The version in `MODEL`, and the least and greatest that the source's steps name."""

    beliefs: int | None = None
    logged: tuple[int, int] | None = None


class Manifest(Struct, kw_only=True):
    """Parts numbered below `parts` are committed. `offsets` are the next to read, by partition."""

    v: int = VERSION
    format: Format
    source: str
    filters: Filters
    settings: Shaping
    actions_reported: bool
    models: Models = field(default_factory=Models)
    observation: list[str] | None = None
    counts: Counts
    parts: int = 0
    offsets: dict[int, int] | None = None
    epochs: dict[int, int] | None = None
    """Of the leaders that wrote the records before `offsets`."""

    def dumps(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


class _Versioned(Struct):
    v: int


def is_export(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        text = path.read_bytes()
        if (found := msgspec.json.decode(text, type=_Versioned).v) > VERSION:
            raise DisaError(f"{path} has the format v={found}, newer than v={VERSION}: upgrade")
        return msgspec.structs.replace(msgspec.json.decode(text, type=Manifest), v=VERSION)
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise DisaError(f"cannot read {path} as the manifest of an export: {error}") from None
