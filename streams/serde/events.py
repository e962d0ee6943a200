"""Parsing: bytes from the ad system become a checked event, or a refusal that names the cause."""

from collections.abc import Callable
from decimal import Decimal
from operator import attrgetter
from typing import Any, get_args

from msgspec import MsgspecError, Raw, Struct
from msgspec.json import Decoder

from streams.messages.inputs import (
    CLICK,
    IDS,
    IMPRESSION,
    MAX_AHEAD_MS,
    MAX_AMOUNT,
    MAX_BYTES,
    MAX_CANDIDATES,
    MAX_TEXT_BYTES,
    NO_CATEGORY,
    NO_USER,
    OPTIONAL_IDS,
    PURCHASE,
    REFUND,
    REQUEST,
    SECONDS_BELOW,
    AdMessage,
    ClickMessage,
    Event,
    Id,
    ImpressionMessage,
    Origin,
    PurchaseMessage,
    RefundMessage,
    Refusal,
    RequestMessage,
    SignedAmount,
    as_text,
)
from streams.messages.money_warnings import QUANTITY_UNUSED, UNREADABLE_FIELD
from streams.serde.flawed_json import without_flaws
from streams.serde.framing import unframe
from streams.serde.optional_fields import without_unreadable
from streams.serde.times import BadTime, Times

_TIMES = Times(style="epoch")
_CATEGORY = attrgetter("category_id")

_Message = RequestMessage | ImpressionMessage | ClickMessage | PurchaseMessage | RefundMessage
_DECODERS: dict[str, Decoder[_Message]] = {
    "request": Decoder(RequestMessage),
    "impression": Decoder(ImpressionMessage),
    "click": Decoder(ClickMessage),
    "purchase": Decoder(PurchaseMessage),
    "refund": Decoder(RefundMessage),
}
_decode_amount: Callable[[Raw], float | None] = Decoder(SignedAmount | None).decode
_Texts = tuple[Id | None, ...]


def _text_reader(message: type[Struct]) -> tuple[list[str], Callable[[Struct], _Texts], str]:
    fields = [name for name in IDS + OPTIONAL_IDS if name in message.__struct_fields__]
    return fields, attrgetter(*fields), "%s" * len(fields)


_TEXTS = {message: _text_reader(message) for message in (AdMessage, *get_args(_Message))}


def parse(kind: str, raw: bytes | None, now_ms: int, origin: Origin = (0, 0)) -> Event:
    """Checks one record. Raises `Refusal` when it is malformed, too large or in the future."""
    message = _decode(kind, raw)
    _check(message, raw or b"", now_ms)
    return _EVENTS[kind](message, raw, origin)


def screen(kind: str, raw: bytes | None, now_ms: int) -> tuple[int, str, str | None]:
    """The first half of `parse`: every check, and then only the time, the user and the currency."""
    message = _decode(kind, raw)
    user, currency = message.user_id, message.currency
    ts = _check(message, raw or b"", now_ms)
    return ts, NO_USER if user is None else f"{user}", None if currency is None else _code(currency)


def parse_screened(kind: str, raw: bytes | None, origin: Origin = (0, 0)) -> Event:
    """The second half of `parse`, for a record that has passed `screen`."""
    return _EVENTS[kind](_decode(kind, raw), raw, origin)


def _check(message: _Message, raw: bytes, now_ms: int) -> int:
    ts = _milliseconds(message.ts)
    if len(raw) > MAX_TEXT_BYTES or "" in (message.id, message.user_id):  # or every text fits
        _check_texts(message)
    if type(message) is ImpressionMessage:
        if not message.category_id:
            _check_ad(message)
    elif type(message) is RequestMessage:
        if (count := len(message.candidates)) > MAX_CANDIDATES:
            raise Refusal("too_large", f"candidates holds {count} ads; the limit is 1,000")
        for ad in message.candidates:
            _check_ad(ad)
    elif isinstance(message, PurchaseMessage):
        of_a_part = message.line_id is not None or message.item is not None or message.quantity
        if _price(message) is None and type(message) is RefundMessage and of_a_part:
            raise Refusal("malformed", "price is missing; a line's refund needs it, or unit_price")
        if len(_line_name(message).encode()) > MAX_TEXT_BYTES:
            raise Refusal("too_large", "id and line_id are over 256 bytes together")
    if ts > now_ms + MAX_AHEAD_MS:
        detail = f"ts {ts} is over 5 minutes ahead of the wall clock, {now_ms}"
        raise Refusal("future", detail, as_text(message.user_id))
    return ts


