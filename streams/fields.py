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
    "scenario": Field("id", "request impression"),
    "candidates": Field("candidates", "request"),
    "request_id": Field("id", "impression"),
    "category_id": Field("id", _WITH_AN_ITEM),
    "impression_id": Field("id", "click purchase"),
    "item_id": Field("id", _WITH_AN_ITEM),
    "bid": Field("money", "ad impression"),
    "price": Field("money", "ad impression purchase refund"),
    "pctr": Field("number", "ad impression"),
    "pcvr": Field("number", "ad impression"),
    "delta": Field("number", "ad impression"),
    "action_id": Field("id", "ad impression"),
    "impression_cost": Field("money", "impression"),
    "cost": Field("money", "click"),
    "line_id": Field("id", "purchase refund"),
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
"""A mapping must give these, if its kind has them."""
