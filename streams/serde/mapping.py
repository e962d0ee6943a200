"""One source's mapping: a record, as plain values, becomes events in the flat form."""

from contextlib import suppress
from typing import Any

from msgspec import json

from streams.fields import AD_FIELDS, KIND_FIELDS, MONEY_KINDS, ORDER_TOTAL, REQUIRED_FIELDS
from streams.messages.inputs import MAX_ELEMENTS, MAX_TEXT_BYTES, Part, Refusal
from streams.serde.events import screen
from streams.serde.expressions import (
    EVALUATION_ERRORS,
    compile_expression,
    fields_read,
    is_true,
    names_entered,
    names_read,
)
from streams.serde.field_reader import FieldReader, failed
from streams.serde.flawed_json import with_json_read
from streams.serde.order_lines import name_lines, scale_to_total
from streams.serde.times import as_event_ts
from streams.serde.values import Locale
from streams.source_settings import FieldRule, Source

_MOST_REFUSED_ELEMENTS = 20
"""Each dead letter holds the whole record, so more than these share one."""
_MOST_BYTES = 2 * 1024 * 1024
"""Of one record's events, which travel together in one record of the events topic."""
_PEOPLE = ("user_id", "customer_id")
_encode = json.Encoder().encode


class SourceMapping:
    def __init__(
        self, source: Source, rank: int, locale: Locale, placeholders: frozenset[str]
    ) -> None:
        """`rank` counts from 1 among the sources that give this kind from the same records."""
        self.source = source
        self._kind = kind = source.kind
        self._rank = f"#{rank}" if rank > 1 else ""
        self.name = kind + self._rank
        if kind == "request" and "candidates" not in source.fields and _maps_ads(source):
            ads = {"candidates": FieldRule.model_validate(source.explode or "candidates")}
            source = source.model_copy(update={"explode": None, "fields": source.fields | ads})
        self._where = compile_expression(source.where) if source.where else None
        self._explode = compile_expression(source.explode) if source.explode else None
        self._where_reads_item = bool(
            source.explode and source.where and "item" in names_read(source.where)
        )
        names = KIND_FIELDS[kind]
        self._has_lines = "line_id" in names
        self._required = [
            name
            for name in names
            if name in REQUIRED_FIELDS and (name != "user_id" or kind not in MONEY_KINDS)
        ]
        # Beside a mapped unit_price, the record's own `price` is likely the whole order's.
        unread = {"price"} - source.fields.keys() if "unit_price" in source.fields else set()
        how = locale, placeholders
        self._fields = FieldReader(source, [name for name in names if name not in unread], *how)
        self._people = FieldReader(source, _PEOPLE, *how)
        self._total = FieldReader(source, [ORDER_TOTAL] * self._has_lines, *how)
        self._ad_fields = FieldReader(source, AD_FIELDS, *how, within="item")

    def names_read(self) -> set[str]:
        """The record's keys that the expressions name, and those that it must have besides."""
        names = {name for text in self._expressions() for name in names_read(text)}
        names |= {*self._required, "user_id"} - self.source.fields.keys()
        return names - {"item"} if self.source.explode or _maps_ads(self.source) else names

    def fields_read(self) -> set[str]:
        """The keys that it may read at any depth, by a rule or under a field's own name."""
        own = {*KIND_FIELDS[self._kind], ORDER_TOTAL, *(AD_FIELDS * (self._kind == "request"))}
        named = {name for text in self._expressions() for name in fields_read(text)}
        return named | (own - self.source.fields.keys())

    def names_entered(self) -> set[str]:
        """The record's keys that should hold a list or an object."""
        source = self.source
        names = {name for text in self._expressions() for name in names_entered(text)}
        if self._kind == "request":
            rule = source.fields.get("candidates")
            names |= names_read(rule.expression if rule else source.explode or "candidates")
        return names - {"item"} if source.explode else names

    def _expressions(self) -> list[str]:
        source = self.source
        rules = [rule.expression for rule in source.fields.values()]
        return [text for text in (source.where, source.explode, *rules) if text]

    def apply(self, record: dict[str, Any], position: str, now_ms: int) -> list[Part]:
        """Nothing, if the source does not take the record."""
        try:
            if not self._where_reads_item and not self._takes(record):
                return []
            if self._explode is None:
                return [self._part(self._values(record), position, None, now_ms)]
            parts = self._exploded(record, position, now_ms)
        except Refusal as refusal:
            parts = [Part(self._kind, self.name, refusal=refusal)]
        for part in parts:
            if part.refusal is not None:
                part.people = self._people_in(record)
        return parts

    def _people_in(self, record: dict[str, Any]) -> tuple[str, ...]:
        with suppress(Refusal):
            found = self._people.read(record)
            return tuple(str(found[name])[:MAX_TEXT_BYTES] for name in _PEOPLE if name in found)
        return ()

    def _takes(self, record: dict[str, Any]) -> bool:
        try:
            return self._where is None or is_true(self._where(record))
        except EVALUATION_ERRORS as error:
            raise failed("where", error) from None

    def _elements(self, record: dict[str, Any]) -> Any:
        try:
            elements = with_json_read(self._explode(record)) if self._explode else None
        except EVALUATION_ERRORS as error:
            raise failed("explode", error) from None
        if type(elements) is list and len(elements) > MAX_ELEMENTS:
            detail = f"explode: the list has {len(elements):,} elements; the limit is 1,000"
            raise Refusal("too_large", detail)
        return elements

    def _exploded(self, record: dict[str, Any], position: str, now_ms: int) -> list[Part]:
        elements, scope = self._elements(record), record | {"item": None}
        if type(elements) is not list or not elements:
            return self._without_elements(scope, elements, position, now_ms)
        read: dict[int, dict[str, Any]] = {}
        refusals: dict[int, Refusal] = {}
        for index, scope["item"] in enumerate(elements):
            try:
                if not self._where_reads_item or self._takes(scope):
                    read[index] = self._values(scope)
            except Refusal as refusal:
                refusals[index] = refusal
        if self._has_lines and read:
            name_lines(read)
            if (total := self._total.read(scope).get(ORDER_TOTAL)) is not None:
                if refusals:  # the other lines' parts would change once this one is mended
                    raise next(iter(refusals.values()))
                scale_to_total(list(read.values()), total)
        events = []
        for index, values in read.items():
            try:
                events.append(self._part(values, position, index, now_ms))
            except Refusal as refusal:
                refusals[index] = refusal
        if sum([len(part.event) for part in events]) > _MOST_BYTES:
            raise Refusal("too_large", "explode: the record's events are over 2 MiB together")
        return events + self._refused(refusals)

    def _without_elements(
        self, scope: dict[str, Any], elements: Any, position: str, now_ms: int
    ) -> list[Part]:
        """An order with no lines still has its money. So has a refund of a whole order."""
        if self._where_reads_item and not self._takes(scope | {"item": elements or None}):
            return []
        if self._has_lines and elements in (None, []):
            total = self._total.read(scope).get(ORDER_TOTAL)
            if total is not None or self._kind == "refund":
                return [self._part(self._values(scope) | {"price": total}, position, None, now_ms)]
        elif elements == []:
            return []
        lack = "no lines, and there is no order_total" if elements == [] else "no list"
        cure = "correct explode, or leave such records out with where"
        raise Refusal("malformed", f"explode: {self.source.explode} gives {lack}; {cure}")

    def _refused(self, refusals: dict[int, Refusal]) -> list[Part]:
        if len(refusals) > _MOST_REFUSED_ELEMENTS:
            first = refusals[min(refusals)]
            detail = f"{first.detail} (the first of {len(refusals)} refused elements)"
            return [Part(self._kind, self.name, refusal=Refusal(first.reason, detail))]
        return [
            Part(self._kind, f"{self.name}[{n}]", refusal=refusals[n]) for n in sorted(refusals)
        ]

    def _values(self, scope: dict[str, Any]) -> dict[str, Any]:
        values = self._fields.read(scope)
        for name in self._required:
            if values.get(name) is None:
                raise self._missing(name)
        if self._kind == "request":
            values["candidates"] = ads = self._candidates(scope.copy(), values["candidates"])
            if causes := [cause for ad in ads for cause in ad.pop("unreadable", ())]:
                values.setdefault("unreadable", causes[:1])
        return values

    def _candidates(self, scope: dict[str, Any], given: list[Any]) -> list[dict[str, Any]]:
        ads = []
        for number, scope["item"] in enumerate(given):
            try:
                ads.append(self._ad_fields.read(scope))
            except Refusal as refusal:
                raise Refusal("malformed", f"candidates: [{number}].{refusal.detail}") from None
        return ads

    def _part(self, event: dict[str, Any], position: str, index: int | None, now_ms: int) -> Part:
        ts_ms, element = event["ts"], "" if index is None else f"[{index}]"
        event["ts"] = as_event_ts(ts_ms)
        if event.get("id") is None:
            event["id"] = f"{position}-{ts_ms}{self._rank}{'' if self._has_lines else element}"
        raw = _encode(event)
        try:
            return Part(self._kind, self.name + element, raw, *screen(self._kind, raw, now_ms))
        except Refusal as refusal:
            cure = "; check the unit and timezone of fields.ts" * (refusal.reason == "future")
            detail = "; ".join([refusal.detail + cure, *event.get("unreadable", ())])
            raise Refusal(refusal.reason, detail, refusal.user_id) from None

    def _missing(self, name: str) -> Refusal:
        if rule := self.source.fields.get(name):
            cure = f"correct fields.{name}, or leave such records out with where"
            return Refusal("malformed", f"{name} is missing: {rule.expression} is empty; {cure}")
        return Refusal("malformed", f"{name} is missing; say where it is with fields.{name}")


def _maps_ads(source: Source) -> bool:
    """Does a source of requests have rules for its candidates' fields?"""
    return source.kind == "request" and not source.fields.keys().isdisjoint(AD_FIELDS)
