"""The users who bought most, so that one huge order can be told from a lift."""

from heapq import nlargest
from operator import itemgetter

import numpy as np

from disa.arrays import Floats
from streams.spend.sums import GROUPS

CAPPED_SHARE = 0.01
_KEPT = 20_000

_Buyer = tuple[int, int, int]
"""An arm, a group and the user's hash."""


class Buyers:
    def __init__(self) -> None:
        self._revenue: dict[_Buyer, float] = {}
        self._dropped = 0

    def add(self, buyer: _Buyer, revenue: float) -> None:
        self._revenue[buyer] = self._revenue.get(buyer, 0.0) + revenue
        if len(self._revenue) > 2 * _KEPT:
            self._dropped += len(self._revenue) - _KEPT
            self._revenue = dict(self._largest(_KEPT))

    def excess(self) -> Floats:
        """[arm, group]: the revenue above that of the largest buyer who is not in the top 1%."""
        capped = 1 + int(CAPPED_SHARE * (len(self._revenue) + self._dropped))
        largest, excess = self._largest(min(capped + 1, _KEPT)), np.zeros((2, GROUPS))
        for (arm, group, _), revenue in largest:
            excess[arm, group] += revenue - largest[-1][1]
        return excess

    def _largest(self, count: int) -> list[tuple[_Buyer, float]]:
        return nlargest(count, self._revenue.items(), key=itemgetter(1))
