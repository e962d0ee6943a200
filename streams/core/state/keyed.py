"""One key's unsealed events, in order of time whatever order they came in.

Nearly all keys are short, have one row, and are searched step by step. An event must cost little
more on a long trajectory. So its older steps lie in page rows, which stay unread unless their
fingerprints show that they may hold the id that is sought, or they are due to be sealed.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, starmap
from operator import attrgetter
from zlib import crc32

from msgspec import Struct, ValidationError, msgpack

from streams.core.state.nested_rows import flattened
from streams.core.state.rows import (
    Feedback,
    Head,
    IssuedAction,
    Paged,
    SeenEvent,
    Step,
    impressions_of,
    variant,
)
from streams.core.state.store import KEY_STATE, PAGE, Changes, KeyValueStore
from streams.messages.inputs import IMPRESSION, REQUEST

MAX_STEPS = 500
PAGE_STEPS = 8
_NEVER_PAGED = 2
"""The newest steps get most of the feedback."""
_MOST_UNINDEXED = 32

ACTION, AWAITED = 4, 5
"""Sorts of id beside the kinds of event."""

Placed = tuple[Step, Step]
"""A step, and an impression of it. Without requests they are the same."""

_encode = msgpack.Encoder().encode
_decode_head = msgpack.Decoder(Head).decode
_decode_page = msgpack.Decoder(list[Step]).decode


def _fingerprint(sort: int, text: str) -> bytes:
    return crc32(text.encode(), sort).to_bytes(4)


def _order(step: Step) -> tuple[int, int, str, tuple[str, str]]:
    return step.ts, step.kind, step.id, variant(step)


def _events_of(step: Step) -> Iterator[SeenEvent]:
    """Those that no receipt remembers."""
    if step.kind == REQUEST:
        yield SeenEvent(step.ts, REQUEST, step.id)
    for ad in impressions_of(step):
        yield SeenEvent(ad.ts, IMPRESSION, ad.id, None, ad.item, ad.advertiser, ad.request)
        for credit in ad.credits:
            if credit.line is None and credit.kind != IMPRESSION:
                yield SeenEvent(credit.ts, credit.kind, credit.id)


def _ids(steps: list[Step]) -> list[tuple[int, str]]:
    """All that can be searched for in them, each with its sort."""
    ids = [(step.kind, step.id) for step in steps]
    for step in steps:
        for issued in step.issued:
            ids.append((ACTION, issued.id))
        if step.awaits is not None:
            ids.append((AWAITED, step.awaits))
        if step.shown or step.credits:
            ids += [(IMPRESSION, ad.id) for ad in step.shown]
            money = [each for ad in impressions_of(step) for each in ad.credits]
            ids += [(each.kind, each.id) for each in money if each.line is None]
    return ids


def _latest_ts(steps: list[Step]) -> int:
    """Of any of their events."""
    latest = steps[-1].ts
    for step in steps:
        if step.credits or step.shown:
            for ad in impressions_of(step):
                latest = max(latest, ad.ts, *[credit.ts for credit in ad.credits])
    return latest


def _count_events(steps: list[Step]) -> int:
    count = len(steps)
    for step in steps:
        if step.credits or step.shown:
            count += len(step.shown) + step.clicks + step.purchases
    return count


def _first_length(steps: list[Step]) -> int:
    """How many of them are in the first one's trajectory."""
    if steps[-1].position >= len(steps) - 1:
        return len(steps)
    return next(i for i in range(1, len(steps)) if steps[i].position == 0)


