"""Who was seen lately: a count of users, and each one's newest intent state and δ.

It keeps the users whose hash ends in enough zero bits, and asks for one more whenever it is full.
"""

from collections import Counter
from hashlib import blake2b
from math import inf
from typing import NamedTuple

KEPT_USERS = 20_000


def user_hash(user_id: str) -> int:
    """Independent of the hashes that choose a user's arm and partition."""
    return int.from_bytes(blake2b(user_id.encode(), digest_size=8, person=b"monitor").digest())


class Census(NamedTuple):
    users: int
    states: Counter[int]
    deltas: Counter[float]
    """The two counters cover the sample only."""


class Audience:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, int | None, float | None, float]] = {}
        self._kept_one_in = 1
        self._counted_one_in = 1
        """Trails `_kept_one_in` down, until a wider sample has had a whole window to fill."""
        self._widened_ms = 0

    def wants(self, user: int) -> bool:
        return user % self._kept_one_in == 0

    def see(
        self,
        user: int,
        at_ms: int,
        state: int | None = None,
        delta: float | None = None,
        event_ms: float = inf,
    ) -> None:
        """What is None stays as it was. Without an event time, the user counts in any case."""
        if not self.wants(user):
            return
        before_ms, old_state, old_delta, old_event_ms = self._seen.get(user, (0, None, None, -inf))
        state = old_state if state is None else state
        delta = old_delta if delta is None else delta
        self._seen[user] = (max(at_ms, before_ms), state, delta, max(event_ms, old_event_ms))
        while len(self._seen) > KEPT_USERS:
            self._kept_one_in *= 2
            self._counted_one_in = max(self._counted_one_in, self._kept_one_in)
            self._seen = {user: seen for user, seen in self._seen.items() if self.wants(user)}

    def census(self, since_ms: int, now_ms: int, floor_ms: float = -inf) -> Census:
        """Forgets those last seen before `since_ms`. Events before `floor_ms` do not count."""
        self._seen = {user: seen for user, seen in self._seen.items() if seen[0] >= since_ms}
        if since_ms >= self._widened_ms:
            self._counted_one_in = self._kept_one_in
            room = KEPT_USERS // max(len(self._seen), 100)
            if room >= 8 and self._kept_one_in > 1:
                self._kept_one_in = max(1, self._kept_one_in >> (room.bit_length() - 2))
                self._widened_ms = now_ms
        sample = [seen for user, seen in self._seen.items() if user % self._counted_one_in == 0]
        sample = [seen for seen in sample if seen[3] >= floor_ms]
        return Census(
            len(sample) * self._counted_one_in,
            Counter([state for _, state, _, _ in sample if state is not None]),
            Counter([delta for _, _, delta, _ in sample if delta is not None]),
        )
