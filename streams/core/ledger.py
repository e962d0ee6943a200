"""One key's unsealed events, in the contract's order whatever order they came in.

An event must cost the same on a long trajectory as on a short one. So only the newest steps are
in the key's main row; older ones lie in pages, which are read ("thawed") only when a search
runs past the newest steps. Fingerprints of all ids keep most searches from starting at all.
"""

from bisect import bisect_left
from collections.abc import Iterator
from zlib import crc32

from msgspec import msgpack

from streams.core.events import IMPRESSION, REQUEST
from streams.core.rows import Cold, Head, Impression, Issued, Spent, Step
from streams.core.store import LEDGER, PAGE, Changes, Store

MAX_STEPS = 500
PAGE_STEPS = 6
HOT_STEPS = 2
"""The main row keeps at least this many steps."""

ACTION, AWAITED = 4, 5
"""Sorts of id beside the four kinds of event."""

Placed = tuple[Step, Impression]

_encode = msgpack.Encoder().encode
_decode_head = msgpack.Decoder(Head).decode
_decode_page = msgpack.Decoder(list[Step]).decode


def _fingerprint(sort: int, text: str) -> bytes:
    return crc32(text.encode(), sort).to_bytes(4)


def _order(step: Step) -> tuple[int, int, str]:
    return step.ts, step.kind, step.id


def events_of(step: Step) -> Iterator[Spent]:
    if step.kind == REQUEST:
        yield Spent(step.ts, REQUEST, step.id)
    for impression in step.impressions:
        yield Spent(impression.ts, IMPRESSION, impression.id)
        for credit in impression.credits:
            yield Spent(credit.ts, credit.kind, credit.id)


