"""The fields of the input events: the one table that mappings, log files and limits go by.

`streams.messages.inputs` has each kind as a type, which a test holds against this table.
"""

from typing import Literal, NamedTuple

FieldType = Literal["id", "time", "money", "number", "candidates"]


class Field(NamedTuple):
    type: FieldType
    kinds: str
    """The kinds that have it. `ad` stands for a request's candidates."""


_EVERY_KIND = "request impression click purchase refund"
_WITH_AN_ITEM = "ad impression click purchase refund"

FIELDS = {
    "id": Field("id", _EVERY_KIND),
    "ts": Field("time", _EVERY_KIND),
    "user_id": Field("id", _EVERY_KIND),
    "customer_id": Field("id", _EVERY_KIND),
    "currency": Field("id", _EVERY_KIND),
    "scenario": Field("id", "request impression"),
    "candidates": Field("candidates", "request"),
    "request_id": Field("id", "impression"),
    "category_id": Field("id", _WITH_AN_ITEM),
    "impression_id": Field("id", "click purchase"),
    "item_id": Field("id", _WITH_AN_ITEM),
    "advertiser_id": Field("id", _WITH_AN_ITEM),
    "bid": Field("money", "ad impression"),
    "price": Field("money", "ad impression purchase refund"),
    "pctr": Field("number", "ad impression"),
    "pcvr": Field("number", "ad impression"),
    "delta": Field("number", "ad impression"),
    "action_id": Field("id", "ad impression"),
    "impression_cost": Field("money", "impression"),
    "cost": Field("money", "click"),
    "line_id": Field("id", "purchase refund"),
    "order_id": Field("id", "refund"),
    "unit_price": Field("money", "purchase refund"),
    "quantity": Field("number", "purchase refund"),
}


def _fields_of(kind: str) -> tuple[str, ...]:
    return tuple(name for name, field in FIELDS.items() if kind in field.kinds.split())


KIND_FIELDS = {kind: _fields_of(kind) for kind in _EVERY_KIND.split()}
AD_FIELDS = _fields_of("ad")
ID_FIELDS = tuple(name for name, field in FIELDS.items() if field.type == "id")
NUMBER_FIELDS = tuple(name for name, field in FIELDS.items() if field.type in ("money", "number"))
REQUIRED_FIELDS = ("ts", "user_id", "candidates")
"""A mapping must give these, if its kind has them. Money counts even without a user."""
MONEY_KINDS = ("click", "purchase", "refund")
ORDER_TOTAL = "order_total"
"""Only a mapping has this field: it scales the lines that `explode` gives."""

_DESCRIPTIVE = {"customer_id", "scenario", "request_id", "impression_id", "advertiser_id"}
DISPENSABLE = {
    kind: _DESCRIPTIVE | {"category_id", "item_id"}
    if kind in MONEY_KINDS
    else _DESCRIPTIVE | set(AD_FIELDS) - {"category_id"}
    for kind in KIND_FIELDS
}
"""By kind, the fields that count as absent if they cannot be read.

The others say which sum an event is, or how much. Guessing at those would count money wrongly.
"""


def field_type(name: str) -> FieldType:
    return "money" if name == ORDER_TOTAL else FIELDS[name].type