def _check_ad(ad: AdMessage) -> None:
    _check_texts(ad)
    if ad.category_id is None and as_text(ad.item_id) is None:
        detail = "category_id is missing; give it, or an item_id that the catalog lists"
        raise Refusal("malformed", detail)


def _check_texts(message: Struct) -> None:
    fields, read, joined = _TEXTS[type(message)]
    texts = read(message)
    if "" in texts or len((joined % texts).encode()) > MAX_TEXT_BYTES:  # else all of them fit
        is_money = isinstance(message, ClickMessage | PurchaseMessage)
        for field, text in zip(fields, texts, strict=True):
            if text == "" and (field == "id" or (field in IDS and not is_money)):
                raise Refusal("malformed", f"{field} is empty")
            if len(str(text).encode()) > MAX_TEXT_BYTES:
                raise Refusal("too_large", f"{field} is over 256 bytes")


def _request(message: RequestMessage, raw: bytes | None, origin: Origin) -> Event:
    ts, name, user = _milliseconds(message.ts), f"{message.id}", f"{message.user_id}"
    ads, scenario = message.candidates, as_text(message.scenario) or "default"
    stated = ads and None not in map(_CATEGORY, ads)
    category = f"{ads[0].category_id}" if stated else NO_CATEGORY
    event = Event(ts, REQUEST, name, user, category, ads, None, scenario, None, raw, origin)
    _add_extras(event, message)
    return event


def _impression(message: ImpressionMessage, raw: bytes | None, origin: Origin) -> Event:
    event = Event(
        _milliseconds(message.ts),
        IMPRESSION,
        f"{message.id}",
        f"{message.user_id}",
        NO_CATEGORY if message.category_id is None else f"{message.category_id}",
        (message,),
        None if message.request_id is None else f"{message.request_id}" or None,
        "default" if message.scenario is None else f"{message.scenario}" or "default",
        message.impression_cost,
        raw,
        origin,
    )
    if message.currency is not None or message.customer_id is not None or message.unreadable:
        _add_extras(event, message)
    return event


def _add_extras(event: Event, message: _Message) -> None:
    if message.currency is not None:
        event.currency = _code(message.currency)
    if message.customer_id is not None:
        event.customer = as_text(message.customer_id)
    if message.unreadable:
        event.doubts = (UNREADABLE_FIELD,)


def _code(currency: Id) -> str | None:
    return f"{currency}".strip().upper() or None


def _click(message: ClickMessage, raw: bytes | None, origin: Origin) -> Event:
    event = _feedback(message, CLICK, f"{message.id}", message.cost, raw, origin)
    event.order, event.line = f"click {event.id}", _line(event, None, 1)
    return event


def _purchase(message: PurchaseMessage, raw: bytes | None, origin: Origin) -> Event:
    """A negative one, such as a return or a voucher, is a refund."""
    price = _price(message)
    kind = REFUND if isinstance(message, RefundMessage) or (price or 0) < 0 else PURCHASE
    event = _feedback(message, kind, _line_name(message), price and abs(price), raw, origin)
    order_id = as_text(message.order_id) if isinstance(message, RefundMessage) else None
    line_id = None if message.occurrence and event.item else as_text(message.line_id)
    event.order, event.limited_to_order = f"order {order_id or message.id}", order_id is not None
    event.line = f"{kind} {message.id} {_line(event, line_id, message.occurrence or 1)}"
    event.negative = kind == REFUND and not isinstance(message, RefundMessage)
    if _has_unused_quantity(message):
        event.doubts += (QUANTITY_UNUSED,)
    return event


