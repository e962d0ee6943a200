"""One key's unsealed events, in order of time whatever order they came in.

An event must cost the same on a long trajectory as on a short one. So once a key keeps coming back,
only its last step is decoded with its main row. Up to a page of steps before it ride along encoded,
on a shelf, and older ones lie in page rows. They are loaded only when a search runs that far back,
and fingerprints of all ids keep most searches from starting at all.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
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
SHORT_STEPS, PAGE_STEPS = 3, 16

ACTION, AWAITED = 4, 5
"""Sorts of id beside the kinds of event."""

Placed = tuple[Step, Impression]

_encode = msgpack.Encoder().encode
decode_head = msgpack.Decoder(Head).decode
_decode_page = msgpack.Decoder(list[Step]).decode
_NOT_READ = Head([], (), (), b"", 0, (), None)
"""Stands in only within `KeyStates.load`."""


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


def _latest_ts(steps: list[Step]) -> int:
    """Of any of their events."""
    latest = steps[-1].ts
    for step in steps:
        for impression in step.impressions:
            if impression.ts > latest:
                latest = impression.ts
            if impression.credits:
                latest = max(latest, *[credit.ts for credit in impression.credits])
    return latest


def _first_length(steps: list[Step]) -> int:
    """How many of them are in the first one's trajectory."""
    if steps[-1].position >= len(steps) - 1:
        return len(steps)
    return next(i for i in range(1, len(steps)) if steps[i].position == 0)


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
        decoded = reversed(head.steps)
        return decoded if head.spilled is None else chain(decoded, self._spilled_newest_first())

    def _spilled_newest_first(self) -> Iterator[Step]:
        while self.head.spilled is not None:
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
        return steps[_first_length(steps) - 1].ts

    def pop_trajectory(self) -> list[Step]:
        """Takes out the oldest trajectory. Its steps must then be given to `forget`."""
        self.load()
        head = self.head
        length, held = _first_length(head.steps), head.held
        steps, head.steps = head.steps[:length], head.steps[length:]
        for step in steps:
            held -= (step.kind == REQUEST) + len(step.impressions) + step.clicks + step.purchases
        head.held = held
        return steps

    def forget(self, before_ts: int, sealed: list[Step]) -> None:
        """The events of sealed steps are kept as seen, and older ids are dropped."""
        head = self.head
        if sealed and _latest_ts(sealed) >= before_ts:
            head.seen += tuple(chain.from_iterable(map(events_of, sealed)))
        kept = tuple([event for event in head.seen if event.ts >= before_ts]) if head.seen else ()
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

    def is_worth_spilling(self) -> bool:
        """Shelving pays only if the key is read again and again, which a new one seldom is."""
        if self.head.spilled is not None:
            return len(self.head.steps) > 1
        return len(self.head.steps) > (SHORT_STEPS if self.stored else PAGE_STEPS)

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
        if spilled.first_end_ts is None and (length := _first_length(head.steps)) <= count:
            spilled.first_end_ts = head.steps[length - 1].ts
        if shelved := head.steps[:count]:
            spilled.shelf += map(Raw, map(_encode, shelved))
            spilled.latest_ts = max(spilled.latest_ts, _latest_ts(shelved))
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

    def save(self, changes: Changes) -> int:
        """Adds the key's rows to `changes`. Returns by how much the number of keys grows."""
        head = self.head
        if self._loaded:
            changes |= dict.fromkeys(self._loaded)
        if head.steps or head.pending or head.seen:
            changes[KEY_STATE + self.key] = _encode(head)
            return 0 if self.stored else 1
        if self.stored:
            changes[KEY_STATE + self.key] = None
            return -1
        return 0

    def _page_key(self, page: int) -> bytes:
        return PAGE + self.key + page.to_bytes(2)


class KeyStates(dict[KeyName, KeyState]):
    """The keys that a batch has loaded."""

    def __init__(self, store: KeyValueStore) -> None:
        self._store = store

    def load(self, names: Iterable[KeyName]) -> list[KeyState]:
        """Reads those that are new in one request to the table."""
        store, states, new = self._store, [], []
        for name in names:
            if (state := self.get(name)) is None:
                state = self[name] = KeyState(encode(name), name[0], name[1], _NOT_READ, store)
                new.append(state)
            states.append(state)
        rows = store.get_many([KEY_STATE + state.key for state in new]) if new else []
        for state, row in zip(new, rows, strict=True):
            if row is None:
                state.head, state.stored = Head([], (), (), b"", 0, (), None), False
            else:
                state.head = decode_head(row)
        return states
