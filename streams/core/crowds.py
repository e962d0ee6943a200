"""Finds the ids that have far more traffic than a person: a shared `0`, or a crawler.

Such a crowd would swamp whichever arm it fell in, so it is in none and gets δ = 1. The counts are
only in memory, and start again with each window and after a restart. A crowd is stored.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter

from streams.core.state.store import CROWD, Changes, KeyValueStore
from streams.messages.inputs import NO_USER, Event

MOST_EVENTS, MOST_ORDERS = 1_500, 100
"""Of a person, within one window."""
_MOST_CROWDS = 100
"""In a partition. Clients are told of each, so the one heard from longest ago makes room."""
_MOST_COUNTED, _KEPT_COUNTS = 50_000, 5_000
_TS, _USER = attrgetter("ts"), attrgetter("user_id")


class _Tally:
    def __init__(self, limit: int, window_ms: int) -> None:
        self._limit, self._window_ms = limit, window_ms
        self._by_window: dict[int, Counter[str]] = defaultdict(Counter)

    def add(self, events: list[Event]) -> dict[str, int]:
        """Takes them in order of time. Returns the users who are at the limit, and when."""
        found: dict[str, int] = {}
        start = 0
        while start < len(events):
            number = events[start].ts // self._window_ms
            end = bisect_left(events, (number + 1) * self._window_ms, start, key=_TS)
            users, counts = list(map(_USER, events[start:end])), self._by_window[number]
            counts.update(users)
            if max(map(counts.__getitem__, users)) >= self._limit:
                found |= {user: events[end - 1].ts for user in users if counts[user] >= self._limit}
            if len(counts) > _MOST_COUNTED:
                self._by_window[number] = Counter(dict(counts.most_common(_KEPT_COUNTS)))
            start = end
        return found

    def forget(self, watermark: int) -> None:
        for number in [n for n in self._by_window if n < watermark // self._window_ms]:
            del self._by_window[number]


class Crowds(dict[str, int]):
    """By id, the event time at which each was last over a limit."""

    def __init__(self, store: KeyValueStore, window_ms: int, memory_ms: int) -> None:
        self.update({key[1:].decode(): int.from_bytes(row) for key, row in store.scan(CROWD)})
        self._window_ms, self._memory_ms = window_ms, memory_ms
        self._events, self._orders = _Tally(MOST_EVENTS, window_ms), _Tally(MOST_ORDERS, window_ms)

    def watch(
        self,
        events: list[Event],
        orders: list[Event],
        overflowing: Iterable[Event],
        changes: Changes,
    ) -> list[str]:
        """Returns the ids that have just turned out to be crowds. So has one that fills a key."""
        found = self._events.add(events) | self._orders.add(orders)
        found |= {event.user_id: event.ts for event in overflowing}
        found.pop(NO_USER, None)
        new = [user for user in found if user not in self]
        for user, ts in found.items():
            if user not in self or ts > self[user] + self._window_ms:
                self[user], changes[CROWD + user.encode()] = ts, ts.to_bytes(8)
        return new

    def expire(self, watermark: int, changes: Changes) -> None:
        self._events.forget(watermark)
        self._orders.forget(watermark)
        if self:
            newest = sorted(self, key=self.__getitem__)[-_MOST_CROWDS:]
            oldest_ms = watermark - self._memory_ms
            self.erase(lambda user: user not in newest or self[user] < oldest_ms, changes)

    def erase(self, doomed: Callable[[str], bool], changes: Changes) -> None:
        for user in list(filter(doomed, self)):
            del self[user]
            changes[CROWD + user.encode()] = None
