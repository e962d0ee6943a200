"""Leaves out a flat event's optional fields that cannot be read, so that the event still counts."""

from typing import Any

from msgspec import MsgspecError, Raw, json

from streams.fields import AD_FIELDS, DISPENSABLE, FIELDS, KIND_FIELDS
from streams.messages.inputs import Amount, Id

_decode_object = json.Decoder(dict[str, Raw]).decode
_decode_objects = json.Decoder(list[dict[str, Raw]]).decode
_decode_id = json.Decoder(Id | None).decode
_decode_number = json.Decoder(Amount | None, strict=False).decode
"""A number in quotes can be read."""


def without_unreadable(kind: str, record: bytes) -> bytes:
    """The record lists what was left out as `unreadable`. Raises if it is no JSON object."""
    fields: dict[str, Any] = _decode_object(record)
    dropped = _sift(fields, DISPENSABLE[kind].intersection(KIND_FIELDS[kind]))
    if kind == "request" and bytes(fields.get("candidates", b"")).startswith(b"[{"):
        fields["candidates"] = _decode_objects(fields["candidates"])
        for ad in fields["candidates"]:
            dropped |= _sift(ad, DISPENSABLE[kind].intersection(AD_FIELDS))
    return json.encode(fields | {"unreadable": sorted(dropped)} if dropped else fields)


def _sift(fields: dict[str, Any], dispensable: set[str]) -> set[str]:
    """Returns the names that it has deleted."""
    dropped = set()
    for name in dispensable & fields.keys():
        try:
            fields[name] = (_decode_id if FIELDS[name].type == "id" else _decode_number)(
                fields[name]
            )
        except MsgspecError:
            dropped.add(name)
            del fields[name]
    return dropped
