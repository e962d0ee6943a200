"""Times in cells: what a file's first rows show of how it writes them."""

import re
from collections.abc import Sequence

from streams.logs.errors import Ambiguous, BadRow, quoted
from streams.logs.options import LogFormat
from streams.serde.times import (
    BadTime,
    Times,
    compact_date_pattern,
    looks_like_time,
)

_SPREADSHEET_DAYS = range(36526, 54789)  # the years 2000 to 2049


class TimeReader:
    """Reads one file's times. `sample` holds its first cells, which may settle the date order."""

    def __init__(self, log_format: LogFormat, sample: Sequence[str] = ()) -> None:
        self._times = Times(log_format.zone, log_format.date_format or _style_of(sample))

    def read_ms(self, text: str) -> int:
        """Return the time in a cell, in epoch milliseconds."""
        try:
            return self._times.read_ms(text)
        except BadTime as bad:
            cure = f"; give --date-format {bad.hint}" if bad.hint else "; see --date-format"
            raise BadRow(f"ts: {quoted(text)} {bad.fault}{cure * (bad.cure == 'format')}") from None


def _style_of(sample: Sequence[str]) -> str | None:
    """Settle the order of day and month, and stop at dates that would pass for epoch seconds."""
    cells = [cell for cell in sample if looks_like_time(cell)]
    if not cells:
        return None
    wholes = [
        re.split("[.,]", cell)[0] for cell in cells if re.fullmatch(r"[0-9]+([.,][0-9]+)?", cell)
    ]
    days = [whole for whole in wholes if re.fullmatch("[0-9]{5}", whole)]
    if sum(int(day) in _SPREADSHEET_DAYS for day in days) == len(cells):
        raise Ambiguous(
            f"times such as {quoted(cells[0])} may be a spreadsheet's days or epoch seconds. "
            "Say which with --date-format spreadsheet or --date-format epoch."
        )
    if (pattern := compact_date_pattern(cells[0])) and all(map(compact_date_pattern, cells)):
        raise Ambiguous(
            f"times such as {quoted(cells[0])} may be dates or epoch times. "
            f"Say which with --date-format {pattern} or --date-format epoch."
        )
    return _date_order(cells)


def _date_order(cells: Sequence[str]) -> str | None:
    dates = [date for cell in cells if (date := re.match(r"(\d\d?)[-/](\d\d?)[-/]\d{4}", cell))]
    if 2 * len(dates) <= len(cells):
        return None
    day_first = any(int(date[1]) > 12 >= int(date[2]) for date in dates)
    month_first = any(int(date[2]) > 12 >= int(date[1]) for date in dates)
    if day_first == month_first:
        raise Ambiguous(
            f"dates such as {quoted(dates[0].string)} may start with the day or the month. "
            "Say which with --date-format day-first or --date-format month-first."
        )
    return "day-first" if day_first else "month-first"
