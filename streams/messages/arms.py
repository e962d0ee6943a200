"""The arms of the experiment, and the ramp."""

from typing import Literal

Arm = Literal["treatment", "holdout", "waiting"]
RAMP_BUCKETS = 10_000


def ramp_limit(percent: float) -> int:
    """The buckets below this are inside the ramp, so a growing ramp only adds users."""
    return round(percent / 100 * RAMP_BUCKETS)
