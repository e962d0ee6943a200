"""What every kind of file is read as: rows, and the events that they describe."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from streams.logs.errors import BadRow


class Row(NamedTuple):
    """One row as the file has it. `line` is the physical line on which it starts."""

    line: int
    text: str
    cells: Sequence[str] = ()
    fault: BadRow | None = None


class Draft(NamedTuple):
    """An event, not yet validated, or a row of some other `kind`, which has no fields.

    A `partial` request holds one candidate, and other rows may hold more of them.
    """

    kind: str
    fields: dict[str, object] | None = None
    partial: bool = False


class RowSource(NamedTuple):
    """A file's data rows, and how to read one, given its position among the log's rows."""

    rows: Iterator[Row]
    read: Callable[[Row, int], list[Draft]]
    ignores: tuple[str, ...] = ()
    """The options that mean nothing for such a file."""


def positional_id(position: int, ts_ms: int) -> str:
    """Return an id for a row that has none.

    The padding makes ties in time sort in file order. The time keeps the rows of logs that are
    sent one after another from passing for duplicates.
    """
    return f"row-{position:010}-{ts_ms}"
