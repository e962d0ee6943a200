"""The input events: their kinds, fields and limits."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, field

from streams.fields import ID_FIELDS

Reason = Literal[
    "malformed",
    "future",
    "late",
    "too_large",
    "key_overflow",
    "conflict",
    "currency",
    "poison",
    "passed_over",
]

REQUEST, IMPRESSION, CLICK, PURCHASE = range(4)
REFUND = 6  # 4 and 5 are taken in stored fingerprints
KIND_NAMES = {
    REQUEST: "request",
    IMPRESSION: "impression",
    CLICK: "click",
    PURCHASE: "purchase",
    REFUND: "refund",
}
"""A kind's number is stored, and is also its rank among events with the same `ts`."""
KINDS = tuple(KIND_NAMES.values())
WHOLE_RECORD = "record"
"""The name of the one part of a record that cannot be read."""
NO_CATEGORY = ""
NO_USER = ""
"""No event can state either."""

TOPIC_ROLES = {kind: kind + "s" for kind in KINDS}
"""By kind, the role of its input topic, as `Settings.topic` takes it."""

MAX_BYTES = 256 * 1024
MAX_SOURCE_BYTES = 4 * 1024 * 1024
MAX_DEPTH, MAX_VALUES = 200, 500_000
"""These three are of a source's record, in any format."""
MAX_CANDIDATES = 1_000
MAX_ELEMENTS = 1_000
MAX_TEXT_BYTES = 256
MAX_AMOUNT = 1e18  # keeps every sum of money finite
MAX_AHEAD_MS = 5 * 60_000
SECONDS_BELOW = 10**11
IDS = ("id", "user_id", "category_id")
OPTIONAL_IDS = tuple(name for name in ID_FIELDS if name not in IDS)
Id = str | int
Origin = tuple[Any, ...]
"""A `Source`, or else a bare pair of an input partition's id and an offset."""
Amount = Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]
SignedAmount = Annotated[float, Meta(ge=-MAX_AMOUNT, le=MAX_AMOUNT)]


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

    category_id: Id | None = None
    item_id: Id | None = None
    advertiser_id: Id | None = None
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
    customer_id: Id | None = None
    currency: Id | None = None
    unreadable: Any = None
    """Set by whatever left out a field that it could not read: a mapping, or a file's reader."""


class ImpressionMessage(AdMessage, kw_only=True, gc=False):
    id: Id
    ts: int | float | str
    user_id: Id
    scenario: Id | None = None
    request_id: Id | None = None
    impression_cost: Amount | None = None
    customer_id: Id | None = None
    currency: Id | None = None
    unreadable: Any = None


class _FeedbackMessage(Struct, kw_only=True, gc=False):
    id: Id
    ts: int | float | str
    user_id: Id | None = None
    category_id: Id | None = None
    impression_id: Id | None = None
    advertiser_id: Id | None = None
    customer_id: Id | None = None
    currency: Id | None = None
    unreadable: Any = None
    item: Any = field(name="item_id", default=None)
    """Absent unless it is an id within the limit."""


class ClickMessage(_FeedbackMessage, kw_only=True, gc=False):
    cost: Amount | None = None


class PurchaseMessage(_FeedbackMessage, kw_only=True, gc=False):
    price: SignedAmount | None = None
    line_id: Id | None = None
    occurrence: Annotated[int, Meta(ge=1, le=MAX_ELEMENTS)] | None = None
    """Which of its record's lines with this item it is. `line_id` is then only a position."""
    # Amounts, but checked only where they are used: where there is no `price`.
    unit_price: Raw = field(default_factory=Raw)
    quantity: Raw = field(default_factory=Raw)


class RefundMessage(PurchaseMessage, kw_only=True, gc=False):
    """Without an amount, it takes back what is left of its order."""

    order_id: Id | None = None


class Part(Struct, gc=False):
    """One thing that a source's record gave: an event in the flat form, or a refusal."""

    kind: str | None
    name: str
    """Tells it from the record's other parts, as `purchase[2]` does."""
    event: bytes = b""
    ts: int = 0
    user_id: str = ""
    currency: str | None = None
    refusal: Refusal | None = None
    people: tuple[str, ...] = ()
    """Of a refusal: the user and the account that its record names, if they can be told."""


class Event(Struct, gc=False):
    """Any event, with its ids as strings and its time in milliseconds."""

    ts: int
    kind: int
    id: str
    user_id: str
    category_id: str
    """A request has its first candidate's, or `NO_CATEGORY` unless each of them states one."""
    ads: Sequence[AdMessage]
    """A request's candidates, the impression itself, or nothing for feedback."""
    names: str | None = None
    """The request that an impression names, or the impression that feedback names."""
    scenario: str = "default"
    amount: float | None = None
    """The cost that an impression or click states, or the price of a purchase or refund."""
    raw: bytes | None = None
    origin: Origin = (0, 0)
    currency: str | None = None
    customer: str | None = None
    doubts: tuple[str, ...] = ()
    """The warnings about money that it adds to."""
    item: str | None = None
    advertiser: str | None = None
    order: str = ""
    line: str = ""
    """These four are of feedback. The order and the line tell one sum from another."""
    negative: bool = False
    """A refund that was written as a purchase."""
    limited_to_order: bool = False
    """A refund that names its order takes back no more than is left of that."""
    punctual: bool = False
    """It came ahead of the watermark, and has waited for its category since."""


def count_keys(event: Event) -> int:
    return len({ad.category_id for ad in event.ads}) if len(event.ads) > 1 else 1


def as_text(optional_id: Id | None) -> str | None:
    """An empty one is absent."""
    return None if optional_id is None else f"{optional_id}" or None