class KeyState(Struct, eq=False, gc=False):
    key: bytes
    user_id: str
    category_id: str
    _store: KeyValueStore
    head: Head
    stored: bool = False
    changed_ms: int | None = None
    """If this batch has changed its open trajectory: the event time at which that became known."""
    reissued: bool = False
    """It gets a new action although its user has done nothing."""
    _loaded: dict[bytes, bytes | None] | None = None
    """The page rows whose steps are decoded."""
    _index: set[tuple[int, str]] | None = None
    """The ids in the decoded steps, where those are many. It may also have some that have left."""

    # Searches

    def _searched_for(self, sort: int, text: str) -> list[Step]:
        """The steps among which this id may be: all that are decoded by then, or none."""
        head = self.head
        if head.paged is not None and head.paged.fingerprints.find(_fingerprint(sort, text)) >= 0:
            self.load()
        if len(head.steps) <= _MOST_UNINDEXED:
            return head.steps
        if self._index is None:
            self._index = set(_ids(head.steps))
        return head.steps if (sort, text) in self._index else []

    def may_hold(self, kind: int, ad_id: str) -> bool:
        """Nearly every request and impression is new, which this tells cheaply."""
        for step in self._searched_for(kind, ad_id):
            if step.id == ad_id or step.shown:
                return True
        return self.head.seen != ()

    def namesakes(self, kind: int, ad_id: str, since_ts: int, ended: int) -> list[Step | SeenEvent]:
        """The requests or impressions with this id.

        One that is sealed, or is in the `ended` oldest steps, counts only from `since_ts` on.
        """
        held: list[Step | SeenEvent] = [ad for ad in self.head.seen if ad.ts >= since_ts]
        for at, step in enumerate(self._searched_for(kind, ad_id)):
            if step.id == ad_id or step.shown:
                held += [ad for ad in (step, *step.shown) if at >= ended or ad.ts >= since_ts]
        return [ad for ad in held if ad.id == ad_id and ad.kind == kind]

    def money_without_receipt(self, kind: int, money_id: str) -> bool:
        """Does it hold or remember such a click or purchase, from before there were receipts?"""
        held: list[Feedback | SeenEvent] = [*self.head.seen]
        money = list(self.head.pending)
        for step in self._searched_for(kind, money_id):
            for ad in impressions_of(step):
                money += ad.credits
        held += [each for each in money if each.line is None]
        return any(each.id == money_id and each.kind == kind for each in held)

    def request(self, request_id: str) -> Step | None:
        for step in reversed(self._searched_for(REQUEST, request_id)):
            if step.id == request_id and step.kind == REQUEST:
                return step
        return None

    def impressions(self, impression_id: str) -> list[Placed]:
        """Newest first."""
        found: list[Placed] = []
        for step in reversed(self._searched_for(IMPRESSION, impression_id)):
            if step.shown:
                found += [(step, ad) for ad in step.shown if ad.id == impression_id]
            elif step.id == impression_id and step.kind == IMPRESSION:
                found.append((step, step))
        return found

    def action(self, action_id: str) -> IssuedAction | None:
        for step in reversed(self._searched_for(ACTION, action_id)):
            if step.issued:
                for issued in step.issued:
                    if issued.id == action_id:
                        return issued
        return None

    def awaiting(self, request_id: str) -> list[Step]:
        return [
            step for step in self._searched_for(AWAITED, request_id) if step.awaits == request_id
        ]

    # Steps and trajectories

    def insert(self, step: Step, window_ms: int) -> Step | None:
        """Returns the step before it, if there is one."""
        steps = self.head.steps
        if self._index is not None:
            self._index.update(_ids([step]))
        if not steps:
            steps.append(step)
            return None
        if (gap_ms := step.ts - (before := steps[-1]).ts) > 0:
            if gap_ms <= window_ms:
                step.position = (before.position + 1) % MAX_STEPS
            steps.append(step)
            return before
        if _order(step) <= _order(steps[0]):
            self.load()
        index = bisect_left(steps, _order(step), key=_order)
        steps.insert(index, step)
        self._renumber(index, window_ms)
        return steps[index - 1] if index else None

    def answer(self, request: Step, impression: Step) -> None:
        request.shown += (impression,)
        if self._index is not None:
            self._index.add((IMPRESSION, impression.id))

    def remove(self, step: Step, window_ms: int) -> None:
        self.load()
        index = self.head.steps.index(step)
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
        return step in steps[-1 - steps[-1].position :]

    def first_end_ts(self) -> int:
        """The time of the oldest trajectory's last step. There must be a step."""
        paged, steps = self.head.paged, self.head.steps
        if paged is not None and paged.first_end_ts is not None:
            return paged.first_end_ts
        return steps[_first_length(steps) - 1].ts

    def pop_trajectory(self) -> list[Step]:
        """Takes out the oldest trajectory. Its steps must then be given to `forget`."""
        self.load()
        head = self.head
        steps = head.steps[: _first_length(head.steps)]
        del head.steps[: len(steps)]
        head.held -= _count_events(steps)
        return steps

    def ended_before(self, ts: int) -> list[Step]:
        """The steps of the trajectories that ended before this time. They stay in the key."""
        steps = self.head.steps
        if not steps or self.first_end_ts() >= ts:
            return []
        self.load()
        first = bisect_left(steps, ts, key=attrgetter("ts"))
        return steps[: first - steps[first].position] if first < len(steps) else steps[:]

    def held_without(self, ended: list[Step], settled_before_ts: int) -> int:
        """`head.held`, less these steps, and less the waiting money from before this time."""
        pending = self.head.pending
        settled = sum([each.ts < settled_before_ts for each in pending if each.kind != IMPRESSION])
        return self.head.held - _count_events(ended) - settled

    def forget(self, before_ts: int, sealed: list[Step]) -> None:
        """The events of sealed steps are kept as seen, and older ids are dropped."""
        head = self.head
        if sealed and _latest_ts(sealed) >= before_ts:
            head.seen += tuple(chain.from_iterable(map(_events_of, sealed)))
        if head.seen:
            head.seen = tuple([event for event in head.seen if event.ts >= before_ts])

    # Rows

    def read(self, row: bytes) -> Head:
        try:
            self.head = _decode_head(row)
        except ValidationError:
            self.head = flattened(row, self._read_pages)
        self.stored = True
        return self.head

    def load(self) -> None:
        """Brings every step into `head.steps`."""
        if (paged := self.head.paged) is not None:
            pages = map(_decode_page, self._read_pages(paged.pages))
            self.head.steps[:0], self.head.paged = chain.from_iterable(pages), None
            self._index = None

    def _read_pages(self, count: int) -> list[bytes]:
        keys = list(map(self._page_key, range(count)))
        self._loaded = dict(zip(keys, self._store.get_many(keys), strict=True))
        return [page or b"" for page in self._loaded.values()]

    def steps_to_page(self) -> int:
        """Pages are always full, so a key that was loaded is cut into the same pages again."""
        return (len(self.head.steps) - _NEVER_PAGED) // PAGE_STEPS * PAGE_STEPS

    def page_out(self, model_tag: int | None, carry: bytes, changes: Changes) -> None:
        """Moves `steps_to_page` steps to pages. `carry` is the filter's state after them."""
        head, count = self.head, self.steps_to_page()
        old = head.steps[:count]
        paged = head.paged = head.paged or Paged(0, 0, None, b"")
        if paged.first_end_ts is None and (length := _first_length(head.steps)) <= count:
            paged.first_end_ts = old[length - 1].ts
        paged.latest_ts = max(paged.latest_ts, _latest_ts(old))
        paged.fingerprints += b"".join(starmap(_fingerprint, _ids(old)))
        paged.model_tag, paged.carry = model_tag, carry
        for start in range(0, count, PAGE_STEPS):
            key, page = self._page_key(paged.pages), _encode(old[start : start + PAGE_STEPS])
            if not self._loaded or self._loaded.pop(key, None) != page:
                changes[key] = page
            paged.pages += 1
        del head.steps[:count]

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


def overfull(key_states: list[KeyState]) -> list[KeyState]:
    """Those that have steps to page."""
    most = PAGE_STEPS + _NEVER_PAGED
    return [key_state for key_state in key_states if len(key_state.head.steps) >= most]
