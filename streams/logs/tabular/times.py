"""Times in cells: epoch numbers, and dates with or without a zone."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from streams.logs.errors import Ambiguous, BadRow, quoted
from streams.logs.options import LogFormat
from streams.messages.inputs import SECONDS_BELOW
from streams.serde.values import compact_date_pattern, read_by_pattern

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
_SPREADSHEET_DAYS = range(36526, 54789)  # the years 2000 to 2049
_PAST_ANY_EPOCH = 100 * SECONDS_BELOW  # the year 2286, in milliseconds
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september",
    "october", "november", "december",
)  # fmt: skip

_NUMBER = re.compile(r"-?[0-9]{1,30}([.,][0-9]{1,30})?([eE][+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,. \u00a0\u202f])[0-9]{3}(\1[0-9]{3}){1,3}")
_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})([-/. ])(\d\d?|[a-z]{3,9}),?\2(\d{1,4}),?(?:[t ]|$) *")
_CLOCK = re.compile(
    r"(?:(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:[.,]\d+)?)?) *(?P<half>[ap]m)?)? *"
    r"(?P<utc>utc|gmt|z)? *(?P<offset>[+-]\d\d(?::?\d\d)?)?(?: utc)?"
)


def looks_like_time(text: str) -> bool:
    """Tell a cell of data from a header's or a title's."""
    return bool(_NUMBER.fullmatch(text) or _DATE.match(text.lower()))


class TimeReader:
    """Reads one file's times. `sample` holds its first cells, which may settle the date order."""

    def __init__(self, log_format: LogFormat, sample: Sequence[str] = ()) -> None:
        self._zone = log_format.zone
        self._style = log_format.date_format or _style_of(sample)
        self._pattern = self._style if self._style and "%" in self._style else None

    def read_ms(self, text: str) -> int:
        """Return the time in a cell, in epoch milliseconds."""
        try:
            ts_ms = self._read_ms(text)
        except (ValueError, OverflowError) as error:
            wanted = f"in the form {self._pattern}" if self._pattern else "that can be read"
            raise BadRow(f"ts: {quoted(text)} is not a time {wanted}; see --date-format") from error
        if ts_ms < 0:
            raise BadRow(f"ts: {quoted(text)} is before 1970")
        return ts_ms

    def _read_ms(self, text: str) -> int:
        if self._pattern:
            moment = read_by_pattern(text, self._pattern)
        elif (number := _number(text)) is None:
            moment = datetime.fromisoformat(_as_iso(text, self._style))
        elif self._style == "spreadsheet":
            moment = _SPREADSHEET_EPOCH + timedelta(milliseconds=round(number * 86_400_000))
        elif (
            self._style is None
            and number >= _PAST_ANY_EPOCH
            and (pattern := compact_date_pattern(text))
        ):
            raise BadRow(f"ts: {quoted(text)} looks like a date; give --date-format {pattern}")
        else:
            return round(number * 1000 if number < SECONDS_BELOW else number)
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._zone)
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise BadRow(
                    f"ts: {quoted(text)} occurs twice or never in {self._zone}, "
                    "as the clocks change then; write it with its offset"
                )
        return (moment - _EPOCH) // timedelta(milliseconds=1)


def _number(text: str) -> int | Decimal | None:
    if text.isdecimal() and len(text) <= 30:
        return int(text)
    if grouped := _GROUPED.fullmatch(text):
        return int(text.replace(grouped[1], ""))
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text.replace(",", "."))
    if int(number.as_tuple().exponent) > 0:
        raise BadRow(f"ts: {quoted(text)} was rounded and has lost digits; export it in full")
    return number


def _as_iso(text: str, style: str | None) -> str:
    lower = text.lower()
    date = _DATE.match(lower)
    clock = _CLOCK.fullmatch(lower, date.end()) if date else None
    if not date or not clock:
        return text
    year, month, day = _year_month_day(date, style)
    hour = int(clock["hour"] or 0)
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    zone = clock["offset"] or ("Z" if clock["utc"] else "")
    return f"{year}-{month:02}-{day:02}T{hour:02}{clock['rest'] or ':00'}{zone}"


def _year_month_day(date: re.Match[str], style: str | None) -> tuple[str, int, int]:
    first, separator, second, third = date.groups()
    if first.isalpha():
        return third, _month(first), int(second)
    if len(first) == 4:
        return first, _month(second), int(third)
    if style == "month-first" and second.isdigit():
        return third, int(first), int(second)
    if style == "day-first" or second.isalpha() or separator == ".":
        return third, _month(second), int(first)
    raise ValueError("the order of day and month is not known")


def _month(text: str) -> int:
    if text.isdigit():
        return int(text)
    return [name.startswith(text) for name in _MONTHS].index(True) + 1


def _style_of(sample: Sequence[str]) -> str | None:
    """Settle the order of day and month, and stop at dates that would pass for epoch seconds."""
    cells = [cell for cell in sample if looks_like_time(cell)]
    if not cells:
        return None
    wholes = [re.split("[.,]", cell)[0] for cell in cells if _NUMBER.fullmatch(cell)]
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
