"""The keys and values that `disa sink` keeps in Redis, version 1. docs/serving.md explains them."""

from functools import lru_cache
from hashlib import blake2b
from typing import Annotated, Literal

from msgspec import Meta, Struct, json

from disa_client.deal import Deal, DefaultPlan
from disa_client.lookup import UNREADABLE, Found, Serving, decode_action

FORMAT = 1
_encode = json.Encoder().encode


class StoredServing(Struct, frozen=True):
    v: Literal[1]
    mode: Literal["live", "shadow", "off"]
    ramp: Annotated[float, Meta(ge=0, le=100)]
    deal: str | None = None
    """Changes with `disa:deal`, which is too large to read for every look-up."""
    default_plan: DefaultPlan | None = None


class Keys:
    def __init__(self, topic_prefix: str) -> None:
        self.serving = f"{topic_prefix}disa:serving"
        self.deal = f"{topic_prefix}disa:deal"
        self.sink = f"{topic_prefix}disa:sink"
        self.action_prefix = f"{topic_prefix}disa:action:"

    def action(self, user_id: str, category_id: str) -> str:
        """It ends in the action's Kafka key."""
        return self.action_prefix + _encode((user_id, category_id)).decode()


def read_action(value: bytes | None) -> Found | None:
    """Raises one of `UNREADABLE`."""
    if value is None:
        return None
    action = decode_action(value)
    return action.id, action.ts, action.expires_at, action.ramp_bucket, action.checked_plan()


@lru_cache(maxsize=8)
def read_serving(value: bytes | None) -> StoredServing | None:
    """None if it is missing, or of a version or a form that is not known."""
    try:
        return json.decode(value or b"", type=StoredServing)
    except UNREADABLE:
        return None


def read_deal(value: bytes | None) -> Deal | None:
    """Likewise."""
    try:
        return json.decode(value or b"", type=Deal)
    except UNREADABLE:
        return None


def serving_values(serving: Serving) -> tuple[bytes, bytes]:
    """Those of `disa:serving` and `disa:deal`. The latter is empty if there is none."""
    deal = _encode(serving.deal) if serving.deal else b""
    named = {"deal": blake2b(deal, digest_size=8).hexdigest()} if deal else {}
    return _encode({"v": FORMAT, "mode": serving.mode, "ramp": serving.ramp, **named}), deal
