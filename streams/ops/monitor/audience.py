"""Who has been seen: a count of users by arm, and each one's newest intent state and δ.

It keeps the users whose hash ends in enough zero bits, and asks for one more whenever it is full.
"""

from collections import Counter
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct

KEPT_USERS = 50_000

State = tuple[int | None, int]
"""A model's version and the index of one of its states. A fresh fit numbers them anew."""


def user_hash(user_id: str) -> int:
    """Independent of the hashes that choose a user's arm and partition."""
    return int.from_bytes(blake2b(user_id.encode(), digest_size=8, person=b"monitor").digest())


class Census(NamedTuple):
    users: int
    arms: Counter[str]
    states: Counter[State]
    deltas: Counter[float]
    """The counters cover the sample only."""


class _Seen(Struct, gc=False):
    arm: str
    at_ms: int
    state: State | None = None
    delta: float | None = None


class Audience:
    def __init__(self) -> None:
        self._seen: dict[int, _Seen] = {}
        self._one_in = 1

    def wants(self, user: int) -> bool:
        return user % self._one_in == 0

    def see(
        self,
        user: int,
        arm: str,
        at_ms: int,
        state: State | None = None,
        delta: float | None = None,
    ) -> None:
        """What is None stays as it was."""
        if not self.wants(user):
            return
        seen = self._seen.setdefault(user, _Seen(arm, at_ms))
        seen.at_ms = max(seen.at_ms, at_ms)
        seen.state = seen.state if state is None else state
        seen.delta = seen.delta if delta is None else delta
        while len(self._seen) > KEPT_USERS:
            self._one_in *= 2
            self._seen = {user: seen for user, seen in self._seen.items() if self.wants(user)}

    def census(self, since_ms: int = 0) -> Census:
        sample = [seen for seen in self._seen.values() if seen.at_ms >= since_ms]
        return Census(
            len(sample) * self._one_in,
            Counter([seen.arm for seen in sample]),
            Counter([seen.state for seen in sample if seen.state is not None]),
            Counter([seen.delta for seen in sample if seen.delta is not None]),
        )