def _line(event: Event, line_id: str | None, occurrence: int) -> str:
    if line_id is not None:
        return f"line {line_id}"
    return f"item {occurrence} {event.item}" if event.item else f"category {event.category_id}"


def _feedback(
    message: ClickMessage | PurchaseMessage,
    kind: int,
    name: str,
    amount: float | None,
    raw: bytes | None,
    origin: Origin,
) -> Event:
    ts, user = _milliseconds(message.ts), as_text(message.user_id) or NO_USER
    category = as_text(message.category_id) or NO_CATEGORY
    impression = None if kind == REFUND else as_text(message.impression_id)
    event = Event(ts, kind, name, user, category, (), impression, "default", amount, raw, origin)
    _add_extras(event, message)
    event.advertiser = as_text(message.advertiser_id)
    if (item := message.item) is not None:
        if type(item) in (str, int) and len(f"{item}".encode()) <= MAX_TEXT_BYTES:
            event.item = f"{item}" or None
        else:
            event.doubts = (UNREADABLE_FIELD,)
    return event


_EVENTS: dict[str, Callable[[Any, bytes | None, Origin], Event]] = {
    "request": _request,
    "impression": _impression,
    "click": _click,
    "purchase": _purchase,
    "refund": _purchase,
}


def _has_unused_quantity(message: PurchaseMessage) -> bool:
    if not message.quantity or bytes(message.quantity).strip(b'"') in (b"null", b"1", b"1.0"):
        return False
    return message.price is not None or _amount("unit_price", message.unit_price) is None


def _line_name(message: PurchaseMessage) -> str:
    """Lines of one order share its id, and would be duplicates of the first without their own."""
    line = as_text(message.line_id)
    return f"{message.id}" if line is None else f"{message.id}:{line}"


def _price(message: PurchaseMessage) -> float | None:
    """Multiplied in decimal, so that 3 at 19.99 are 59.97."""
    if message.price is not None or (unit := _amount("unit_price", message.unit_price)) is None:
        return message.price
    quantity = _amount("quantity", message.quantity)
    price = unit if quantity is None else float(Decimal(repr(unit)) * Decimal(repr(quantity)))
    if abs(price) > MAX_AMOUNT:
        raise Refusal("malformed", "unit_price times quantity is over 10^18")
    return price


def _amount(field: str, written: Raw) -> float | None:
    try:
        return _decode_amount(written) if written else None
    except MsgspecError as error:
        raise Refusal("malformed", f"{error} - at `$.{field}`") from None


def _decode(kind: str, raw: bytes | None) -> _Message:
    if raw is None:
        raise Refusal("malformed", "the record is null, not a JSON object")
    if len(raw) > MAX_BYTES:
        raise Refusal("too_large", "the record is over 256 KiB")
    try:
        return _DECODERS[kind].decode(raw.decode())
    except RecursionError:
        raise Refusal("malformed", "the JSON is nested too deeply") from None
    except UnicodeError as error:
        return _decode_flawed(kind, raw, f"the record is not UTF-8: {error}")
    except MsgspecError as error:
        return _decode_flawed(kind, raw, str(error))


def _decode_flawed(kind: str, raw: bytes, complaint: str) -> _Message:
    """A flaw in a field that we ignore, or can do without, does not spoil the record."""
    schema_id, raw = unframe(raw)
    if schema_id is not None and raw.startswith(b"{"):  # JSON in Confluent's framing
        return _decode(kind, raw)
    if (cleaned := without_flaws(raw)) is None:
        raise Refusal("malformed", complaint) from None
    try:
        return _DECODERS[kind].decode(without_unreadable(kind, cleaned[0]))
    except (MsgspecError, RecursionError) as error:
        path = str(error).rpartition(" - at ")[2].strip("`")
        flaw = cleaned[1].get(path)
        raise Refusal("malformed", f"`{path}` {flaw}" if flaw else str(error)) from None


def _milliseconds(ts: float | str) -> int:
    if type(ts) is int and ts >= SECONDS_BELOW:
        return ts
    try:
        return _TIMES.read_ms(ts)
    except BadTime as bad:
        raise Refusal("malformed", f"ts {str(ts)[:40]!r} {bad.fault}") from None
