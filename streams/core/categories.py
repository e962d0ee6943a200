"""Finds the category of an event that states none (docs/sources.md, "Events without a category").

Feedback that names an impression takes the impression's category. A user's rows lie side by side
in the table, so they are searched, and traffic that states its categories pays for no index. If
the impression has not come, the feedback waits in a row of its own: until it does, or until the
watermark says that it will not. After that, and for every other event, the catalogue is asked.
Feedback that names only an item, which the catalogue lacks, waits for the watermark too, and takes
the category of that item's latest impression.

What leaves here is joined exactly as if it had stated its category, and is counted only then.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from hashlib import blake2b
from typing import NamedTuple

from msgspec import msgpack
from sortedcontainers import SortedList

from streams.core.attribution import agree
from streams.core.state.key_states import stored_keys
from streams.core.state.keyed import KeyState
from streams.core.state.rows import SeenEvent, Step, Waiting, impressions_of
from streams.core.state.store import WAITING, Changes, KeyValueStore
from streams.core.state.users import KeyName
from streams.messages.inputs import (
    CLICK,
    IMPRESSION,
    KIND_NAMES,
    NO_CATEGORY,
    NO_USER,
    PURCHASE,
    REQUEST,
    Event,
    Refusal,
)
from streams.messages.outputs import Source
from streams.serde.events import parse_screened
from streams.serving import Serving

_decode_row = msgpack.Decoder(Waiting).decode


class _Due(NamedTuple):
    ts: int
    user_id: str
    row_key: bytes


def fill_category(event: Event, catalog: Mapping[str, str]) -> None:
    """Feedback that the catalogue does not list keeps `NO_CATEGORY`. An ad is refused."""
    if event.kind not in (REQUEST, IMPRESSION):
        event.category_id = catalog.get(event.item or "", NO_CATEGORY)
        return
    for ad in event.ads:
        if ad.category_id is None:
            ad.category_id = catalog.get(f"{ad.item_id}")
        if ad.category_id is None:
            cause = "the catalog does not list" if catalog else "no catalog lists"
            raise Refusal("malformed", f"category_id is missing, and {cause} item {ad.item_id!r}")
    if event.ads:
        event.category_id = f"{event.ads[0].category_id}"


class Categories:
    def __init__(self, serving: Serving, store: KeyValueStore, catalog: Mapping[str, str]) -> None:
        self._store = store
        self._catalog = catalog
        self._window_ms = serving.window_ms
        self._grace_ms = serving.grace_ms
        self.waiting: dict[str, dict[bytes, Event]] = {}
        """By user and row key. It mirrors the rows, which hold two graces of such feedback."""
        self._by_time: SortedList[_Due] = SortedList()
        for row_key, row in store.scan(WAITING):
            self._remember(row_key, _event(_decode_row(row)))

    def reload(self, rows: Changes) -> None:
        for row_key, row in rows.items():
            event = _event(_decode_row(row or b""))
            self.waiting[event.user_id][row_key] = event

    def fill(self, event: Event) -> None:
        fill_category(event, self._catalog)

    def follows_impression(self, event: Event) -> bool:
        if event.kind not in (CLICK, PURCHASE) or event.user_id == NO_USER:
            return False
        return event.names is not None or bool(event.item and event.item not in self._catalog)

    def resolve(
        self,
        new: list[Event],
        shown_to: set[str],
        crowds: Container[str],
        key_states: dict[KeyName, KeyState],
        watermarks: tuple[int, int],
        changes: Changes,
    ) -> list[Event]:
        """The feedback, new or waiting, whose category is now settled. The rest waits.

        `key_states` hold the batch's other events, which gave the users in `shown_to` a step.
        `watermarks` are those before and after the batch. A crowd has too many keys to search.
        """
        before, after = watermarks
        for event in new:
            event.punctual = event.ts >= before
        given_up_before = after - 2 * self._grace_ms
        due = self._by_time.irange(maximum=_Due(given_up_before, "", b""), inclusive=(True, False))
        asking: dict[str, dict[bytes, Event]] = defaultdict(dict)
        for _, user, row_key in due:
            asking[user][row_key] = self.waiting[user][row_key]
        for user in sorted(shown_to & self.waiting.keys()):
            asking[user] |= self.waiting[user]
        for place, event in enumerate(new):
            asking[event.user_id][_row_key(event, place)] = event
        settled = []
        for user, states in self._states_of(asking, crowds, key_states):
            for row_key, event in asking[user].items():
                stored = row_key in self.waiting.get(user, ())
                given_up = event.ts < max(given_up_before, before - self._window_ms)
                if (category := self._inherited(event, states, given_up=given_up)) is not None:
                    event.category_id = category
                elif given_up or user in crowds:
                    self.fill(event)
                else:
                    if not stored:
                        self._remember(row_key, event)
                        changes[row_key] = _row(event)
                    continue
                if stored:
                    self.drop(user, row_key, changes)
                settled.append(event)
        return settled

    def drop(self, user_id: str, row_key: bytes, changes: Changes) -> None:
        event = self.waiting[user_id].pop(row_key)
        self._by_time.remove(_Due(event.ts, user_id, row_key))
        if not self.waiting[user_id]:
            del self.waiting[user_id]
        changes[row_key] = None

    def _remember(self, row_key: bytes, event: Event) -> None:
        self.waiting.setdefault(event.user_id, {})[row_key] = event
        self._by_time.add(_Due(event.ts, event.user_id, row_key))

    def _states_of(
        self,
        users: Mapping[str, object],
        crowds: Container[str],
        key_states: dict[KeyName, KeyState],
    ) -> Iterator[tuple[str, list[KeyState]]]:
        """Each user's keys, by category. Those that the batch has not loaded are only read."""
        loaded: dict[str, dict[bytes, KeyState]] = {user: {} for user in users}
        for (user, _), key_state in key_states.items() if users else ():
            if user in loaded:
                loaded[user][key_state.key] = key_state
        for user, states in loaded.items():
            if user in crowds:
                yield user, []
                continue
            for stored in stored_keys(self._store, user):
                states.setdefault(stored.key, stored)
            yield user, sorted(states.values(), key=lambda state: state.category_id)

    def _inherited(self, event: Event, states: list[KeyState], *, given_up: bool) -> str | None:
        """Of several impressions that fit: that of its item, and then the last before it."""
        if event.names is None and not given_up:
            return None
        ts, ranked, doubtful = event.ts, [], False
        latest_ts = ts + self._grace_ms * (event.names is not None)
        for state in states:
            for step_ts, ad in _candidates(state, event):
                if ad.ts <= latest_ts and ts <= max(ad.ts, step_ts) + self._window_ms:
                    same_item = ad.item is not None and ad.item == event.item
                    ranked.append((same_item, ad.ts <= ts, -abs(ts - ad.ts), state.category_id))
                    doubtful |= len(ranked) > 1 or not agree(ad.item, event.item)
        if not ranked or (doubtful and not given_up):
            return None
        return max(ranked)[-1]


