"""From records of the action topic to the lines that the write script applies.

Three quarters of an action is its plan, and few plans are distinct. So where a record is laid out
as workers write it, the plan is cut out and looked up, and only the rest is parsed.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from msgspec import Raw, Struct, json

from disa_client.kafka.reader import Message
from disa_client.lookup import (
    LATEST_MS,
    UNREADABLE,
    Bucket,
    Expiry,
    Time,
    decode_action,
    decode_key,
    read_plan,
)

_ROW = b"%b\n%d\n%b\n"
"""The Kafka key, when it expires, and the value. Compact JSON has no line breaks."""
_NOT_YET = Raw(b"")


class _Value(Struct, gc=False):
    """An action message, less what only tells how it was decided."""

    v: Literal[1]
    id: str
    user_id: str
    category_id: str
    ts: Time
    expires_at: Expiry
    ramp_bucket: Bucket = 0
    gap_edges_ms: Raw = _NOT_YET
    plan: Raw = _NOT_YET


class _PlanFields(Struct, forbid_unknown_fields=True):
    gap_edges_ms: tuple[int, ...]
    plan: Raw


_decode_value = json.Decoder(_Value).decode
_encode = json.Encoder().encode


def rows_of(messages: Iterable[Message]) -> tuple[list[bytes], int]:
    """Also counts the records that are no action. As in `ActionCache`, they end the key's last."""
    rows, invalid = [], 0
    for message in messages:
        try:
            rows.append(_usual_row(message.key, message.value or b""))
        except UNREADABLE:
            row, valid = _any_row(message.key, message.value)
            rows += [row] if row else []
            invalid += not valid
    return rows, invalid


def _usual_row(key: bytes | None, record: bytes) -> bytes:
    start, end = record.index(b',"gap_edges_ms":'), record.rindex(b',"belief":')
    value = _decode_value(record[:start] + record[end:])
    repeated = value.plan is not _NOT_YET or value.gap_edges_ms is not _NOT_YET
    if repeated or key != _encode((value.user_id, value.category_id)):
        raise ValueError("not as workers write it")
    if not 0 < value.expires_at <= LATEST_MS:
        raise ValueError("Redis would refuse this expiry")
    value.gap_edges_ms, value.plan = _cut_out(record[start:end])
    return _ROW % (key, value.expires_at, _encode(value))


def _any_row(key: bytes | None, record: bytes | None) -> tuple[bytes | None, bool]:
    """The row, if the key can be read; and whether the record is valid."""
    try:
        name = decode_key(key or b"")
    except UNREADABLE:
        return None, False
    deletion = _ROW % (_encode(name), 0, b"")
    if record is None:
        return deletion, True
    try:
        action = decode_action(record)
        plan = _short(action.gap_edges_ms, bytes(action.plan))
    except UNREADABLE:
        return deletion, False
    value = _Value(1, action.id, *name, action.ts, action.expires_at, action.ramp_bucket, *plan)
    return _ROW % (_encode(name), min(action.expires_at, LATEST_MS) or 1, _encode(value)), True


@lru_cache(maxsize=10_000)
def _cut_out(fields: bytes) -> tuple[Raw, Raw]:
    found = json.decode(b"{%b}" % fields[1:], type=_PlanFields)
    return _short(found.gap_edges_ms, bytes(found.plan))


def _short(edges: tuple[int, ...], plan_json: bytes) -> tuple[Raw, Raw]:
    """Checked, and with 10 for 10.0, which saves a fifth of Redis's memory."""
    plan = read_plan(edges, plan_json)
    rows = [[int(d) if d.is_integer() and d < 2**31 else d for d in row] for row in plan.rows]
    return Raw(_encode(edges)), Raw(_encode(dict(zip(plan.scenarios, rows, strict=True))))
