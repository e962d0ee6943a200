"""Lines split into cells by the csv module, such that a stray quote spoils only its own row."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator

from streams.logs.errors import BadRow
from streams.logs.rows import Row
from streams.logs.tabular.lines import LONGEST_ROW, Line

_MOST_LINES_IN_A_ROW = 200


class _Feed:
    """Gives the csv module the lines of one row at a time, and can take them back."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._lines = iter(lines)
        self._returned: deque[Line] = deque()
        self.taken: list[Line] = []

    def __iter__(self) -> "_Feed":
        return self

    def __next__(self) -> str:
        line = self._returned.popleft() if self._returned else next(self._lines)
        self.taken.append(line)
        if line.too_long or len(self.taken) > _MOST_LINES_IN_A_ROW:
            raise csv.Error("a quote is never closed")
        if line.text.rstrip().endswith('"') and line.text.count('"') % 2 == 0:
            return line.text.rstrip(" \r\n") + "\n" if len(self.taken) == 1 else line.text
        return line.text

    def keep_first_line_only(self) -> None:
        self._returned.extendleft(reversed(self.taken[1:]))


def split_rows(lines: Iterable[Line], separator: str, widths: set[int] | None) -> Iterator[Row]:
    """Yield the rows that are not empty. With `widths`, those of another width have a fault."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_ROW))
    feed = _Feed(lines)
    reader = csv.reader(feed, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        feed.taken.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            fault = f"a quote is out of place or never closed ({error})"
        else:
            if not "".join(cells).strip():
                continue
            if widths is None or len(cells) in widths:
                text = "".join([line.text for line in feed.taken]).rstrip("\r\n")
                yield Row(feed.taken[0].number, text, cells)
                continue
            fault = f"the row has {len(cells)} cells where the table has {max(widths)}"
        feed.keep_first_line_only()
        yield feed.taken[0].as_row(BadRow(fault))
