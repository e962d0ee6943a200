"""Parsing: bytes from the ad system become a checked event, or a refusal that names the cause."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, MsgspecError, Struct
from msgspec.json import Decoder

Reason = Literal["malformed", "future", "late", "too_large", "key_overflow"]

KINDS = ("request", "impression", "click", "purchase")
REQUEST, IMPRESSION, CLICK, PURCHASE = range(4)
"""A kind's number is also its rank among events with the same `ts`."""

MAX_BYTES = 256 * 1024
MAX_CANDIDATES = 1_000
MAX_TEXT_BYTES = 256
MAX_AHEAD_MS = 5 * 60_000
SECONDS_BELOW = 10**11
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Id = str | int
Amount = Annotated[float, Meta(ge=0, le=1e18)]  # the ceiling keeps every sum of money finite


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


_Message = RequestMessage | ImpressionMessage | ClickMessage | PurchaseMessage
_DECODERS: dict[str, Decoder[_Message]] = {
    "request": Decoder(RequestMessage),
    "impression": Decoder(ImpressionMessage),
    "click": Decoder(ClickMessage),
    "purchase": Decoder(PurchaseMessage),
}


def parse(kind: str, raw: bytes | None, now_ms: int) -> Event:
    """Checks one record. Raises `Refusal` when it is malformed, too large or in the future."""
    message = _decode(kind, raw)
    ts = message.ts
    if type(ts) is not int or ts < SECONDS_BELOW:
        ts = _milliseconds(ts)
    event = Event(ts, REQUEST, _id(message.id, "id"), _id(message.user_id, "user_id"), {})
    if isinstance(message, ImpressionMessage):
        event.kind = IMPRESSION
        event.names = _optional(message.request_id, "request_id")
        _add_ads(event, message.scenario, [message])
    elif isinstance(message, RequestMessage):
        _add_ads(event, message.scenario, message.candidates)
    else:
        event.ads[_id(message.category_id, "category_id")] = []
        event.names = _optional(message.impression_id, "impression_id")
        if isinstance(message, ClickMessage):
            event.kind, event.amount = CLICK, message.cost
        else:
            event.kind, event.amount = PURCHASE, message.price
    if ts > now_ms + MAX_AHEAD_MS:
        detail = f"ts {ts} is over 5 minutes ahead of the wall clock, {now_ms}"
        raise Refusal("future", detail, event.user_id)
    return event


def _decode(kind: str, raw: bytes | None) -> _Message:
    if raw is None:
        raise Refusal("malformed", "the record is null, not a JSON object")
    if len(raw) > MAX_BYTES:
        raise Refusal("too_large", "the record is over 256 KiB")
    try:
        return _DECODERS[kind].decode(raw.decode())
    except UnicodeError as error:
        raise Refusal("malformed", f"the record is not UTF-8: {error}") from None
    except RecursionError:
        raise Refusal("malformed", "the JSON is nested too deeply") from None
    except MsgspecError as error:
        raise Refusal("malformed", str(error)) from None


def _add_ads(event: Event, scenario: Id | None, ads: list[AdMessage]) -> None:
    if len(ads) > MAX_CANDIDATES:
        raise Refusal("too_large", f"candidates holds {len(ads)} ads; the limit is 1,000")
    event.scenario = _optional(scenario, "scenario") or "default"
    for ad in ads:
        if ad.item_id is not None:
            _optional(ad.item_id, "item_id")
        if ad.action_id is not None:
            ad.action_id = _optional(ad.action_id, "action_id")
        event.ads.setdefault(_id(ad.category_id, "category_id"), []).append(ad)


def _id(value: Id, field: str) -> str:
    text = str(value)
    if not 0 < len(text) <= MAX_TEXT_BYTES // 4:  # shorter text fits, whatever its characters
        if not text:
            raise Refusal("malformed", f"{field} is empty")
        if len(text.encode()) > MAX_TEXT_BYTES:
            raise Refusal("too_large", f"{field} is over 256 bytes")
    return text


def _optional(value: Id | None, field: str) -> str | None:
    return None if value is None or value == "" else _id(value, field)


def _milliseconds(ts: float | str) -> int:
    if isinstance(ts, str):
        ms = _iso_milliseconds(ts)
    elif ts < 0:
        ms = -1
    else:
        ms = round(ts * 1000 if ts < SECONDS_BELOW else ts)
    if ms < 0:
        raise Refusal("malformed", "ts is before 1970")
    return ms


def _iso_milliseconds(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Refusal("malformed", f"ts {text[:40]!r} is text, but not ISO 8601") from None
    if moment.tzinfo is None:
        raise Refusal("malformed", f"ts {text[:40]!r} has no time zone")
    return (moment - _EPOCH) // timedelta(milliseconds=1)
