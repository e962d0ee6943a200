"""Puts events into their keys' state, unless they are late, repeated, or too many."""

from zlib import crc32

from streams.core.attribution import Attribution, may_follow_waiting_click
from streams.core.repartition.inputs import Inputs
from streams.core.result import Result
from streams.core.state.keyed import KeyState, KeyStates, Placed, fingerprint
from streams.core.state.rows import Feedback, Head
from streams.core.steps import StepMaker
from streams.messages.inputs import (
    CLICK,
    IMPRESSION,
    KIND_NAMES,
    NO_CATEGORY,
    REFUND,
    REQUEST,
    Event,
    Refusal,
)
from streams.messages.money_warnings import DIFFERING, QUANTITY_UNUSED
from streams.messages.outputs import Source
from streams.serving import Serving

MAX_KEY_EVENTS = 2_000


class Joiner:
    def __init__(
        self, serving: Serving, inputs: Inputs, steps: StepMaker, attribution: Attribution
    ) -> None:
        self._inputs = inputs
        self._window_ms = serving.window_ms
        self._steps = steps
        self._attribution = attribution

    def join(
        self, events: list[Event], key_states: KeyStates, watermark: int, result: Result
    ) -> None:
        """Sets `changed_ms` of the keys whose open trajectory may have changed."""
        key_states.load([(e.user_id, category) for e in events for category in e.ads])
        counts, accepted, duplicates = result.counts, 0, 0
        for event in events:
            try:
                fresh = self._add(event, key_states, watermark, result)
            except Refusal as refusal:
                self.refuse(refusal, event, result)
                continue
            if not fresh:
                duplicates += 1
                continue
            accepted += 1
            if event.ts < watermark and not event.punctual:
                counts["behind"] += 1
                counts[f"behind_as:{KIND_NAMES[event.kind]}"] += 1
        counts["accepted"] += accepted
        counts["duplicate"] += duplicates
        counts["in"] += accepted + duplicates

    def refuse(self, refusal: Refusal, event: Event, result: Result) -> None:
        origin = event.origin
        source = origin if isinstance(origin, Source) else self._inputs.place(*origin)
        kind = KIND_NAMES[event.kind]
        within = {"event": f"{kind}:{event.id}"} if self._inputs.has_mappings else None
        result.refuse(refusal, kind, source, event.raw, within)

    def _add(self, event: Event, key_states: KeyStates, watermark: int, result: Result) -> bool:
        """Says whether the event is new. A request still reaches the keys that have room."""
        ts, kind, counts = event.ts, event.kind, result.counts
        late_before = watermark - self._window_ms
        if ts < late_before and not event.punctual:
            raise Refusal("late", f"ts {ts} is over a window behind the watermark, {watermark}")
        mark, fresh, full = fingerprint(kind, event.id), not event.ads, None
        for category_id, ads in event.ads.items():
            key_state = key_states[event.user_id, category_id]
            head = key_state.head
            if head.fingerprints.find(mark) >= 0 and (
                first := key_state.first_of(kind, event.id, late_before)
            ):
                counts[DIFFERING] += first.content not in (None, _content(event))
                continue
            if head.held + len(head.seen) >= MAX_KEY_EVENTS and _is_full(head, late_before):
                full = category_id if full is None else full
                continue
            fresh = True
            head.held += 1
            head.fingerprints += mark
            if kind == IMPRESSION:
                self._steps.add_impression(key_state, event, ads, counts)
                if event.amount:
                    result.payments.append((event.user_id, 0.0, event.amount))
            elif kind == REQUEST:
                self._steps.add_request(key_state, event, ads, counts)
            elif not self._add_feedback(key_state, event, result):
                continue
            if key_state.changed_ms is None or ts > key_state.changed_ms:
                key_state.changed_ms = ts if ts > watermark else watermark
        if full is not None:
            detail = f"user {event.user_id!r} holds 2,000 unsealed events in category {full!r}"
            raise Refusal("key_overflow", detail)
        return fresh

    def _add_feedback(self, key_state: KeyState, event: Event, result: Result) -> bool:
        """Says whether it may have changed the open trajectory."""
        content = _content(event)
        feedback = Feedback(event.ts, event.kind, event.id, event.amount, event.names, content)
        key_state.head.pending.append(feedback)
        if event.unused_quantity:
            result.counts[QUANTITY_UNUSED] += 1
        if event.kind == REFUND:
            return False
        placeable = key_state.category_id != NO_CATEGORY
        placed = self._attribution.place(key_state, feedback) if placeable else None
        result.payments.append(_payment(event, placed))
        if placeable and may_follow_waiting_click(key_state, feedback):
            return True
        return placed is not None and key_state.is_open(placed[0])


def _payment(event: Event, placed: Placed | None) -> tuple[str, float, float]:
    """Where the event states no money, that of the impression that fits best so far stands in."""
    if event.kind == CLICK:
        bid = placed[1].bid if placed else 0.0
        return event.user_id, 0.0, bid if event.amount is None else event.amount
    price = placed[1].price if placed else 0.0
    return event.user_id, price if event.amount is None else event.amount, 0.0


def _content(event: Event) -> int:
    return crc32(f"{event.item} {event.amount}".encode())


def _is_full(head: Head, late_before: int) -> bool:
    """Unattributed feedback counts until it would be late: its ids take room too."""
    if head.held >= MAX_KEY_EVENTS:
        return True
    return head.held + sum(event.ts >= late_before for event in head.seen) >= MAX_KEY_EVENTS
