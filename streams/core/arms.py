"""Who is treated. The arm is a salted hash of the user, so every process agrees on it."""

from hashlib import blake2b
from struct import Struct

from streams.messages.arms import RAMP_BUCKETS, Arm, ramp_limit
from streams.settings import Settings

_SPAN = 2**64
_halves = Struct(">QQ").unpack


class Arms:
    def __init__(self, settings: Settings) -> None:
        self._salted = blake2b(settings.salt.encode() + b"\0", digest_size=16)
        self._holdout = round(settings.holdout * _SPAN)
        self._ramp = ramp_limit(settings.ramp)
        self._last_user: str | None = None
        self._last: tuple[Arm, int] = "holdout", 0

    def of(self, user_id: str) -> Arm:
        return self.place(user_id)[0]

    def place(self, user_id: str) -> tuple[Arm, int]:
        """The user's arm and ramp bucket, which read separate halves of the hash."""
        if user_id != self._last_user:  # a request asks for each of its categories in a row
            hashed = self._salted.copy()
            hashed.update(user_id.encode())
            first, second = _halves(hashed.digest())
            bucket = second % RAMP_BUCKETS
            arm: Arm = "treatment" if bucket < self._ramp else "waiting"
            self._last_user = user_id
            self._last = "holdout" if first < self._holdout else arm, bucket
        return self._last
