"""The `censored` recipe's policy: whole plans, each with what it is worth in each state."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np
from msgspec import Meta

from disa.arrays import Floats, Ints
from disa.frontier import Frontier, StoredFrontier, load_frontier
from disa.plans import MAX_PLAN_DELTAS, Choices, Plan
from disa.recipes.features import Features
from disa.stored import ModelError, check_deltas, checked_array, require
from disa.tracker import Tracker
from disa.training.ads import click_prices

PURCHASES, CLICKS, BOOSTED_CLICKS = range(3)
"""What a plan's values count."""

_CHUNK_KEYS = 1024


_Amount = Annotated[float, Meta(ge=0, le=1e12)]
_Count = Annotated[float, Meta(ge=0, le=1e7)]


class StoredPlanSet(msgspec.Struct, tag="plan_set"):
    deltas: Annotated[tuple[Annotated[float, Meta(ge=0)], ...], Meta(max_length=MAX_PLAN_DELTAS)]
    allowed: tuple[bool, ...]
    plans: Annotated[list[str], Meta(min_length=1)]
    values: list[list[list[_Count]]]
    constants: list[list[list[_Count]]]
    scales: tuple[_Amount, _Amount, _Amount]
    revenue_weight: _Amount
    boost_markup: _Amount
    default: tuple[Annotated[int, Meta(ge=0)], ...] | None = None
    frontier: StoredFrontier | None = None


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

    Stored: ClassVar[type[msgspec.Struct]] = StoredPlanSet

    def decide(
        self, tracker: Tracker, carry: Floats, multipliers: Floats | None, *, requests: bool
    ) -> tuple[Choices, Choices]:
        weights = self.weights(tracker.money(carry), multipliers)
        best, single = self.choose(tracker.ahead(carry).T, weights)
        return self.plans[best], single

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

    def with_frontier(self, frontier: Frontier) -> Self:
        return replace(self, frontier=frontier)

    def dump(self, features: Features) -> dict[str, Any]:
        layout = features.layout._replace(deltas=self.deltas)
        plans = [Plan(layout, plan.tobytes()).text() for plan in self.plans]
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"plans": plans}

    @classmethod
    def load(
        cls, stored: StoredPlanSet, features: Features, states: int, *, requests: bool
    ) -> Self:
        check_deltas(stored.deltas, stored.allowed)
        layout = features.layout._replace(deltas=stored.deltas)
        if (default := stored.default) is not None:
            fits = len(default) == layout.shape[0] and max(default) < len(stored.deltas)
            require(fits, "policy.default needs a place in the deltas for each scenario")
        try:
            plans = np.array([Plan.parse(layout, text).on(layout) for text in stored.plans])
        except ValueError as error:
            raise ModelError(f"policy.plans: {error}") from None
        arrays: dict[str, Any] = {
            "plans": plans,
            "values": checked_array(stored.values, (len(plans), states, 3), "policy.values"),
            "constants": checked_array(
                stored.constants, (len(stored.deltas), states, 3), "policy.constants"
            ),
            "frontier": load_frontier(stored.frontier),
        }
        return cls(**msgspec.structs.asdict(stored) | arrays)

    @cached_property
    def _values(self) -> Floats:
        return np.ascontiguousarray(self.values.reshape(len(self.values), -1).T, np.float32)


def count_weights(prices: Floats, revenue_weight: float = 1.0, markup: float = 1.0) -> Floats:
    """[n, count]: the reward of a purchase, a click and a boosted click, per purchase's revenue."""
    return np.column_stack([np.full(len(prices), revenue_weight), -prices, (1 - markup) * prices])
