"""The keys and values that `disa sink` keeps in Redis, version 1. docs/serving.md explains them."""

from functools import lru_cache

from msgspec import json

from disa_client.lookup import (
    NOT_SERVING,
    UNREADABLE,
    Found,
    Serving,
    decode_action,
)

FORMAT = 1
_encode = json.Encoder().encode


class Keys:
    def __init__(self, topic_prefix: str) -> None:
        self.serving = f"{topic_prefix}disa:serving"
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
def read_serving(value: bytes | None) -> Serving:
    """`NOT_SERVING` if it is missing, or of a version or a form that is not known."""
    try:
        return json.decode(value or b"", type=Serving)
    except UNREADABLE:
        return NOT_SERVING
