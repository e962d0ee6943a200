"""From a table's cells to events."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import msgspec

from streams.fields import AD_FIELDS, DISPENSABLE, ID_FIELDS, KIND_FIELDS, NUMBER_FIELDS
from streams.logs.errors import BadRow, quoted
from streams.logs.options import LogFormat, fold_kind
from streams.logs.rows import Draft, Row, positional_id
from streams.logs.tabular.cells import ABSENT, NumberReader, read_id
from streams.logs.tabular.times import TimeReader
from streams.serde.times import as_event_ts

_FIELDS_BY_KIND = {
    kind: [name for name in names if name not in ("ts", "candidates")]
    for kind, names in (KIND_FIELDS | {"request": KIND_FIELDS["request"] + AD_FIELDS}).items()
}
"""A request's row is one of its candidates."""
_MOST_EVENTS_IN_A_COUNT = 1000
_fold_kind = lru_cache(maxsize=64)(fold_kind)


class TableReader:
    """Reads the rows of one table. `sample` holds its first rows, which show how it writes."""

    def __init__(
        self,
        log_format: LogFormat,
        columns: Mapping[str, int],
        sample: Sequence[Row],
        requests: bool,
        semicolons: bool = False,
    ) -> None:
        def cells(*names: str) -> list[str]:
            indexes = [columns[name] for name in names if name in columns]
            return [row.cells[i].strip() for row in sample if not row.fault for i in indexes]

        self._format = log_format
        self._columns = columns
        self._requests = requests
        self._times = TimeReader(log_format, cells("ts"))
        self._numbers = NumberReader(log_format.decimal, cells(*NUMBER_FIELDS), semicolons)
        self._used = {
            kind: [(name, columns[name]) for name in names if name in columns]
            for kind, names in _FIELDS_BY_KIND.items()
        }

    def read(self, row: Row, position: int) -> list[Draft]:
        """Return the events that a row describes."""
        if self._format.paper:
            return self._read_paper(row, position)
        word = _fold_kind(self._cell(row, "type"))
        if not word:
            raise BadRow("type is missing")
        kind = self._format.kinds.get(word)
        if kind is None or self._format.skips(kind, self._requests):
            return [Draft(kind or word)]
        fields = self._fields(row, kind, position)
        if kind != "request":
            return [Draft(kind, fields)]
        if "candidates" in self._columns and self._cell(row, "candidates") not in ABSENT:
            return [Draft(kind, fields | {"candidates": _json(self._cell(row, "candidates"))})]
        return [_partial_request(fields)]

    def _read_paper(self, row: Row, position: int) -> list[Draft]:
        """A row is one candidate of a request, with counts of what then happened to it."""
        shown, clicks, purchases = (self._count(row, name) for name in ("pv", "clk", "buycnt"))
        if not (self._requests or shown or clicks or purchases):
            return [Draft("request")]
        ad = self._fields(row, "impression", position)
        if "request_id" not in ad:
            raise BadRow("session_id is missing")
        feedback = {name: ad.get(name) for name in ("ts", "user_id", "category_id")}
        feedback["impression_id"] = f"{ad['id']}-1" if shown else None
        counted = (
            ("impression", shown, ad),
            ("click", clicks, feedback | {"cost": ad.get("bid")}),
            ("purchase", purchases, feedback | {"price": ad.get("price")}),
        )
        drafts = [_partial_request(ad | {"id": ad["request_id"]})] if self._requests else []
        for kind, count, fields in counted:
            drafts += [Draft(kind, fields | {"id": f"{ad['id']}-{n + 1}"}) for n in range(count)]
        return drafts

    def _cell(self, row: Row, name: str) -> str:
        return row.cells[self._columns[name]].strip()

    def _fields(self, row: Row, kind: str, position: int) -> dict[str, object]:
        time = self._cell(row, "ts")
        if time in ABSENT:
            raise BadRow("ts is missing")
        ts_ms = self._times.read_ms(time)
        fields: dict[str, object] = {"id": positional_id(position, ts_ms), "ts": as_event_ts(ts_ms)}
        for name, index in self._used[kind]:
            text = row.cells[index].strip()
            try:
                value = read_id(name, text) if name in ID_FIELDS else self._numbers.read(name, text)
            except BadRow:
                if name in DISPENSABLE[kind]:
                    fields["unreadable"] = [name]
                elif name not in ("unit_price", "quantity") or "price" not in fields:
                    raise
                continue
            if value is not None:
                fields[name] = value
        return fields

    def _count(self, row: Row, name: str) -> int:
        text = self._cell(row, name)
        count = 0 if text == "0" else self._numbers.read(name, text)
        if count is None or count % 1 or not 0 <= count <= _MOST_EVENTS_IN_A_COUNT:
            limit = _MOST_EVENTS_IN_A_COUNT
            raise BadRow(f"{name}: {quoted(text)} is not a count from 0 to {limit}")
        return int(count)


def _partial_request(fields: Mapping[str, object]) -> Draft:
    request = {name: fields.get(name) for name in ("id", "ts", "user_id", "scenario")}
    request |= {name: fields[name] for name in ("currency", "customer_id") if name in fields}
    request["candidates"] = [{name: fields[name] for name in AD_FIELDS if name in fields}]
    return Draft("request", request, partial=True)


def _json(text: str) -> msgspec.Raw:
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise BadRow(f"candidates: {quoted(text)} is not JSON") from error