def _candidates(state: KeyState, event: Event) -> list[tuple[int, Step | SeenEvent]]:
    """The key's impressions, open or sealed, that the event may mean, with their steps' times."""
    sealed = [ad for ad in state.head.seen if ad.kind == IMPRESSION]
    if event.names is not None:
        placed = state.impressions(event.names)
        sealed = [ad for ad in sealed if ad.id == event.names]
    else:
        state.load()
        every = ((step, ad) for step in state.head.steps for ad in impressions_of(step))
        placed = [(step, ad) for step, ad in every if ad.item == event.item]
        sealed = [ad for ad in sealed if ad.item == event.item]
    return [*((step.ts, ad) for step, ad in placed), *((ad.ts, ad) for ad in sealed)]


def _row_key(event: Event, place: int) -> bytes:
    """The lines of an order share their origin, so the place in the batch tells them apart."""
    name = b"%b%a%d" % (event.raw or b"", event.origin, place)
    return WAITING + blake2b(name, digest_size=16).digest()


def _row(event: Event) -> bytes:
    place = (0, 0) if isinstance(event.origin, Source) else event.origin
    return msgpack.encode(Waiting(event.kind, event.raw or b"", place, event.punctual))


def _event(row: Waiting) -> Event:
    event = parse_screened(KIND_NAMES[row.kind], row.raw, row.origin)
    event.punctual = row.punctual
    return event
