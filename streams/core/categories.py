"""Finds the category of an event that states none (docs/sources.md, "Events without a category").

Feedback that names an impression takes the impression's category. A user's rows lie side by side
in the table, so they are searched, and traffic that states its categories pays for no index. If
the impression has not come, the feedback waits in a row of its own: until it does, or until the
watermark says that it will not. After that, and for every other event, the catalogue is asked.

What leaves here is joined exactly as if it had stated its category, and is counted only then.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import NamedTuple

from msgspec import msgpack
from sortedcontainers import SortedList

from streams.core.state.keyed import KeyState, decode_head
from streams.core.state.rows import Waiting
from streams.core.state.store import KEY_STATE, WAITING, Changes, KeyValueStore
from streams.core.state.users import KeyName, key_name, user_prefix
from streams.messages.inputs import (
    CLICK,
    IMPRESSION,
    KIND_NAMES,
    NO_CATEGORY,
    PURCHASE,
    REQUEST,
    Event,
    Refusal,
)
from streams.messages.outputs import Source
from streams.serde.events import by_category, parse_screened
from streams.serving import Serving

_decode_row = msgpack.Decoder(Waiting).decode


class _Due(NamedTuple):
    ts: int
    user_id: str
    row_key: bytes


def fill_category(event: Event, catalog: Mapping[str, str]) -> None:
    """Feedback that the catalogue does not list keeps `NO_CATEGORY`. An ad is refused."""
    if event.kind not in (REQUEST, IMPRESSION):
        item = event.item if type(event.item) in (str, int) else ""
        event.ads = {catalog.get(f"{item}", NO_CATEGORY): []}
        return
    ads = event.ads[NO_CATEGORY]
    for ad in ads:
        if ad.category_id is None:
            ad.category_id = catalog.get(f"{ad.item_id}")
        if ad.category_id is None:
            cause = "the catalog does not list" if catalog else "no catalog lists"
            raise Refusal("malformed", f"category_id is missing, and {cause} item {ad.item_id!r}")
    event.ads = by_category(ads)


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
        return event.names is not None and event.kind in (CLICK, PURCHASE)

    def resolve(
        self,
        new: list[Event],
        shown_to: set[str],
        key_states: dict[KeyName, KeyState],
        watermarks: tuple[int, int],
        changes: Changes,
    ) -> list[Event]:
        """The feedback, new or waiting, whose category is now settled. The rest waits.

        `key_states` hold the batch's other events, which gave the users in `shown_to` a step.
        `watermarks` are those before and after the batch.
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
        for user, states in self._states_of(asking, key_states):
            for row_key, event in asking[user].items():
                stored = row_key in self.waiting.get(user, ())
                if (category := self._inherited(event, states, before)) is not None:
                    event.ads = {category: []}
                elif event.ts < given_up_before or event.ts < before - self._window_ms:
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
        self, users: Mapping[str, object], key_states: dict[KeyName, KeyState]
    ) -> Iterator[tuple[str, list[KeyState]]]:
        """Each user's keys, by category. Those that the batch has not loaded are only read."""
        loaded: dict[str, dict[bytes, KeyState]] = {user: {} for user in users}
        for (user, _), key_state in key_states.items() if users else ():
            if user in loaded:
                loaded[user][key_state.key] = key_state
        for user, states in loaded.items():
            for row_key, row in self._store.scan(KEY_STATE + user_prefix(user)):
                if (key := row_key[1:]) not in states:
                    states[key] = KeyState(key, *key_name(key), decode_head(row), self._store)
            yield user, sorted(states.values(), key=lambda state: state.category_id)

    def _inherited(self, event: Event, states: list[KeyState], watermark: int) -> str | None:
        if not event.punctual:
            # A repeat goes where the first went, whose impression may be forgotten or new.
            since_ts = watermark - self._window_ms
            for state in states:
                if state.may_hold(event.kind, event.id) and state.first_of(
                    event.kind, event.id, since_ts
                ):
                    return state.category_id
        return next((state.category_id for state in states if self._reaches(event, state)), None)

    def _reaches(self, event: Event, state: KeyState) -> bool:
        """Does the key hold its impression, open or sealed, at a time that it can reach?"""
        name = event.names or ""
        if not state.may_hold(IMPRESSION, name):
            return False
        if (placed := state.impression(name)) is not None:
            shown_ts, step_ts = placed[1].ts, placed[0].ts
        elif (sealed := state.first_of(IMPRESSION, name, 0)) is not None:
            shown_ts = step_ts = sealed.ts
        else:
            return False
        return shown_ts - self._grace_ms <= event.ts <= max(shown_ts, step_ts) + self._window_ms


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
