"""Text, times, tables and progress bars for a terminal."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from disa.evidence import Choice

_LAST_MS = 253_402_300_799_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(ts_ms: object) -> str:
    """In UTC."""
    if not isinstance(ts_ms, int | float):
        return "-"
    try:
        return f"{_EPOCH + timedelta(milliseconds=ts_ms):%Y-%m-%d %H:%M:%S}"
    except (OverflowError, ValueError):
        return str(ts_ms)


def span(seconds: float) -> str:
    for unit, length_s in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if abs(seconds) >= 2 * length_s:
            return f"{seconds / length_s:.0f} {unit}"
    return f"{seconds:.0f} s"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Aligned columns, with nothing cut off. None shows as a dash."""
    return columns([[_cell(value) for value in row] for row in (headings, *rows)])


def _cell(value: object) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else printable(str(value))


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + ", …" * (len(names) > most)


def printable(text: str) -> str:
    """Escapes whatever a terminal would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def utc(ts_ms: int) -> str:
    if not 0 < ts_ms <= _LAST_MS:
        return "an unknown time"
    return f"{datetime.fromtimestamp(ts_ms / 1000, UTC):%Y-%m-%d %H:%M:%SZ}"


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()


def progress_bars(console: Console | None = None) -> Progress:
    """On standard error, unless there is a `console`."""
    parts = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*parts, console=console or Console(stderr=True))


def choice_lines(choices: Iterable[Choice]) -> Iterator[str]:
    rows = [(each.category or "(all others)", each.gets, each.why) for each in choices]
    return table(("Category", "Gets", "Why"), rows)
