"""Puts events into their keys' state, unless they are repeated, late or too many.

Money is never lost here. What cannot be joined is set aside, to be published as unattributed.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from streams.core.attribution import Attribution, agree, may_follow_waiting_click
from streams.core.exchange import Exchange, convert
from streams.core.repartition.inputs import Inputs
from streams.core.repartition.watermark import NO_WATERMARK
from streams.core.result import Result
from streams.core.state.key_states import KeyStates
from streams.core.state.keyed import KeyState, Placed
from streams.core.state.receipts import Receipts, amount_checksum, line_of, receipt_key
from streams.core.state.rows import Feedback, SeenEvent, Step
from streams.core.steps import StepMaker
from streams.messages.inputs import (
    CLICK,
    IMPRESSION,
    KIND_NAMES,
    NO_CATEGORY,
    NO_USER,
    PURCHASE,
    REFUND,
    REQUEST,
    AdMessage,
    Event,
    Refusal,
    as_text,
)
from streams.messages.money_warnings import CONFLICT, WITHOUT_USER
from streams.messages.outputs import Source
from streams.serving import Serving

MAX_KEY_EVENTS = 2_000
"""A key takes no more ads than this. Money has as much room again."""
_KEY_NAME = attrgetter("user_id", "category_id")


class Unjoined(NamedTuple):
    user_id: str
    category_id: str
    feedback: Feedback
    cause: str | None
    """None for a refund, which never goes to a step."""


@dataclass
class Joined:
    """What became of some events. The lists are in order of time."""

    accepted: list[Event] = field(default_factory=list)
    purchases: list[Event] = field(default_factory=list)
    overflowing: list[Event] = field(default_factory=list)
    unjoined: list[Unjoined] = field(default_factory=list)


class Joiner:
    def __init__(
        self,
        serving: Serving,
        inputs: Inputs,
        steps: StepMaker,
        attribution: Attribution,
        receipts: Receipts,
        exchange: Exchange,
    ) -> None:
        self._inputs = inputs
        self._window_ms, self._memory_ms = serving.window_ms, serving.money_memory_ms
        self._grace_ms = serving.grace_ms
        self._watermarks = NO_WATERMARK, NO_WATERMARK
        self._steps = steps
        self._attribution = attribution
        self._receipts = receipts
        self._exchange = exchange

    def join(
        self,
        events: list[Event],
        key_states: KeyStates,
        watermarks: tuple[int, int],
        result: Result,
    ) -> Joined:
        """Sets `changed_ms` of the keys whose open trajectory may have changed.

        `watermarks` are those before and after the batch.
        """
        self._watermarks, watermark = watermarks, watermarks[0]
        own = key_states.load(map(_KEY_NAME, events))
        others = [event for event in events if event.kind != IMPRESSION]
        key_states.load([(e.user_id, f"{ad.category_id}") for e in others for ad in e.ads])
        keys = [receipt_key(event) for event in others if event.kind != REQUEST]
        self._receipts.load(keys)
        counts, joined, duplicates, receipts = result.counts, Joined(), 0, iter(keys)
        late_before = watermark - self._window_ms
        for event, key_state in zip(events, own, strict=True):
            try:
                if event.kind > IMPRESSION:
                    key = next(receipts)
                    fresh = self._add_money(event, key, key_state, watermark, joined, result)
                elif event.ts < late_before or not event.user_id:
                    raise _why_refused(event, watermark, late_before)
                else:
                    if event.currency is not None and (rate := self._exchange.rate(event)):
                        convert(event, rate)
                    if event.kind == IMPRESSION:
                        fresh = self._add_ads(event, event.ads, key_state, watermark, result)
                    else:
                        fresh = self._add_request(event, key_states, watermark, result)
            except Refusal as refusal:
                self.refuse(refusal, event, result)
                counts[CONFLICT] += refusal.reason == "conflict"
                joined.overflowing += [event] * (refusal.reason == "key_overflow")
                continue
            if not fresh:
                duplicates += 1
                continue
            joined.accepted.append(event)
            if event.doubts:
                for doubt in event.doubts:
                    counts[doubt] += 1
            if event.ts < watermark and not event.punctual:
                counts["behind"] += 1
                counts[f"behind_as:{KIND_NAMES[event.kind]}"] += 1
        counts["accepted"] += len(joined.accepted)
        counts["duplicate"] += duplicates
        counts["in"] += len(joined.accepted) + duplicates
        return joined

    def refuse(self, refusal: Refusal, event: Event, result: Result) -> None:
        origin = event.origin
        source = origin if isinstance(origin, Source) else self._inputs.place(*origin)
        kind = KIND_NAMES[PURCHASE if event.negative else event.kind]
        within = {"event": f"{kind}:{event.id}"} if self._inputs.has_mappings else None
        result.refuse(refusal, kind, source, event.raw, within)

    def _add_request(
        self, event: Event, key_states: KeyStates, watermark: int, result: Result
    ) -> bool:
        """Says whether it is new. If a key is full, it still reaches those that have room."""
        by_category: dict[str, list[AdMessage]] = {}
        for ad in event.ads:
            by_category.setdefault(f"{ad.category_id}", []).append(ad)
        fresh, overflow = not by_category, None
        for category_id, ads in by_category.items():
            try:
                key_state = key_states[event.user_id, category_id]
                fresh |= self._add_ads(event, ads, key_state, watermark, result)
            except Refusal as refusal:
                overflow = overflow or refusal
        if overflow is not None:
            raise overflow
        return fresh

    def _add_ads(
        self,
        event: Event,
        ads: Sequence[AdMessage],
        key_state: KeyState,
        watermark: int,
        result: Result,
    ) -> bool:
        """Adds those of the event's ads that are this key's. Says whether they are new."""
        head, ts = key_state.head, event.ts
        if key_state.may_hold(event.kind, event.id) and self._is_copy(key_state, event):
            return False
        if head.held + len(head.seen) >= MAX_KEY_EVENTS:
            self._require_room(key_state, event)
        head.held += 1
        if event.kind == IMPRESSION:
            self._steps.add_impression(key_state, event, result.counts)
            if event.amount:
                result.payments.append((event.user_id, 0.0, event.amount))
        else:
            self._steps.add_request(key_state, event, ads, result.counts)
        if key_state.changed_ms is None or ts > key_state.changed_ms:
            key_state.changed_ms = ts if ts > watermark else watermark
        return True

    def _add_money(
        self,
        event: Event,
        receipt: bytes,
        key_state: KeyState,
        watermark: int,
        joined: Joined,
        result: Result,
    ) -> bool:
        """Says whether the event is new."""
        if not self._is_new_money(event, receipt, key_state, watermark, result):
            return False
        feedback = Feedback(
            event.ts,
            event.kind,
            event.id,
            event.amount,
            event.names,
            None,
            line_of(receipt),
            event.item,
            event.advertiser,
        )
        cause, placed = self._obstacle(event, key_state, watermark), None
        if cause is not None or event.kind == REFUND:
            joined.unjoined.append(Unjoined(event.user_id, key_state.category_id, feedback, cause))
        else:
            key_state.head.held += 1
            key_state.head.pending += (feedback,)
            placed = self._attribution.place(key_state, feedback)
            in_open_step = placed is not None and key_state.is_open(placed[0])
            if in_open_step or may_follow_waiting_click(key_state, feedback):
                key_state.changed_ms = max(event.ts, watermark, key_state.changed_ms or 0)
        if event.user_id == NO_USER:
            result.counts[WITHOUT_USER] += 1
        elif event.kind != REFUND:
            result.payments.append(_payment(event, placed))
            if event.kind == PURCHASE:
                joined.purchases.append(event)
        return True

    def _is_new_money(
        self, event: Event, receipt: bytes, key_state: KeyState, watermark: int, result: Result
    ) -> bool:
        """If it is, it now has a receipt, and the amount that is to be counted."""
        receipts = self._receipts
        if event.ts < max(watermark - self._memory_ms, receipts.kept_since_ms):
            detail = f"ts {event.ts} is so far behind the watermark, {watermark}, that it may"
            raise Refusal("late", f"{detail} have been counted and forgotten (money_memory_s)")
        rate = None if event.currency is None else self._exchange.rate(event)
        checksum = amount_checksum(event)
        if receipts.is_copy(receipt, checksum, watermark):
            return False
        if rate is not None:
            convert(event, rate)
        if event.kind == REFUND and (event.amount is None or event.limited_to_order):
            event.amount = _refundable(event.amount, receipts.left_of_order(receipt, watermark))
        receipts.enter(receipt, checksum, event, result.changes)
        upgraded = receipts.kept_since_ms != NO_WATERMARK
        return not (upgraded and key_state.money_without_receipt(event.kind, event.id))

    def _obstacle(self, event: Event, key_state: KeyState, watermark: int) -> str | None:
        """Why a click or purchase cannot go to any step, if that is plain already."""
        if event.kind == REFUND:
            return None
        if event.ts < watermark - self._window_ms and not event.punctual:
            return "late"
        if event.user_id == NO_USER:
            return "no_user"
        if key_state.category_id == NO_CATEGORY:
            return "no_impression" if event.names is None else "unknown_impression"
        if key_state.head.held < 2 * MAX_KEY_EVENTS:
            return None
        watermark, ended = self._as_of(key_state, event)
        # What may go to a step that stays must count, or a row could outgrow a Kafka record.
        staying = [step.ts for step in key_state.head.steps[len(ended) : len(ended) + 1]]
        held = key_state.held_without(ended, min([watermark, *staying]) - 2 * self._grace_ms)
        return "key_overflow" if held >= 2 * MAX_KEY_EVENTS else None

    def _is_copy(self, key_state: KeyState, event: Event) -> bool:
        """Impressions that share an id are different ones if their requests or items differ."""
        watermark, ended = self._as_of(key_state, event)
        firsts = key_state.namesakes(event.kind, event.id, watermark - self._window_ms, len(ended))
        item = as_text(event.ads[0].item_id) if event.kind == IMPRESSION else None
        return any(agree(ad.request, event.names) and agree(ad.item, item) for ad in firsts)

    def _require_room(self, key_state: KeyState, event: Event) -> None:
        """Sealed ads count until they would be late: their ids take room too."""
        watermark, ended = self._as_of(key_state, event)
        room = MAX_KEY_EVENTS - key_state.held_without(ended, watermark - 2 * self._grace_ms)
        sealed: Iterable[Step | SeenEvent] = chain(
            key_state.head.seen, *[step.shown for step in ended if step.shown]
        )
        if room <= 0 or sum([ad.ts >= watermark - self._window_ms for ad in sealed]) >= room:
            user, category = key_state.user_id, key_state.category_id
            detail = f"user {user!r} holds 2,000 unsealed events in category {category!r}"
            raise Refusal("key_overflow", detail)

    def _as_of(self, key_state: KeyState, event: Event) -> tuple[int, list[Step]]:
        """Had the event come live: the watermark, and which of the key's steps would be sealed.

        Nothing is sealed until a batch ends, and on a backlog that may span a window. Such steps
        must neither fill the key, nor make a copy of an ad that takes up one of their ids again.
        """
        before, after = self._watermarks
        watermark = min(max(event.ts - self._grace_ms, before), after)
        return watermark, key_state.ended_before(watermark - self._window_ms - 2 * self._grace_ms)


def _why_refused(event: Event, watermark: int, late_before: int) -> Refusal:
    if event.ts < late_before:
        return Refusal("late", f"ts {event.ts} is over a window behind the watermark, {watermark}")
    return Refusal("malformed", "user_id is one of placeholder_ids, so it names no user")


def _refundable(stated: float | None, left: float | None) -> float:
    """Tax and shipping were never revenue, so a refund takes back at most what is left."""
    if not (known := [amount for amount in (stated, left) if amount is not None]):
        detail = "price is missing, and no order with this id and a price is remembered"
        raise Refusal("malformed", f"{detail}; give the refund its price, or its order_id")
    return min(known)


def _payment(event: Event, placed: Placed | None) -> tuple[str, float, float]:
    """Where the event states no money, that of the impression that fits best so far stands in."""
    if event.kind == CLICK:
        bid = (placed[1].click_cost or 0.0) if placed else 0.0
        return event.user_id, 0.0, bid if event.amount is None else event.amount
    price = placed[1].price if placed else 0.0
    return event.user_id, price if event.amount is None else event.amount, 0.0
