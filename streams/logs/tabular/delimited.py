"""CSV and its kin: finding the separator, the header and the first row of data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from streams.logs.columns import locate_columns, wanted_columns
from streams.logs.errors import BadRow, LogError, quoted
from streams.logs.options import FIELDS, LogFormat, fold_kind, fold_name
from streams.logs.rows import Row, RowSource
from streams.logs.tables import TableReader
from streams.logs.tabular.lines import SAMPLE_LINES, Line
from streams.logs.tabular.records import split_rows
from streams.serde.times import looks_like_time

_SEPARATORS = ",;\t|\x01 "
_ROWS_TO_JUDGE = 100


class _Layout(NamedTuple):
    """One guess at a file's shape. `fit` says how well it explains the file: more is better."""

    fit: tuple[int, ...]
    separator: str
    header: Sequence[str]
    first_data_line: int
    widths: set[int]


def delimited_source(
    sample: list[Line], rest: Iterator[Line], log_format: LogFormat, requests: bool
) -> RowSource:
    """Return the data rows of a table, of which `sample` holds the first lines."""
    guesses = (_guess(sample, separator, log_format) for separator in _SEPARATORS)
    layout = max(guesses, key=lambda guess: guess.fit)
    columns = locate_columns(log_format, layout.header, min(layout.widths))
    lines = _LastLine(dropwhile(lambda x: x.number < layout.first_data_line, chain(sample, rest)))
    rows = _data_rows(lines, layout, columns["ts"])
    first_rows = list(islice(rows, SAMPLE_LINES))
    reader = TableReader(log_format, columns, first_rows, requests, layout.separator == ";")
    return RowSource(chain(first_rows, rows), reader.read)


def named_rows(
    sample: list[Line], rest: Iterator[Line], names: set[str]
) -> tuple[list[str], Iterator[Row]]:
    """Return the header that has most of these names, and the rows below it.

    Where the names are positions, there is no header, and the columns are "1", "2" and so on.
    """
    positional = any(name.isdecimal() for name in names)
    guesses = [_guess_by_names(sample, separator, names, positional) for separator in _SEPARATORS]
    layout = max(guesses, key=lambda guess: guess.fit)
    if not layout.header and not positional:
        raise LogError(
            f"no row near the top has any of the columns {', '.join(sorted(names))}; the first is "
            f'{quoted(sample[0].text.strip())}. Without a header, write them as "1", "2" and so on.'
        )
    header = [cell.strip() for cell in layout.header]
    if twice := sorted(name for name in names if header.count(name) > 1):
        raise LogError(f"two columns are named {twice[0]!r}. Rename one.")
    lines = dropwhile(lambda line: line.number < layout.first_data_line, chain(sample, rest))
    rows = split_rows(lines, layout.separator, layout.widths)
    numbers = [str(number + 1) for number in range(max(layout.widths))]
    return header or numbers, (row for row in rows if row.fault or row.cells != layout.header)


def _guess_by_names(
    sample: list[Line], separator: str, names: set[str], positional: bool
) -> _Layout:
    rows = list(islice(split_rows(sample, separator, None), _ROWS_TO_JUDGE))
    width, count = _usual_width(rows)
    shape = (count, width) if separator != " " else (0, 0)
    matches = [len(names.intersection(map(str.strip, row.cells))) for row in rows]
    if any(matches) and not positional:
        return _below_header(rows, matches.index(max(matches)), separator, (max(matches), *shape))
    return _Layout((0, *shape), separator, (), 1, {width})


def _guess(sample: list[Line], separator: str, log_format: LogFormat) -> _Layout:
    rows = list(islice(split_rows(sample, separator, None), _ROWS_TO_JUDGE))
    wanted = wanted_columns(log_format)
    names = {fold_name(column) for column in wanted.values() if isinstance(column, str)}
    width, count = _usual_width(rows)
    shape = (count if width >= 3 and separator != " " else 0, width if separator != " " else 0)

    matches = [len(names.intersection(map(fold_name, row.cells))) for row in rows]
    if any(matches):
        index = matches.index(max(matches))
        return _below_header(rows, index, separator, (max(matches), *shape))

    is_data = [_is_data(row, log_format, width) for row in rows]
    fit = (0, sum(is_data), *shape)
    start = is_data.index(True) if any(is_data) else 0
    while start and _may_be_broken_data(rows[start - 1], log_format):
        start -= 1
    header = next((row.cells for row in reversed(rows[:start]) if len(row.cells) == width), ())
    if names and not header:  # the header lacks every name: show what it has instead
        header = next((row.cells for row in rows if len(row.cells) == width), ())
    if any(is_data):
        width = _usual_width(rows[start:])[0]
    return _Layout(fit, separator, header, rows[start].line if start else 1, {width})


def _below_header(rows: list[Row], index: int, separator: str, fit: tuple[int, ...]) -> _Layout:
    """Rows are as wide as the header, but for a separator that ends all of one or the other."""
    header, data = rows[index], rows[index + 1 :]
    widths = {len(header.cells)}
    usual = _usual_width(data)[0]
    alike = [row for row in [header, *data] if row is header or len(row.cells) == usual]
    shared = min(usual, len(header.cells))
    if data and not any(cell.strip() for row in alike for cell in row.cells[shared:]):
        widths = {usual}
    first_data_line = header.line + 1 + header.text.count("\n")
    return _Layout(fit, separator, header.cells, first_data_line, widths)


def _usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """Return the commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(counts.items(), key=lambda item: (item[1], item[0]), default=(1, 0))


def _cell(row: Row, log_format: LogFormat, field: str) -> str:
    position = log_format.columns.get(field)
    if isinstance(position, int) and position <= len(row.cells):
        return row.cells[position - 1].strip()
    return ""


def _is_data(row: Row, log_format: LogFormat, width: int) -> bool:
    known_kind = fold_kind(_cell(row, log_format, "type")) in log_format.kinds
    return known_kind or (len(row.cells) == width and looks_like_time(_cell(row, log_format, "ts")))


def _may_be_broken_data(row: Row, log_format: LogFormat) -> bool:
    """Above the first good row, tell a bad one, which is refused, from a title or a header."""
    cells = [cell.strip() for cell in row.cells]
    if any(fold_name(cell) in map(fold_name, FIELDS) for cell in cells):
        return False
    kinds = [cell for cell in cells if fold_kind(cell) in log_format.kinds]
    return bool(row.fault or cells[0].isdigit() or (kinds and any(map(looks_like_time, cells))))


class _LastLine:
    """Passes lines on, and remembers whether the latest one lacks its ending."""

    def __init__(self, lines: Iterator[Line]) -> None:
        self._lines = lines
        self.unfinished: int | None = None

    def __iter__(self) -> Iterator[Line]:
        for line in self._lines:
            self.unfinished = None if line.text.endswith(("\n", "\r")) else line.number
            yield line


def _data_rows(lines: _LastLine, layout: _Layout, ts_index: int) -> Iterator[Row]:
    """Yield the rows, less repeats of the header. A time cut short would pass for an old one."""
    shortest_time: int | None = None
    header = list(layout.header)
    for row in split_rows(lines, layout.separator, layout.widths):
        if header and row.cells == header:
            continue
        if len(row.cells) == ts_index + 1:
            time = row.cells[ts_index].strip()
            if row.line == lines.unfinished and len(time) < (shortest_time or 0):
                yield row._replace(fault=BadRow(f"ts: {quoted(time)} ends the file, cut off"))
                continue
            if (shortest_time is None or len(time) < shortest_time) and looks_like_time(time):
                shortest_time = len(time)
        yield row
