"""One key's unsealed events, in order of time whatever order they came in.

An event must cost the same on a long trajectory as on a short one. So once a key has more than a
few steps, only its last is decoded with its main row. The few before it ride along encoded, on a
shelf, and older ones lie in page rows. They are loaded only when a search runs that far back, and
fingerprints of all ids keep most searches from starting at all.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from zlib import crc32

from msgspec import Raw, Struct, msgpack

from streams.core.state.rows import (
    Head,
    Impression,
    IssuedAction,
    SeenEvent,
    Spilled,
    Step,
    variant,
)
from streams.core.state.store import KEY_STATE, PAGE, Changes, KeyValueStore
from streams.core.state.users import KeyName
from streams.messages.inputs import IMPRESSION, REQUEST
from streams.messages.outputs import encode

MAX_STEPS = 500
SHORT_STEPS, PAGE_STEPS = 3, 6

ACTION, AWAITED = 4, 5
"""Sorts of id beside the kinds of event."""

Placed = tuple[Step, Impression]

_encode = msgpack.Encoder().encode
decode_head = msgpack.Decoder(Head).decode
_decode_page = msgpack.Decoder(list[Step]).decode


def fingerprint(sort: int, text: str) -> bytes:
    return crc32(text.encode(), sort).to_bytes(4)


def _order(step: Step) -> tuple[int, int, str, tuple[str, ...]]:
    shown = variant(step.impressions[0]) if step.kind == IMPRESSION else ()
    return step.ts, step.kind, step.id, shown


def events_of(step: Step) -> Iterator[SeenEvent]:
    """Those that no receipt remembers."""
    if step.kind == REQUEST:
        yield SeenEvent(step.ts, REQUEST, step.id)
    for ad in step.impressions:
        yield SeenEvent(ad.ts, IMPRESSION, ad.id, None, ad.item, ad.advertiser, ad.request)
        for credit in ad.credits:
            if credit.line is None and credit.kind != IMPRESSION:
                yield SeenEvent(credit.ts, credit.kind, credit.id)


def _latest_ts(step: Step) -> int:
    latest = step.ts
    for impression in step.impressions:
        if impression.ts > latest:
            latest = impression.ts
        for credit in impression.credits:
            if credit.ts > latest:
                latest = credit.ts
    return latest


class KeyState(Struct, eq=False, gc=False):
    key: bytes
    user_id: str
    category_id: str
    head: Head
    _store: KeyValueStore
    stored: bool = True
    changed_ms: int | None = None
    """If this batch has changed its open trajectory: the event time at which that became known."""
    reissued: bool = False
    """It gets a new action although its user has done nothing."""
    carry: bytes | None = None
    """The filter's state before the last step, if this batch has worked that out."""
    _loaded: dict[bytes, bytes | None] | None = None
    """The page rows whose steps are decoded."""

    # Searches

    def note(self, sort: int, text: str) -> None:
        self.head.fingerprints += fingerprint(sort, text)

    def may_hold(self, sort: int, text: str) -> bool:
        return self.head.fingerprints.find(fingerprint(sort, text)) >= 0

    def newest_first(self) -> Iterator[Step]:
        head = self.head
        yield from reversed(head.steps)
        while head.spilled is not None:
            yield from reversed(self.load_more())

    def namesakes(self, kind: int, event_id: str, since_ts: int) -> Iterator[SeenEvent]:
        """The events of this kind and id. A sealed one counts only from `since_ts` on."""
        if self.may_hold(kind, event_id):
            held = chain(
                (event for event in self.head.seen if event.ts >= since_ts),
                (event for step in self.newest_first() for event in events_of(step)),
            )
            yield from (event for event in held if event.id == event_id and event.kind == kind)

    def request(self, request_id: str) -> Step | None:
        if self.may_hold(REQUEST, request_id):
            for step in self.newest_first():
                if step.id == request_id and step.kind == REQUEST:
                    return step
        return None

    def impressions(self, impression_id: str) -> list[Placed]:
        """Nearly always there is one, among the newest. The search ends once it has them all."""
        found: list[Placed] = []
        if count := self.head.fingerprints.count(fingerprint(IMPRESSION, impression_id)):
            for step in self.newest_first():
                for impression in step.impressions:
                    if impression.id == impression_id:
                        found.append((step, impression))
                if len(found) >= count:
                    break
        return found

    def action(self, action_id: str) -> IssuedAction | None:
        steps = self.head.steps
        if steps and (newest := steps[-1].issued) and newest[0].id == action_id:
            return newest[0]  # as nearly always, and without starting a search
        if self.may_hold(ACTION, action_id):
            for step in self.newest_first():
                for issued in step.issued:
                    if issued.id == action_id:
                        return issued
        return None

    def awaiting(self, request_id: str) -> list[Step]:
        if not self.may_hold(AWAITED, request_id):
            return []
        self.load()
        return [step for step in self.head.steps if step.awaits == request_id]

    # Steps and trajectories

    def insert(self, step: Step, window_ms: int) -> None:
        steps = self.head.steps
        if steps and step.ts <= steps[-1].ts:
            while self.head.spilled is not None and _order(step) <= _order(steps[0]):
                self.load_more()
            index = bisect_left(steps, _order(step), key=_order)
            steps.insert(index, step)
            self._renumber(index, window_ms)
        else:
            if steps and step.ts - steps[-1].ts <= window_ms:
                step.position = (steps[-1].position + 1) % MAX_STEPS
            steps.append(step)

    def remove(self, step: Step, window_ms: int) -> None:
        self.load()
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
        """Is the step in the newest trajectory? It must have come from a search of this key."""
        steps = self.head.steps
        return _order(step) >= _order(steps[max(0, len(steps) - 1 - steps[-1].position)])

    def first_end_ts(self) -> int:
        """The time of the oldest trajectory's last step. There must be a step."""
        spilled, steps = self.head.spilled, self.head.steps
        if spilled is not None and spilled.first_end_ts is not None:
            return spilled.first_end_ts
        if steps[-1].position >= len(steps) - 1:
            return steps[-1].ts
        return steps[self._first_length() - 1].ts

    def _first_length(self) -> int:
        steps = self.head.steps
        if steps[-1].position >= len(steps) - 1:
            return len(steps)
        return next(i for i in range(1, len(steps)) if steps[i].position == 0)

    def pop_trajectory(self) -> list[Step]:
        """Takes out the oldest trajectory. Its steps must then be given to `forget`."""
        self.load()
        head, length = self.head, self._first_length()
        steps = head.steps[:length]
        del head.steps[:length]
        for s in steps:
            head.held -= (s.kind == REQUEST) + len(s.impressions) + s.clicks + s.purchases
        return steps

    def forget(self, before_ts: int, sealed: list[Step]) -> None:
        """The events of sealed steps are kept as seen, and older ids are dropped."""
        head = self.head
        recent = [e for step in sealed if _latest_ts(step) >= before_ts for e in events_of(step)]
        kept = [event for event in head.seen + recent if event.ts >= before_ts]
        if sealed or len(kept) < len(head.seen):
            head.seen = kept
            self._refresh_fingerprints()

    def _refresh_fingerprints(self) -> None:
        head = self.head
        if not (head.steps or head.seen):
            head.fingerprints = b""
            return
        self.load()
        ids = [(event.kind, event.id) for event in head.seen]
        for step in head.steps:
            ids += [(event.kind, event.id) for event in events_of(step)]
            ids += [(ACTION, issued.id) for issued in step.issued]
            if step.awaits is not None:
                ids.append((AWAITED, step.awaits))
        head.fingerprints = b"".join([fingerprint(sort, text) for sort, text in ids])

    # Rows

    def load(self) -> None:
        """Brings every step into `head.steps`."""
        while self.head.spilled is not None:
            self.load_more()

    def load_more(self) -> list[Step]:
        """Brings in the shelf or, if that is empty, the pages. Returns their steps."""
        head, spilled = self.head, self.head.spilled
        if spilled is None:
            return []
        if spilled.shelf:
            steps, head.spilled = _decode_page(_encode(spilled.shelf)), spilled.paged
        else:
            keys = [self._page_key(page) for page in range(spilled.pages)]
            self._loaded = dict(zip(keys, self._store.get_many(keys), strict=True))
            steps = [step for page in self._loaded.values() for step in _decode_page(page or b"")]
            head.spilled = None
        head.steps[:0] = steps
        return steps

    def has_steps_to_spill(self) -> bool:
        """Most keys are sealed after a few steps, and shelving those costs more than it saves."""
        head = self.head
        return len(head.steps) > (SHORT_STEPS if head.spilled is None else 1)

    def steps_past_pages(self) -> int:
        """If the decoded steps would overfill the shelf: how many come after the last whole page.

        Pages are always full, so a key that was loaded is cut into the same pages again.
        """
        head = self.head
        shelved = len(head.spilled.shelf) % PAGE_STEPS if head.spilled else 0
        to_shelve = shelved + len(head.steps) - 1
        return 0 if to_shelve <= PAGE_STEPS else (to_shelve - 1) % PAGE_STEPS + 2

    def spill(self, keep: int, model_tag: int | None, carry: bytes, changes: Changes) -> None:
        """Shelves all but the last `keep` steps; `carry` is the filter's state before those.

        A full shelf moves to pages first. So the step before the last is never in a page.
        """
        head = self.head
        spilled, count = head.spilled, len(head.steps) - keep
        if spilled is None:
            spilled = head.spilled = Spilled(0, 0, None)
        elif len(spilled.shelf) % PAGE_STEPS == 0:  # full, or loaded
            self._page_out(spilled, changes)
            spilled = head.spilled = Spilled(
                spilled.pages, spilled.latest_ts, spilled.first_end_ts, paged=spilled
            )
        if spilled.first_end_ts is None and (length := self._first_length()) <= count:
            spilled.first_end_ts = head.steps[length - 1].ts
        for step in head.steps[:count]:
            spilled.shelf.append(Raw(_encode(step)))
            if (latest_ts := _latest_ts(step)) > spilled.latest_ts:
                spilled.latest_ts = latest_ts
        spilled.model_tag, spilled.carry = model_tag, carry
        del head.steps[:count]

    def _page_out(self, spilled: Spilled, changes: Changes) -> None:
        for start in range(0, len(spilled.shelf), PAGE_STEPS):
            key, page = (
                self._page_key(spilled.pages),
                _encode(spilled.shelf[start : start + PAGE_STEPS]),
            )
            if not self._loaded or self._loaded.pop(key, None) != page:
                changes[key] = page
            spilled.pages += 1
        spilled.shelf, spilled.paged = [], None

    def save(self, changes: Changes) -> bool:
        """Adds the key's rows to `changes`, and says whether anything is left of it."""
        head = self.head
        for key in self._loaded or ():
            changes[key] = None
        alive = bool(head.steps or head.pending or head.seen)
        if alive:
            changes[KEY_STATE + self.key] = _encode(head)
        elif self.stored:
            changes[KEY_STATE + self.key] = None
        return alive

    def _page_key(self, page: int) -> bytes:
        return PAGE + self.key + page.to_bytes(2)


class KeyStates(dict[KeyName, KeyState]):
    """The keys that a batch has loaded."""

    def __init__(self, store: KeyValueStore) -> None:
        self._store = store

    def load(self, names: list[KeyName]) -> None:
        store, new = self._store, [name for name in dict.fromkeys(names) if name not in self]
        keys = list(map(encode, new))
        rows = store.get_many([KEY_STATE + key for key in keys]) if keys else []
        for name, key, row in zip(new, keys, rows, strict=True):
            head = Head([], [], [], b"", 0, [], None) if row is None else decode_head(row)
            self[name] = KeyState(key, name[0], name[1], head, store, row is not None)
