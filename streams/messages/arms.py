"""Who is treated. The arm is a salted hash of the user, so every process agrees on it."""

from hashlib import blake2b
from struct import Struct
from typing import Literal, Protocol

Arm = Literal["treatment", "holdout", "waiting"]
RAMP_BUCKETS = 10_000
_SPAN = 2**64
_halves = Struct(">QQ").unpack


def ramp_limit(percent: float) -> int:
    """The buckets below this are inside the ramp, so a growing ramp only adds users."""
    return round(percent / 100 * RAMP_BUCKETS)


class Split(Protocol):
    """What decides the arms; `Settings` is one."""

    @property
    def salt(self) -> str: ...
    @property
    def holdout(self) -> float: ...
    @property
    def ramp(self) -> float: ...


class Arms:
    def __init__(self, settings: Split) -> None:
        self._salted = blake2b(settings.salt.encode() + b"\0", digest_size=16)
        self._holdout = round(settings.holdout * _SPAN)
        self._ramp = ramp_limit(settings.ramp)
        self._last: tuple[str | None, tuple[Arm, int]] = None, ("holdout", 0)

    def of(self, user_id: str) -> Arm:
        return self.place(user_id)[0]

    def place(self, user_id: str) -> tuple[Arm, int]:
        """The user's arm and ramp bucket, which read separate halves of the hash."""
        last_user, place = self._last
        if user_id != last_user:  # a request asks for each of its categories in a row
            hashed = self._salted.copy()
            hashed.update(user_id.encode())
            first, second = _halves(hashed.digest())
            bucket = second % RAMP_BUCKETS
            arm: Arm = "treatment" if bucket < self._ramp else "waiting"
            place = "holdout" if first < self._holdout else arm, bucket
            self._last = user_id, place
        return place
