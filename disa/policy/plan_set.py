"""The `censored` recipe's policy: whole plans, each with what it is worth in each state."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from disa.arrays import Bools, Floats, Ints
from disa.plans import Choices
from disa.policy.frontier import Frontier

PURCHASES, CLICKS, BOOSTED_CLICKS = range(3)
"""What a plan's values count."""
PRICED, UNPRICED, BIDLESS = range(3)
"""The sorts of ad, by what their impressions tell of their money."""

_DEAREST_CLICK = 1e6
_CHUNK_KEYS = 1024


@dataclass(frozen=True, eq=False)
class PlanSet:
    """A key gets the plan that is worth most under its belief and its ad's click price.

    `plans` [plan, scenario, gap] and `default` [scenario] index `deltas`. `values` [plan, state,
    count] are what follows a plan. `constants` [δ, state, count] are what follows if one δ is kept
    for good, which decides the single δ among those that are `allowed`. A click price is a click's
    cost over a purchase's revenue: the bid ratio times the `scales` entry for its sort of ad.
    """

    deltas: tuple[float, ...]
    allowed: tuple[bool, ...]
    plans: Choices
    values: Floats
    constants: Floats
    scales: tuple[float, ...]
    revenue_weight: float
    boost_markup: float
    default: tuple[int, ...] | None = None
    frontier: Frontier | None = None

    def weights(self, money: Floats, multipliers: Floats | None) -> Floats:
        """[n, count] for a carry's money. Without multipliers, they are those of the reward."""
        prices = click_prices(self.scales, money[:, 0], money[:, 1] > 0)
        if multipliers is None:
            return count_weights(prices, self.revenue_weight, self.boost_markup)
        return count_weights(prices * multipliers)

    def choose(self, ahead: Floats, weights: Floats) -> tuple[Ints, Choices]:
        """Each key's place in `plans`, and its single δ, for beliefs [n, state]."""
        worth = (ahead[:, :, None] * weights[:, None]).reshape(len(ahead), len(self._values))
        worth, best = worth.astype(np.float32), np.empty(len(ahead), np.int64)
        for start in range(0, len(ahead), _CHUNK_KEYS):
            chunk = slice(start, start + _CHUNK_KEYS)
            best[chunk] = (worth[chunk] @ self._values).argmax(axis=1)
        kept = worth @ self.constants.reshape(len(self.deltas), -1).T
        return best, np.where(self.allowed, kept, -np.inf).argmax(axis=1).astype(np.uint8)

    @cached_property
    def _values(self) -> Floats:
        return np.ascontiguousarray(self.values.reshape(len(self.values), -1).T, np.float32)


def sorts(ratio: Floats, unpriced: Bools) -> Ints:
    return np.where(ratio == 0, BIDLESS, unpriced).astype(np.int64)


def click_prices(scales: tuple[float, ...], ratio: Floats, unpriced: Bools) -> Floats:
    prices: Floats = np.take(scales, sorts(ratio, unpriced)) * (ratio + (ratio == 0))
    return np.minimum(prices, _DEAREST_CLICK)


def count_weights(prices: Floats, revenue_weight: float = 1.0, markup: float = 1.0) -> Floats:
    """[n, count]: the reward of a purchase, a click and a boosted click, per purchase's revenue."""
    return np.column_stack([np.full(len(prices), revenue_weight), -prices, (1 - markup) * prices])
