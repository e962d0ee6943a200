"""One source's mapping: a record, as plain values, becomes events in the flat form."""

from typing import Any, NamedTuple

from msgspec import json

from streams.fields import KIND_FIELDS, REQUIRED_FIELDS
from streams.messages.inputs import MAX_AMOUNT, MAX_ELEMENTS, Part, Refusal
from streams.serde.events import screen
from streams.serde.expressions import (
    EVALUATION_ERRORS,
    Lookup,
    compile_expression,
    is_true,
    names_read,
)
from streams.serde.times import as_event_ts
from streams.serde.values import BadValue, Converter, Locale, as_it_is, converter
from streams.source_settings import Source

_MOST_REFUSED_ELEMENTS = 20
"""Each dead letter holds the whole record, so more than these share one."""
_MOST_BYTES = 2 * 1024 * 1024
"""Of one record's events, which travel together in one record of the events topic."""
_PRICE_FACTORS = ("unit_price", "quantity")
_encode = json.Encoder().encode


class _Field(NamedTuple):
    name: str
    lookup: Lookup | None
    """None for a field that is read under its own name."""
    convert: Converter
    usual: Any
    """What `as_it_is` says."""


class SourceMapping:
    def __init__(self, source: Source, rank: int, locale: Locale) -> None:
        """`rank` counts from 1 among the sources that give this kind from the same records."""
        self.source = source
        self._kind = source.kind
        self._rank = f"#{rank}" if rank > 1 else ""
        self.name = source.kind + self._rank
        self._where = compile_expression(source.where) if source.where else None
        self._explode = compile_expression(source.explode) if source.explode else None
        self._where_reads_item = bool(
            source.explode and source.where and "item" in names_read(source.where)
        )
        names = KIND_FIELDS[source.kind]
        self._has_lines = "line_id" in names
        self._required = [name for name in names if name in REQUIRED_FIELDS]
        # Beside a mapped unit_price, the record's own `price` is likely the whole order's.
        unread = {"price"} - source.fields.keys() if "unit_price" in source.fields else set()
        self._fields = [self._field(name, locale) for name in names if name not in unread]

    def _field(self, name: str, locale: Locale) -> _Field:
        rule = self.source.fields.get(name)
        lookup = None if rule is None else compile_expression(rule.expression)
        return _Field(name, lookup, converter(name, rule, locale), as_it_is(name, rule, locale))

    def names_read(self) -> set[str]:
        """The record's keys that the expressions name, and those that it must have besides."""
        source = self.source
        expressions = [
            source.where,
            source.explode,
            *(r.expression for r in source.fields.values()),
        ]
        names = {name for text in expressions if text for name in names_read(text)}
        names |= set(self._required) - source.fields.keys()
        return names - {"item"} if source.explode else names

    def apply(self, record: dict[str, Any], position: str, now_ms: int) -> list[Part]:
        """Nothing, if the source does not take the record."""
        try:
            if not self._where_reads_item and not self._takes(record):
                return []
            if self._explode is None:
                return [self._part(record, position, None, now_ms)]
            return self._exploded(record, self._elements(self._explode, record), position, now_ms)
        except Refusal as refusal:
            return [Part(self._kind, self.name, refusal=refusal)]

    def _takes(self, record: dict[str, Any]) -> bool:
        try:
            return self._where is None or is_true(self._where(record))
        except EVALUATION_ERRORS as error:
            raise _failed("where", error) from None

    def _elements(self, explode: Lookup, record: dict[str, Any]) -> list[Any]:
        try:
            elements = explode(record)
        except EVALUATION_ERRORS as error:
            raise _failed("explode", error) from None
        if type(elements) is not list:
            if self._where_reads_item and not self._takes(record | {"item": elements}):
                return []
            cure = "correct explode, or leave such records out with where"
            raise Refusal("malformed", f"explode: {self.source.explode} gives no list; {cure}")
        if len(elements) > MAX_ELEMENTS:
            detail = f"explode: the list has {len(elements):,} elements; the limit is 1,000"
            raise Refusal("too_large", detail)
        return elements

    def _exploded(
        self, record: dict[str, Any], elements: list[Any], position: str, now_ms: int
    ) -> list[Part]:
        events, refused, scope = [], [], record.copy()
        for index, scope["item"] in enumerate(elements):
            try:
                if not self._where_reads_item or self._takes(scope):
                    events.append(self._part(scope, position, index, now_ms))
            except Refusal as refusal:
                refused.append(Part(self._kind, f"{self.name}[{index}]", refusal=refusal))
        if sum([len(part.event) for part in events]) > _MOST_BYTES:
            raise Refusal("too_large", "explode: the record's events are over 2 MiB together")
        if len(refused) > _MOST_REFUSED_ELEMENTS and (first := refused[0].refusal):
            detail = f"{first.detail} (the first of {len(refused)} refused elements)"
            refused = [Part(self._kind, self.name, refusal=Refusal(first.reason, detail))]
        return events + refused

    def _part(self, scope: dict[str, Any], position: str, index: int | None, now_ms: int) -> Part:
        event = self._values(scope)
        for name in self._required:
            if event.get(name) is None:
                raise self._missing(name)
        ts_ms, element = event["ts"], "" if index is None else f"[{index}]"
        event["ts"] = as_event_ts(ts_ms)
        if self._has_lines and index is not None and event.get("line_id") is None:
            event["line_id"] = index
        if event.get("id") is None:
            event["id"] = f"{position}-{ts_ms}{self._rank}{'' if self._has_lines else element}"
        raw = _encode(event)
        try:
            return Part(self._kind, self.name + element, raw, *screen(self._kind, raw, now_ms))
        except Refusal as refusal:
            cure = "; check the unit and timezone of fields.ts" * (refusal.reason == "future")
            raise Refusal(refusal.reason, refusal.detail + cure, refusal.user_id) from None

    def _values(self, scope: dict[str, Any]) -> dict[str, Any]:
        event: dict[str, Any] = {}
        for name, lookup, convert, usual in self._fields:
            try:
                value: Any = scope.get(name) if lookup is None else lookup(scope)
                if value is None or value == "":
                    continue
                ready = type(value) is usual and (
                    value.isascii() if usual is str else 0 <= value <= MAX_AMOUNT
                )
                event[name] = value if ready else convert(value)
            except BadValue as fault:
                if name not in _PRICE_FACTORS or "price" not in event:  # else it is not used
                    raise Refusal("malformed", f"{name}: {fault}") from None
            except EVALUATION_ERRORS as error:
                raise _failed(name, error) from None
        return event

    def _missing(self, name: str) -> Refusal:
        if rule := self.source.fields.get(name):
            cure = f"correct fields.{name}, or leave such records out with where"
            return Refusal("malformed", f"{name} is missing: {rule.expression} is empty; {cure}")
        return Refusal("malformed", f"{name} is missing; say where it is with fields.{name}")


def _failed(key: str, error: Exception) -> Refusal:
    cause = str(error)[:200].encode(errors="replace").decode()
    cure = "give it a value of that type, as not_null() and to_number() do"
    return Refusal("malformed", f"{key}: the expression failed ({cause}); {cure}")
