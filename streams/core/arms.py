"""Who is treated. The arm is a salted hash of the user, so every process agrees on it."""

from hashlib import blake2b
from typing import Literal

from streams.settings import Settings

Arm = Literal["treatment", "holdout", "waiting"]
RAMP_BUCKETS = 10_000
_SPAN = 2**64


def ramp_limit(percent: float) -> int:
    """The buckets below this are inside the ramp, so a growing ramp only adds users."""
    return round(percent / 100 * RAMP_BUCKETS)


class Arms:
    def __init__(self, settings: Settings) -> None:
        self._salt = settings.salt.encode() + b"\0"
        self._holdout = round(settings.holdout * _SPAN)
        self._ramp = ramp_limit(settings.ramp)
        self._last: tuple[str, tuple[Arm, int]] = ("", self._hash(""))

    def of(self, user_id: str) -> Arm:
        return self.place(user_id)[0]

    def place(self, user_id: str) -> tuple[Arm, int]:
        """The user's arm and ramp bucket. A request asks for each of its categories in a row."""
        if user_id != self._last[0]:
            self._last = user_id, self._hash(user_id)
        return self._last[1]

    def _hash(self, user_id: str) -> tuple[Arm, int]:
        """Holdout and bucket read separate halves of the hash."""
        digest = blake2b(self._salt + user_id.encode(), digest_size=16).digest()
        first, second = divmod(int.from_bytes(digest), _SPAN)
        bucket = second % RAMP_BUCKETS
        if first < self._holdout:
            return "holdout", bucket
        return "treatment" if bucket < self._ramp else "waiting", bucket
