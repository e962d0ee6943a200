"""Reads some fields of an event from a record, each by its rule in the mapping."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from streams.fields import DISPENSABLE, ORDER_TOTAL
from streams.messages.inputs import MAX_AMOUNT, Refusal
from streams.serde.expressions import (
    EVALUATION_ERRORS,
    Lookup,
    compile_expression,
    compile_skipping,
)
from streams.serde.values import BadValue, Converter, Locale, as_it_is, converter
from streams.source_settings import Source

_PRICE_FACTORS = ("unit_price", "quantity")
_SIGNED = ("price", *_PRICE_FACTORS, ORDER_TOTAL)
_PEOPLE = ("user_id", "customer_id")


class _Field(NamedTuple):
    name: str
    lookup: Lookup | None
    """None for a field that is read under its own name."""
    convert: Converter
    usual: Any
    """What `as_it_is` says."""


class FieldReader:
    def __init__(
        self,
        source: Source,
        names: Iterable[str],
        locale: Locale,
        placeholders: frozenset[str],
        within: str = "",
    ) -> None:
        """A field with no rule is read under its own name, or else under that in `within`."""
        self._dispensable = DISPENSABLE[source.kind]
        self._fields = []
        for name in names:
            rule = source.fields.get(name)
            expression = rule.expression if rule else f"{within}.{name}" if within else None
            absent = {str(value).lower() for value in rule.absent} if rule else set()
            if name == "user_id" or (name in _PEOPLE and rule):
                absent |= placeholders
            if absent:
                lookup: Lookup | None = compile_skipping(expression or name, _is_among(absent))
            else:
                lookup = compile_expression(expression) if expression else None
            signed = source.kind in ("purchase", "refund") and name in _SIGNED
            convert = converter(name, rule, locale, signed=signed)
            self._fields.append(_Field(name, lookup, convert, as_it_is(name, rule, locale)))

    def read(self, scope: dict[str, Any]) -> dict[str, Any]:
        """What it can do without and cannot read is listed, with the cause, as `unreadable`."""
        values: dict[str, Any] = {}
        for name, lookup, convert, usual in self._fields:
            try:
                value: Any = scope.get(name) if lookup is None else lookup(scope)
                if value is None or value == "":
                    continue
                ready = type(value) is usual and (
                    value.isascii() if usual is str else 0 <= value <= MAX_AMOUNT
                )
                values[name] = value if ready else convert(value)
            except BadValue as fault:
                self._do_without(name, Refusal("malformed", f"{name}: {fault}"), values)
            except EVALUATION_ERRORS as error:
                self._do_without(name, failed(name, error), values)
        return values

    def _do_without(self, name: str, refusal: Refusal, values: dict[str, Any]) -> None:
        if name in self._dispensable:
            values.setdefault("unreadable", []).append(refusal.detail)
        elif name not in _PRICE_FACTORS or "price" not in values:  # else it is not used
            raise refusal from None


def _is_among(absent: set[str]) -> Callable[[Any], bool]:
    return lambda value: type(value) in (str, int, float) and str(value).lower() in absent


def failed(key: str, error: Exception) -> Refusal:
    cause = str(error)[:200].encode(errors="replace").decode()
    cure = "give it a value of that type, as not_null() and to_number() do"
    return Refusal("malformed", f"{key}: the expression failed ({cause}); {cure}")
