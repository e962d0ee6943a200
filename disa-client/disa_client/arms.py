"""Who is treated. The arm is a salted hash of the user, so every process agrees on it."""

from hashlib import blake2b
from struct import Struct
from typing import Literal

Arm = Literal["treatment", "holdout", "waiting"]
RAMP_BUCKETS = 10_000
_SPAN = 2**64
_halves = Struct(">QQ").unpack


def ramp_limit(percent: float) -> int:
    """The buckets below this are inside the ramp, so a growing ramp only adds users."""
    return round(percent / 100 * RAMP_BUCKETS)


class Arms:
    def __init__(self, salt: str, holdout: float, ramp: float) -> None:
        self._salted = blake2b(salt.encode() + b"\0", digest_size=16)
        self._holdout = round(holdout * _SPAN)
        self._ramp = ramp_limit(ramp)
        rules = f"{self._holdout} {self._ramp} {salt}".encode()
        self.tag = int.from_bytes(blake2b(rules, digest_size=7).digest())
        """Arms with the same tag place every user alike."""

    def of(self, user_id: str) -> Arm:
        return self.place(user_id)[0]

    def place(self, user_id: str) -> tuple[Arm, int]:
        """The user's arm and ramp bucket, which read separate halves of the hash."""
        hashed = self._salted.copy()
        hashed.update(user_id.encode(errors="surrogatepass"))
        first, second = _halves(hashed.digest())
        bucket = second % RAMP_BUCKETS
        if first < self._holdout:
            return "holdout", bucket
        return "treatment" if bucket < self._ramp else "waiting", bucket
