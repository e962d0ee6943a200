"""A source's values as an event's: ids, times, numbers and candidates.

A converter takes what an expression gave, which is neither null nor empty text. It raises
`BadValue` rather than guess, and its words say what would cure the fault.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from streams.messages.inputs import MAX_AMOUNT, SECONDS_BELOW
from streams.source_settings import AD_FIELDS, FIELD_TYPES, FieldRule

Converter = Callable[[Any], Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_UNITS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LAST_PLAIN_MS = 20 * SECONDS_BELOW
"""In 2033. Larger numbers begin as dates do."""
_EXACT_IN_A_FLOAT = 2**53
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][+-]?[0-9]{1,2})?")
_COMPACT = re.compile(r"20[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])([0-9]*)(\.[0-9]+)?")
_SWAPPED_MARKS = str.maketrans(",.", ".,")


class BadValue(Exception):
    """What is wrong with a value, and the cure."""


class Locale(NamedTuple):
    """How a file writes what its mapping leaves open."""

    zone: tzinfo | None = None
    decimal_comma: bool = False
    read_id: Callable[[str], str | None] | None = None
    """Undoes what spreadsheets do to an id, or raises `BadValue`."""


def converter(field: str, rule: FieldRule | None, locale: Locale) -> Converter:
    """`rule` is None for a field that is read under its own name."""
    kind = FIELD_TYPES[field]
    if kind == "id":
        return partial(_as_cell_id, locale.read_id) if locale.read_id else _as_id
    if kind == "time":
        return _TimeConverter(rule, locale.zone)
    if kind == "candidates":
        return partial(_as_candidates, {name: converter(name, None, locale) for name in AD_FIELDS})
    scale = Decimal(repr(rule.scale)) if rule and rule.scale else None
    return partial(_as_number, scale, locale.decimal_comma)


def as_it_is(field: str, rule: FieldRule | None, locale: Locale) -> type | None:
    """The type of the field's usual values, which need no converter if they are in range."""
    if FIELD_TYPES[field] == "id":
        return None if locale.read_id else str
    scaled = rule is not None and rule.scale is not None
    return float if FIELD_TYPES[field] in ("money", "number") and not scaled else None


def as_event_ts(ts_ms: int) -> int | str:
    """The time for an event's `ts`, where a small number would be taken for seconds."""
    if ts_ms >= SECONDS_BELOW:
        return ts_ms
    return (_EPOCH + timedelta(milliseconds=ts_ms)).isoformat()


def unscaled_number(data: bytes, scale: int) -> int | float:
    """A decimal as Avro and Confluent's Protobuf store it. A whole one keeps every digit."""
    unscaled = int.from_bytes(data, signed=True)
    return float(Decimal(unscaled).scaleb(-scale)) if scale else unscaled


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


def _shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:60]}…"


def _one_value(value: object, wanted: str) -> BadValue:
    if isinstance(value, list):
        return BadValue(f"is a list, not {wanted}; take one element with [0], or use explode")
    if isinstance(value, dict):
        keys = _shown(list(value))
        return BadValue(f"is an object, not {wanted}; name one of its keys, {keys}")
    return BadValue(f"{_shown(value)} is not {wanted}; map a field that is")


def _as_id(value: Any) -> str | int:
    if type(value) is bytes:
        value = value.decode(errors="surrogateescape")
    if type(value) is str:
        if not value.isascii() and re.search("[\ud800-\udfff]", value):
            raise BadValue(f"{_shown(value)} is not valid UTF-8; mend it where it is written")
        return value
    if type(value) is int:
        return value
    if type(value) is not float or not value.is_integer():
        raise _one_value(value, "text or a whole number")
    if abs(value) >= _EXACT_IN_A_FLOAT:
        raise BadValue(f"{value!r} was rounded and has lost digits; write ids as text")
    return int(value)


def _as_cell_id(read_id: Callable[[str], str | None], value: Any) -> str | int | None:
    checked = _as_id(value)
    return read_id(checked) if isinstance(checked, str) else checked


