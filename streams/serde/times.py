"""The one reader of times, for flat events, mappings and the cells of tables alike.

It never guesses: a time that can be read in two ways is refused. Each caller words the cure, since
that is a key of a mapping for one and a flag for another.
"""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Literal, NamedTuple

from streams.messages.inputs import SECONDS_BELOW

LAST_PLAIN_MS = 20 * SECONDS_BELOW
"""In 2033. Larger numbers begin as dates do."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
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
_COMPACT = re.compile(r"20[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([0-9]*)(\.[0-9]+)?")


class BadTime(Exception):
    """`fault` goes on from the value. `cure` names what would mend it, with `hint` as its value."""

    def __init__(
        self, fault: str, cure: Literal["", "format", "unit", "timezone"] = "", hint: str = ""
    ) -> None:
        super().__init__(fault)
        self.fault, self.cure, self.hint = fault, cure, hint


class Times(NamedTuple):
    """How one source writes its times."""

    zone: tzinfo | None = None
    style: str | None = None
    """A unit, a `strptime` pattern, day-first, month-first, epoch or spreadsheet."""

    def read_ms(self, value: str | float | datetime) -> int:
        try:
            ts_ms = self._milliseconds(value)
        except (ValueError, ArithmeticError):
            known = self.style is not None and "%" in self.style
            wanted = f"in the format {self.style}" if known else "that can be read, as ISO 8601 can"
            raise BadTime(f"is not a time {wanted}", "format") from None
        if ts_ms < 0:
            raise BadTime("is before 1970")
        return ts_ms

    def _milliseconds(self, value: str | float | datetime) -> int:
        if isinstance(value, datetime):
            return self._of_moment(value)
        if self.style and "%" in self.style:
            return self._of_moment(read_by_pattern(str(value).strip(), self.style))
        if not isinstance(value, str):
            return self._of_number(value if isinstance(value, int) else Decimal(repr(value)))
        if (number := _number(text := value.strip())) is not None:
            return self._of_number(number)
        return self._of_moment(datetime.fromisoformat(_as_iso(text, self.style)))

    def _of_number(self, number: int | Decimal) -> int:
        if self.style in _UNITS_IN_A_SECOND:
            return int(number * 1000 // _UNITS_IN_A_SECOND[self.style])
        if self.style == "spreadsheet":
            days = timedelta(milliseconds=round(number * 86_400_000))
            return self._of_moment(_SPREADSHEET_EPOCH + days)
        if self.style != "epoch" and not SECONDS_BELOW <= number < LAST_PLAIN_MS:
            if pattern := compact_date_pattern(str(number)):
                raise BadTime("may be a date", "format", pattern)
            if number >= 1000 * SECONDS_BELOW:
                unit = "us" if number < 10**6 * SECONDS_BELOW else "ns"
                raise BadTime("is too large for milliseconds", "unit", unit)
        return round(number * 1000 if number < SECONDS_BELOW else number)

    def _of_moment(self, moment: datetime) -> int:
        if moment.tzinfo is None:
            if self.zone is None:
                raise BadTime("has no time zone", "timezone", "UTC")
            moment = moment.replace(tzinfo=self.zone)
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise BadTime(
                    f"occurs twice or never in {self.zone}, as the clocks change then; "
                    "write it with its offset"
                )
        return (moment - _EPOCH) // timedelta(milliseconds=1)


def as_event_ts(ts_ms: int) -> int | str:
    """The time for an event's `ts`, where a small number would be taken for seconds."""
    if ts_ms >= SECONDS_BELOW:
        return ts_ms
    return (_EPOCH + timedelta(milliseconds=ts_ms)).isoformat()


def looks_like_time(text: str) -> bool:
    """Tell a cell of data from a header's or a title's."""
    return bool(_NUMBER.fullmatch(text) or _DATE.match(text.lower()))


def compact_date_pattern(text: str) -> str | None:
    """The `strptime` pattern that reads a run of digits such as 20130606000104008, if one does."""
    found = _COMPACT.fullmatch(text)
    if found is None:
        return None
    clock, fraction = found[3], found[4]
    pattern = "%Y%m%d" + "%H%M%S%f"[: len(clock) + len(clock) % 2] + ".%f" * bool(fraction)
    try:
        read_by_pattern(text, pattern)
    except (ValueError, re.error):
        return None
    return pattern


def read_by_pattern(text: str, pattern: str) -> datetime:
    """As `strptime`, whose %f stops at microseconds; a last %f here takes nanoseconds too."""
    try:
        return datetime.strptime(text, pattern)  # noqa: DTZ007
    except ValueError as error:
        left_over = re.fullmatch(r"unconverted data remains: ([0-9]{1,3})", str(error))
        if left_over is None or not pattern.endswith("%f"):
            raise
        return datetime.strptime(text.removesuffix(left_over[1]), pattern)  # noqa: DTZ007


def _number(text: str) -> int | Decimal | None:
    if text.isdecimal() and len(text) <= 30:
        return int(text)
    if grouped := _GROUPED.fullmatch(text):
        return int(text.replace(grouped[1], ""))
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text.replace(",", "."))
    if int(number.as_tuple().exponent) > 0:
        raise BadTime("was rounded and has lost digits; export it in full")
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
