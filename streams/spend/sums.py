"""Each arm's money over a sliding window, in memory that does not grow with the users.

Users are hashed into groups, and the spread between groups measures that between users. A user is
on one worker only, so the sums of several workers can be added up.
"""

from collections.abc import Iterable
from zlib import crc32

import numpy as np

from disa.arrays import Floats, ceiling
from streams.messages.status import ArmSums, Sum

GROUPS = 1024
_SLICES = 60
_OWN_ROOM = 4
_COMPARED = {"treatment": 0, "holdout": 1}

Arms = tuple[ArmSums, ArmSums]
"""Treatment, and the holdout."""


def no_money() -> Floats:
    """[arm, group, revenue or cost]"""
    return np.zeros((len(_COMPARED), GROUPS, 2))


def arm_sums(money: Floats) -> Arms:
    """Of [arm, group, revenue or cost]."""
    revenue, cost = _sums(money[..., 0]), _sums(money[..., 1])
    return ArmSums(revenue[0], cost[0]), ArmSums(revenue[1], cost[1])


def _sums(arms: Floats) -> list[Sum]:
    """A group counts up to a ceiling, so that no few users decide.

    It is that of both arms together. A smaller arm's own is lower, but less sure, so it gets room.
    """
    common = ceiling(arms.ravel())
    capped = [arm.clip(0, min(common, _OWN_ROOM * ceiling(arm))) for arm in arms]
    return [
        Sum(float(arm.sum()), float(tame.sum()), GROUPS * float(tame.var(ddof=1)))
        for arm, tame in zip(arms, capped, strict=True)
    ]


def added(parts: Iterable[Arms]) -> Arms:
    treated = held = ArmSums()
    for more_treated, more_held in parts:
        treated, held = treated + more_treated, held + more_held
    return treated, held


class Window:
    """Time is cut into slices, which leave the window whole."""

    def __init__(self, length_ms: int) -> None:
        self.slice_ms = max(1, length_ms // _SLICES)
        self._length_ms = length_ms
        self._slices: dict[int, Floats] = {}

    def add(self, arm: str, user_id: str, revenue: float, cost: float, at_ms: int) -> None:
        if arm not in _COMPARED:
            return
        if (money := self._slices.get(at_ms // self.slice_ms)) is None:
            money = self._slices[at_ms // self.slice_ms] = no_money()
        row, group = _COMPARED[arm], crc32(user_id.encode()) % GROUPS
        if revenue:
            money[row, group, 0] += revenue
        if cost:
            money[row, group, 1] += cost

    def sums(self, now_ms: int, numbers: range | None = None) -> Arms:
        """Of the slices with these numbers, or of all that are still in the window."""
        first = (now_ms - self._length_ms) // self.slice_ms
        self._slices = {number: part for number, part in self._slices.items() if number >= first}
        parts = [part for n, part in self._slices.items() if numbers is None or n in numbers]
        return arm_sums(sum(parts, no_money()))