def _as_number(scale: Decimal | None, decimal_comma: bool, value: Any) -> float:
    """Scaled in decimal, so that 19990000 micros are the same float as 19.99."""
    if type(value) is str:
        text = value.strip().translate(_SWAPPED_MARKS) if decimal_comma else value.strip()
        if not _NUMBER.fullmatch(text):
            example = "1234,5" if decimal_comma else "1234.5"
            raise BadValue(f"{_shown(value)} is not a number; write it as {example}, with no unit")
        value = float(text) if scale is None else Decimal(text) * scale
    elif type(value) is not float and type(value) is not int:
        raise _one_value(value, "a number")
    elif scale is not None and value == value:  # NaN has no order as a Decimal
        value = Decimal(repr(value)) * scale
    if not 0 <= value <= MAX_AMOUNT:
        raise BadValue(f"{value} is not from 0 to 10^18; leave such records out with where")
    return float(value)


def _as_candidates(converters: dict[str, Converter], value: Any) -> list[dict[str, Any]]:
    if type(value) is not list or not all(type(ad) is dict for ad in value):
        example = "ads[].{category_id: category, bid: cpc}"
        raise BadValue(f"{_shown(value)} is not a list of objects; build one, as {example} does")
    ads: list[dict[str, Any]] = [{} for _ in value]
    for number, given in enumerate(value):
        for name, convert in converters.items():
            if given.get(name) not in (None, ""):
                try:
                    ads[number][name] = convert(given[name])
                except BadValue as fault:
                    raise BadValue(f"[{number}].{name}: {fault}") from None
    return ads


class _TimeConverter:
    """Gives epoch milliseconds."""

    def __init__(self, rule: FieldRule | None, zone: tzinfo | None) -> None:
        self._per_second = _UNITS_IN_A_SECOND[rule.unit] if rule and rule.unit else None
        self._pattern = rule.format if rule else None
        self._zone = ZoneInfo(rule.timezone) if rule and rule.timezone else zone
        if self._zone is None and self._pattern:
            self._zone = UTC
        self._takes_ms = self._per_second in (None, 1000) and not self._pattern

    def __call__(self, value: Any) -> int:
        if self._takes_ms and type(value) is int and SECONDS_BELOW <= value < _LAST_PLAIN_MS:
            return value
        try:
            ts_ms = self._milliseconds(value)
        except (ValueError, ArithmeticError):
            wanted = f"in the format {self._pattern}" if self._pattern else "in ISO 8601"
            cure = "set format to its strptime pattern, such as %d/%m/%Y %H:%M:%S"
            raise BadValue(f"{_shown(value)} is not a time {wanted}; {cure}") from None
        if ts_ms < 0:
            raise BadValue(f"{_shown(value)} is before 1970; map a field that holds the time")
        return ts_ms

    def _milliseconds(self, value: Any) -> int:
        if isinstance(value, datetime):
            return self._of_moment(value)
        if type(value) not in (int, float, str):
            raise _one_value(value, "a time")
        if self._pattern:
            return self._of_moment(read_by_pattern(str(value).strip(), self._pattern))
        if type(value) is not str:
            return self._of_number(value if type(value) is int else Decimal(repr(value)))
        text = value.strip()
        if _NUMBER.fullmatch(text):
            return self._of_number(int(text) if text.isdecimal() else Decimal(text))
        return self._of_moment(datetime.fromisoformat(text.replace(" UTC", "Z")))

    def _of_number(self, number: int | Decimal) -> int:
        if self._per_second is not None:
            return int(number * 1000 // self._per_second)
        if SECONDS_BELOW <= number < _LAST_PLAIN_MS:
            return round(number)
        if pattern := compact_date_pattern(str(number)):
            raise BadValue(f'{number} may be a date; set format = "{pattern}", or else unit')
        if number >= 1000 * SECONDS_BELOW:
            unit = "us" if number < 10**6 * SECONDS_BELOW else "ns"
            raise BadValue(f'{number} is too large for milliseconds; set unit = "{unit}"')
        return round(number * 1000 if number < SECONDS_BELOW else number)

    def _of_moment(self, moment: datetime) -> int:
        if moment.tzinfo is None:
            if self._zone is None:
                raise BadValue(f'{moment} has no time zone; set timezone, such as timezone = "UTC"')
            moment = moment.replace(tzinfo=self._zone)
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise BadValue(
                    f"{moment:%F %T} occurs twice or never in {self._zone}, as the clocks change "
                    "then; write it with its offset"
                )
        return (moment - _EPOCH) // _MILLISECOND
