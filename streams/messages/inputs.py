"""The input events: their kinds, fields and limits."""

from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

Reason = Literal["malformed", "future", "late", "too_large", "key_overflow"]

KINDS = ("request", "impression", "click", "purchase")
REQUEST, IMPRESSION, CLICK, PURCHASE = range(4)
"""A kind's number is also its rank among events with the same `ts`."""

TOPIC_ROLES = {kind: kind + "s" for kind in KINDS}
"""By kind, the role of its input topic, as `Settings.topic` takes it."""

MAX_BYTES = 256 * 1024
MAX_CANDIDATES = 1_000
MAX_ELEMENTS = 1_000
MAX_TEXT_BYTES = 256
MAX_AMOUNT = 1e18  # keeps every sum of money finite
MAX_AHEAD_MS = 5 * 60_000
SECONDS_BELOW = 10**11
IDS = ("id", "user_id", "category_id")
OPTIONAL_IDS = ("scenario", "request_id", "impression_id", "item_id", "action_id", "line_id")
Id = str | int
Amount = Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]


class Refusal(Exception):
    """Why an event goes to dead letters."""

    def __init__(self, reason: Reason, detail: str, user_id: str | None = None) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason = reason
        self.detail = detail
        self.user_id = user_id
        """Given where the same record might be accepted when it is read again."""


class AdMessage(Struct, kw_only=True, gc=False):
    """A candidate as the ad system writes it; an impression has the same fields."""

    category_id: Id
    item_id: Id | None = None
    bid: Amount | None = None
    price: Amount | None = None
    pctr: Amount | None = None
    pcvr: Amount | None = None
    delta: Amount | None = None
    action_id: Id | None = None


class RequestMessage(Struct, kw_only=True, gc=False):
    id: Id
    ts: int | float | str
    user_id: Id
    candidates: list[AdMessage]
    scenario: Id | None = None


class ImpressionMessage(AdMessage, kw_only=True, gc=False):
    id: Id
    ts: int | float | str
    user_id: Id
    scenario: Id | None = None
    request_id: Id | None = None


class _FeedbackMessage(Struct, kw_only=True, gc=False):
    id: Id
    ts: int | float | str
    user_id: Id
    category_id: Id
    impression_id: Id | None = None


class ClickMessage(_FeedbackMessage, kw_only=True, gc=False):
    cost: Amount | None = None


class PurchaseMessage(_FeedbackMessage, kw_only=True, gc=False):
    price: Amount | None = None
    line_id: Id | None = None
    # Amounts, but checked only where they are used: where there is no `price`.
    unit_price: Raw = Raw()
    quantity: Raw = Raw()


class Part(Struct, gc=False):
    """One thing that a source's record gave: an event in the flat form, or a refusal."""

    kind: str | None
    name: str | None
    """Tells it from the record's other parts, as `purchase[2]`. None if it could not be read."""
    event: bytes = b""
    ts: int = 0
    user_id: str = ""
    refusal: Refusal | None = None


class Event(Struct, gc=False):
    """Any event, with its ids as strings and its time in milliseconds."""

    ts: int
    kind: int
    id: str
    user_id: str
    ads: dict[str, list[AdMessage]]
    """By category: a request's candidates, the impression itself, or nothing for feedback."""
    names: str | None = None
    """The request that an impression names, or the impression that feedback names."""
    scenario: str = "default"
    amount: float | None = None
    """The cost that a click states, or the price that a purchase states."""


def as_text(optional_id: Id | None) -> str | None:
    """An empty one is absent."""
    return None if optional_id is None else f"{optional_id}" or None