class Ledger:
    __slots__ = ("_store", "_thawed", "category_id", "head", "key", "stored", "user_id")

    def __init__(
        self, key: bytes, user_id: str, category_id: str, row: bytes | None, store: Store
    ) -> None:
        self.key = key
        self.user_id = user_id
        self.category_id = category_id
        self.stored = row is not None
        self.head = Head([], [], [], b"", 0, [], None) if row is None else _decode_head(row)
        self._store = store
        self._thawed: dict[bytes, bytes | None] = {}

    # Searches

    def note(self, sort: int, text: str) -> None:
        self.head.fingerprints += _fingerprint(sort, text)

    def may_hold(self, sort: int, text: str) -> bool:
        return _fingerprint(sort, text) in self.head.fingerprints

    def newest_first(self) -> Iterator[Step]:
        hot = len(self.head.steps)
        yield from reversed(self.head.steps)
        if self.head.cold is not None:
            self.thaw()
            yield from reversed(self.head.steps[:-hot])

    def holds(self, kind: int, event_id: str, since_ts: int) -> bool:
        """Is this a duplicate? A spent id counts only if its event is from `since_ts` on."""
        if not self.may_hold(kind, event_id):
            return False
        head = self.head
        return (
            any(e.id == event_id and e.kind == kind for e in head.pending)
            or any(e.id == event_id and e.kind == kind and e.ts >= since_ts for e in head.spent)
            or any(
                e.id == event_id and e.kind == kind
                for step in self.newest_first()
                for e in events_of(step)
            )
        )

    def request(self, request_id: str) -> Step | None:
        if self.may_hold(REQUEST, request_id):
            for step in self.newest_first():
                if step.id == request_id and step.kind == REQUEST:
                    return step
        return None

    def impression(self, impression_id: str) -> Placed | None:
        if self.may_hold(IMPRESSION, impression_id):
            for step in self.newest_first():
                for impression in step.impressions:
                    if impression.id == impression_id:
                        return step, impression
        return None

    def action(self, action_id: str) -> Issued | None:
        if self.may_hold(ACTION, action_id):
            for step in self.newest_first():
                for issued in step.issued:
                    if issued.id == action_id:
                        return issued
        return None

    def awaiting(self, request_id: str) -> list[Step]:
        if not self.may_hold(AWAITED, request_id):
            return []
        self.thaw()
        return [step for step in self.head.steps if step.awaits == request_id]

    # Steps and trajectories

    def insert(self, step: Step, window_ms: int) -> None:
        steps = self.head.steps
        index = len(steps)
        if steps and step.ts <= steps[-1].ts:
            if step.ts <= steps[0].ts:
                self.thaw()
            index = bisect_left(steps, _order(step), key=_order)
        steps.insert(index, step)
        self._renumber(index, window_ms)

    def remove(self, step: Step, window_ms: int) -> None:
        self.thaw()
        index = bisect_left(self.head.steps, _order(step), key=_order)
        del self.head.steps[index]
        self._renumber(index, window_ms)

    def _renumber(self, start: int, window_ms: int) -> None:
        steps = self.head.steps
        for index in range(start, len(steps)):
            step, before = steps[index], steps[index - 1]
            follows = index > 0 and step.ts - before.ts <= window_ms
            step.position = (before.position + 1) % MAX_STEPS if follows else 0

    def is_open(self, step: Step) -> bool:
        """Is the step in the newest trajectory? It must have come from a search of this ledger."""
        steps = self.head.steps
        return _order(step) >= _order(steps[max(0, len(steps) - 1 - steps[-1].position)])

    def first_end_ts(self) -> int:
        """The time of the oldest trajectory's last step. There must be a step."""
        cold, steps = self.head.cold, self.head.steps
        if cold is not None and cold.first_end_ts is not None:
            return cold.first_end_ts
        if steps[-1].position >= len(steps) - 1:
            return steps[-1].ts
        return steps[self._first_length() - 1].ts

    def _first_length(self) -> int:
        steps = self.head.steps
        return next((i for i in range(1, len(steps)) if steps[i].position == 0), len(steps))

    def pop_trajectory(self) -> list[Step]:
        """Takes out the oldest trajectory. Its events become spent."""
        self.thaw()
        head, length = self.head, self._first_length()
        steps = head.steps[:length]
        del head.steps[:length]
        events = [event for step in steps for event in events_of(step)]
        head.held -= len(events)
        head.spent += events
        return steps

    def forget(self, before_ts: int) -> None:
        """Drops the spent ids of older events."""
        head = self.head
        kept = [event for event in head.spent if event.ts >= before_ts]
        if len(kept) < len(head.spent):
            head.spent = kept
            self._refresh_fingerprints()

    def _refresh_fingerprints(self) -> None:
        self.thaw()
        head = self.head
        ids = [(e.kind, e.id) for e in head.spent] + [(e.kind, e.id) for e in head.pending]
        for step in head.steps:
            ids += [(event.kind, event.id) for event in events_of(step)]
            ids += [(ACTION, issued.id) for issued in step.issued]
            if step.awaits is not None:
                ids.append((AWAITED, step.awaits))
        head.fingerprints = b"".join([_fingerprint(sort, text) for sort, text in ids])

    # Rows

    def thaw(self) -> None:
        """Brings every step into `head.steps`."""
        head = self.head
        if head.cold is not None:
            keys = [self._page_key(page) for page in range(head.cold.pages)]
            self._thawed = dict(zip(keys, self._store.get_many(keys), strict=True))
            pages = self._thawed.values()
            head.steps[:0] = [step for page in pages for step in _decode_page(page or b"")]
            head.cold = None

    def spare_steps(self) -> int:
        """How many of the oldest steps in the main row are ready to move to pages."""
        return max(0, len(self.head.steps) - HOT_STEPS) // PAGE_STEPS * PAGE_STEPS

    def freeze(self, model_tag: int | None, carry: bytes, changes: Changes) -> None:
        """Moves the spare steps to pages; `carry` is the filter's state after the last of them."""
        head, count = self.head, self.spare_steps()
        cold = head.cold or Cold(0, 0, None)
        frozen = head.steps[:count]
        if cold.first_end_ts is None and (length := self._first_length()) <= count:
            cold.first_end_ts = frozen[length - 1].ts
        for start in range(0, count, PAGE_STEPS):
            key, page = self._page_key(cold.pages), _encode(frozen[start : start + PAGE_STEPS])
            if self._thawed.pop(key, None) != page:
                changes[key] = page
            cold.pages += 1
        cold.latest_ts = max(cold.latest_ts, *[e.ts for step in frozen for e in events_of(step)])
        cold.model_tag, cold.carry = model_tag, carry
        head.cold = cold
        del head.steps[:count]

    def save(self, changes: Changes) -> bool:
        """Adds the key's rows to `changes`, and says whether anything is left of it."""
        head = self.head
        for key in self._thawed:
            changes[key] = None
        alive = bool(head.steps or head.pending or head.spent)
        if alive:
            changes[LEDGER + self.key] = _encode(head)
        elif self.stored:
            changes[LEDGER + self.key] = None
        return alive

    def _page_key(self, page: int) -> bytes:
        return PAGE + self.key + page.to_bytes(2)
