"""Which strategy each category gets: the most revenue that the budget buys.

With R and C the revenue and cost of strategy k in category c, each category takes

    argmax over k of   R[c, k] - μ C[c, k]

and the multiplier μ is raised until the cost is within the budget. μ is then the revenue that the
last unit of spend still brings. A category that is torn between two strategies mixes them.
"""

from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta, Struct

from disa.arrays import Floats
from disa.frontier import Correction, Objective
from disa.strategies import NAMES, NEUTRAL

_Money = Annotated[float, Meta(ge=-1e9, le=1e9)]
_BISECTIONS = 48
_WIDEST = 25.0
"""The logarithm of the greatest multiplier that is tried, and of the inverse of the least."""


class Effects(Struct, frozen=True, dict=True):
    """What each strategy would earn and cost in each category, as parts of all that δ = 1 does.

    `revenue` and `cost` are [category, strategy]. They have a last row for all other categories,
    and a column for each of `strategies`, of which the first is `neutral`.
    """

    strategies: Annotated[tuple[str, ...], Meta(min_length=2)]
    categories: tuple[str, ...]
    revenue: list[list[_Money]]
    cost: list[list[Annotated[float, Meta(ge=0, le=1e9)]]]
    roas: Annotated[float, Meta(ge=1e-12, le=1e12)]
    """Revenue over cost under δ = 1, with every purchase counted."""

    def __post_init__(self) -> None:
        rows = [*self.revenue, *self.cost]
        if self.strategies[0] != NAMES[NEUTRAL] or not set(self.strategies) <= set(NAMES):
            raise ValueError(f"strategies must be among {NAMES}, and begin with the first")
        if [len(self.revenue), len(self.cost)] != [len(self.categories) + 1] * 2:
            raise ValueError("revenue and cost need a row for each category, and one more")
        if any(len(row) != len(self.strategies) for row in rows):
            raise ValueError("revenue and cost need a column for each strategy")

    @cached_property
    def tables(self) -> tuple[Floats, Floats]:
        return np.array(self.revenue), np.array(self.cost)


class Allocation(NamedTuple):
    """`shares` is [category, strategy], as `Effects` has them. The totals are over δ = 1's."""

    shares: Floats
    spend: float
    revenue: float
    roas: float
    multiplier: float
    obstacle: str | None = None


def allocate(
    effects: Effects,
    objective: Objective,
    *,
    by_category: bool,
    correction: Correction | None = None,
) -> Allocation:
    """With `by_category`, each category keeps to the target by itself.

    Where the target and the floor cannot both hold, spend comes first.
    """
    correction = correction or Correction()
    budget = (objective.spend_target or np.inf) / correction.spend
    least = objective.least_multiplier / effects.roas
    found = _within(effects, budget, least, by_category=by_category)
    if found.spend > 1.02 * budget:
        return found._replace(obstacle=f"spend cannot be brought below {found.spend:.2f}")
    floor = (objective.min_roas or 0) / correction.roas
    if found.roas >= floor:
        short = objective.spend_target and found.spend < 0.95 * budget
        obstacle = f"spend above {found.spend:.2f} buys no more revenue" if short else None
        return found._replace(obstacle=obstacle)
    low, high, found = 0.0, found.spend, _within(effects, 0.0, least, by_category=by_category)
    if found.roas < floor:
        return found._replace(obstacle=f"revenue over cost cannot pass {found.roas:.2f}")
    for _ in range(12):
        tried = _within(effects, middle := (low + high) / 2, least, by_category=by_category)
        low, high, found = (middle, high, tried) if tried.roas >= floor else (low, middle, found)
    return found


def _within(effects: Effects, budget: float, least: float, *, by_category: bool) -> Allocation:
    """`neutral` is not offered. The control met no boosted rivals, so it would cost less."""
    revenue, cost = effects.tables
    by_category = by_category and np.isfinite(budget)
    # A category's own budget is spent even where it earns nothing, so its μ may be negative.
    offset = 100.0 * by_category
    worth = (revenue + (offset - least) * cost)[:, 1:]
    rows, choices = np.arange(len(cost)), np.eye(cost.shape[1])

    def best(log_multiplier: Floats) -> tuple[Floats, Floats]:
        """The choices, and by how much they pass the budget."""
        chosen = 1 + (worth - np.exp(log_multiplier)[:, None] * cost[:, 1:]).argmax(axis=1)
        if by_category:
            return choices[chosen], cost[rows, chosen] - budget * cost[:, 0]
        return choices[chosen], np.full(len(rows), cost[rows, chosen].sum() - budget)

    low, high = np.full(len(rows), -_WIDEST), np.full(len(rows), _WIDEST)
    for _ in range(_BISECTIONS):
        too_dear = best(middle := (low + high) / 2)[1] > 0
        low, high = np.where(too_dear, middle, low), np.where(too_dear, high, middle)
    (dear, above), (cheap, below) = best(low), best(high)
    with np.errstate(invalid="ignore"):
        mix = np.where(above > 0, -below / np.maximum(above - below, 1e-300), 1).clip(0, 1)
    shares = mix[:, None] * dear + (1 - mix[:, None]) * cheap
    if by_category or not cost[-1].any():  # no mix could hold each of the others to its budget
        shares[-1] = choices[0]
    spend = float((shares * cost).sum())
    earned = 1 + float((shares * revenue).sum() - revenue[:, 0].sum())
    multiplier = (float(np.median(np.exp(high))) - offset + least) * effects.roas
    return Allocation(shares, spend, earned, effects.roas * earned / max(spend, 1e-9), multiplier)
