"""Parsing: bytes from the ad system become a checked event, or a refusal that names the cause."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Annotated, Literal, get_args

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
IDS = ("id", "user_id", "category_id")
OPTIONAL_IDS = ("scenario", "request_id", "impression_id", "item_id", "action_id")
_Texts = tuple[Id | None, ...]


def _text_reader(message: type[Struct]) -> tuple[list[str], Callable[[Struct], _Texts], str]:
    fields = [name for name in IDS + OPTIONAL_IDS if name in message.__struct_fields__]
    return fields, attrgetter(*fields), "%s" * len(fields)


_TEXTS = {message: _text_reader(message) for message in (AdMessage, *get_args(_Message))}


def parse(kind: str, raw: bytes | None, now_ms: int) -> Event:
    """Checks one record. Raises `Refusal` when it is malformed, too large or in the future."""
    message = _decode(kind, raw)
    _check(message, now_ms)
    return _event(message)


def screen(kind: str, raw: bytes | None, now_ms: int) -> tuple[int, str]:
    """The first half of `parse`: every check, and then only the time and the user."""
    message = _decode(kind, raw)
    return _check(message, now_ms), str(message.user_id)


def parse_screened(kind: str, raw: bytes | None) -> Event:
    """The second half of `parse`, for a record that has passed `screen`."""
    return _event(_decode(kind, raw))


def _check(message: _Message, now_ms: int) -> int:
    ts = _milliseconds(message.ts)
    _check_texts(message)
    if type(message) is RequestMessage:
        if (count := len(message.candidates)) > MAX_CANDIDATES:
            raise Refusal("too_large", f"candidates holds {count} ads; the limit is 1,000")
        for ad in message.candidates:
            _check_texts(ad)
    if ts > now_ms + MAX_AHEAD_MS:
        detail = f"ts {ts} is over 5 minutes ahead of the wall clock, {now_ms}"
        raise Refusal("future", detail, str(message.user_id))
    return ts


def _check_texts(message: Struct) -> None:
    fields, read, joined = _TEXTS[type(message)]
    texts = read(message)
    if "" in texts or len((joined % texts).encode()) > MAX_TEXT_BYTES:  # else all of them fit
        for field, text in zip(fields, texts, strict=True):
            if text == "" and field in IDS:
                raise Refusal("malformed", f"{field} is empty")
            if len(str(text).encode()) > MAX_TEXT_BYTES:
                raise Refusal("too_large", f"{field} is over 256 bytes")


def _event(message: _Message) -> Event:
    ts, name, user = _milliseconds(message.ts), f"{message.id}", f"{message.user_id}"
    if isinstance(message, ImpressionMessage):
        ads: dict[str, list[AdMessage]] = {f"{message.category_id}": [message]}
        request, scenario = as_text(message.request_id), as_text(message.scenario)
        return Event(ts, IMPRESSION, name, user, ads, request, scenario or "default")
    if isinstance(message, RequestMessage):
        ads = {}
        for ad in message.candidates:
            ads.setdefault(f"{ad.category_id}", []).append(ad)
        return Event(ts, REQUEST, name, user, ads, None, as_text(message.scenario) or "default")
    ads, impression = {f"{message.category_id}": []}, as_text(message.impression_id)
    if isinstance(message, ClickMessage):
        return Event(ts, CLICK, name, user, ads, impression, amount=message.cost)
    return Event(ts, PURCHASE, name, user, ads, impression, amount=message.price)


def as_text(optional_id: Id | None) -> str | None:
    """An empty one is absent."""
    return None if optional_id is None else f"{optional_id}" or None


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


def _milliseconds(ts: float | str) -> int:
    if type(ts) is int and ts >= SECONDS_BELOW:
        return ts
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
