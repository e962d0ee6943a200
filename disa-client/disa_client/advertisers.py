"""What each advertiser lets DISA do to its ads."""

from math import inf
from typing import Annotated, Literal

from msgspec import Meta, Struct

AdvertiserStrategy = Literal["off", "down-only", "up-and-down"]


class Limit(Struct, frozen=True, omit_defaults=True):
    strategy: AdvertiserStrategy
    max_delta: Annotated[float, Meta(ge=1)] | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest δ that it allows."""
        highest = (self.max_delta or inf) if self.strategy == "up-and-down" else 1.0
        return 1.0 if self.strategy == "off" else 0.0, highest

    def clip(self, delta: float) -> float:
        lowest, highest = self.bounds
        return min(max(delta, lowest), highest)
