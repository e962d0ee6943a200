"""A source's values as an event's: ids, times, numbers and candidates.

A converter takes what an expression gave, which is neither null nor empty text. It raises
`BadValue` rather than guess, and its words say what would cure the fault.
"""

import re
from base64 import b64decode
from collections.abc import Callable
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from streams.fields import field_type
from streams.messages.inputs import MAX_AMOUNT, MAX_CANDIDATES, SECONDS_BELOW, Refusal
from streams.serde.times import LAST_PLAIN_MS, BadTime, Times
from streams.source_settings import FieldRule

Converter = Callable[[Any], Any]

_EXACT_IN_A_FLOAT = 2**53
_MOST_DECIMAL_BYTES, _MOST_SCALE = 128, 1_000
_NUMBER = re.compile(r"[+-]?([0-9]{1,40}\.?[0-9]{0,40}|\.[0-9]{1,40})([eE][+-]?[0-9]{1,2})?")
_TIME_CURES = {
    "": "; map a field that holds the time",
    "format": "; set format to its strptime pattern, such as %d/%m/%Y %H:%M:%S",
}
_SWAPPED_MARKS = str.maketrans(",.", ".,")


class BadValue(Exception):
    """What is wrong with a value, and the cure."""


class Locale(NamedTuple):
    """How a file writes what its mapping leaves open."""

    zone: tzinfo | None = None
    decimal_comma: bool = False
    read_id: Callable[[str], str | None] | None = None
    """Undoes what spreadsheets do to an id, or raises `BadValue`."""


def converter(
    field: str, rule: FieldRule | None, locale: Locale, *, signed: bool = False
) -> Converter:
    """`rule` is None for a field that is read under its own name."""
    kind = field_type(field)
    if kind == "id":
        return partial(_as_cell_id, locale.read_id) if locale.read_id else _as_id
    if kind == "time":
        return _time_converter(rule, locale)
    if kind == "candidates":
        return _as_candidates
    scale = Decimal(repr(rule.scale)) if rule and rule.scale else None
    return partial(_as_number, scale, locale.decimal_comma, -MAX_AMOUNT if signed else 0)


def as_it_is(field: str, rule: FieldRule | None, locale: Locale) -> type | None:
    """The type of the field's usual values, which need no converter if they are in range."""
    if field_type(field) == "id":
        return None if locale.read_id else str
    scaled = rule is not None and rule.scale is not None
    return float if field_type(field) in ("money", "number") and not scaled else None


def unscaled_number(data: bytes, scale: int) -> int | float | bytes:
    """A decimal as Avro and Confluent's Protobuf store it. A whole one keeps every digit.

    One that no amount or id could be stays as it is, and matters only where it is read.
    """
    if len(data) > _MOST_DECIMAL_BYTES or type(scale) is not int or abs(scale) > _MOST_SCALE:
        return data
    unscaled = int.from_bytes(data, signed=True)
    return float(Decimal(unscaled).scaleb(-scale)) if scale else unscaled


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


def _as_number(scale: Decimal | None, decimal_comma: bool, least: float, value: Any) -> float:
    """Scaled in decimal, so that 19990000 micros are the same float as 19.99."""
    if type(value) is dict and value.keys() == {"scale", "value"}:  # Debezium's, as JSON
        value = unscaled_number(b64decode(value["value"], validate=True), value["scale"])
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
    if not least <= value <= MAX_AMOUNT:
        span = "within ±10^18" if least else "from 0 to 10^18"
        raise BadValue(f"{value} is not {span}; leave such records out with where")
    return float(value)


def _as_candidates(value: Any) -> list[dict[str, Any]]:
    if type(value) is not list or not all(type(ad) is dict for ad in value):
        example = "ads[].{category_id: category, bid: cpc}"
        raise BadValue(f"{_shown(value)} is not a list of objects; build one, as {example} does")
    if len(value) > MAX_CANDIDATES:
        raise Refusal("too_large", f"candidates holds {len(value)} ads; the limit is 1,000")
    return value


def _time_converter(rule: FieldRule | None, locale: Locale) -> Converter:
    """It gives epoch milliseconds."""
    zone = ZoneInfo(rule.timezone) if rule and rule.timezone else locale.zone
    style = (rule.unit or rule.format) if rule else None
    times = Times(zone or (UTC if rule and rule.format else None), style)
    takes_ms = style in (None, "ms")

    def convert(value: Any) -> int:
        if takes_ms and type(value) is int and SECONDS_BELOW <= value < LAST_PLAIN_MS:
            return value
        if type(value) not in (int, float, str, datetime):
            raise _one_value(value, "a time")
        try:
            return times.read_ms(value)
        except BadTime as bad:
            shown = value if isinstance(value, datetime) else _shown(value)
            cure = f'; set {bad.cure} = "{bad.hint}"' if bad.hint else _TIME_CURES[bad.cure]
            raise BadValue(f"{shown} {bad.fault}{cure}") from None

    return convert
