"""What a policy spends and earns at each multiplier, and the multiplier that meets an objective.

Under a multiplier μ a policy maximises revenue - μ cost, so μ is the return on spend that the last
click must still bring. The frontier is known at a few multipliers. Between two of them, users are
split, which makes spend and revenue exactly linear there.

It lets a policy that was handed over hold a spend target. Its revenue is what is credited to ads,
which is no forecast of a gain.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple, Self

import msgspec
import numpy as np
from msgspec import Meta

from disa.arrays import Bools, Floats
from disa.stored import checked_array, require_rising

_STOPS_BETWEEN = 100
EXPLORATION = np.array([0.0, 0.2, 1.0])
"""The chances of a random action at which a frontier is traced."""


class UnteachableError(Exception):
    """The log cannot teach a policy. The text is a clause that says why."""


@dataclass(frozen=True)
class Objective:
    """The most revenue within `spend_target` and above `min_roas`, from `least_multiplier` up."""

    spend_target: float | None = None
    min_roas: float | None = None
    least_multiplier: float = 0.0

    @classmethod
    def of(
        cls, spend_target: float | None, min_roas: float | None, weight: float, markup: float
    ) -> Self | None:
        """None for the reward, with its λ and β. A floor alone never spends more than that."""
        if spend_target is not None:
            return cls(spend_target, min_roas)
        return None if min_roas is None else cls.reward(weight, markup, min_roas)

    @classmethod
    def reward(cls, weight: float, markup: float, min_roas: float | None = None) -> Self:
        return cls(None, min_roas, markup / max(weight, 1e-9))


class Correction(NamedTuple):
    """What was measured, over what the frontier foretold."""

    spend: float = 1.0
    roas: float = 1.0


class Aim(NamedTuple):
    """A multiplier, with its uncorrected forecast. `obstacle` says what cannot be reached."""

    multiplier: float
    spend: float
    revenue: float
    roas: float
    obstacle: str | None


@dataclass(frozen=True, eq=False)
class Frontier:
    """`spend` and `revenue` are [exploration, multiplier], as multiples of those under δ = 1.

    `roas` is revenue over cost under δ = 1. `objective` is the one that the policy was trained for.
    """

    multipliers: Floats
    exploration: Floats
    spend: Floats
    revenue: Floats
    roas: float
    objective: Objective | None = None

    @classmethod
    def of(
        cls, multipliers: Floats, money: Floats, manual: Floats, objective: Objective | None
    ) -> Self:
        """`money` is [exploration, multiplier, revenue or cost], and `manual` is δ = 1's."""
        if not (manual > 0).all() or not np.isfinite(money).all():
            raise UnteachableError("the log holds no revenue or no cost to measure spend against")
        revenue, spend = np.moveaxis(money / manual, 2, 0).clip(1e-6, 1e6)
        roas = float(np.clip(manual[0] / manual[1], 1e-12, 1e12))
        return cls(multipliers, EXPLORATION, spend, revenue, roas, objective)

    def aim(
        self, objective: Objective, exploration: float, correction: Correction | None = None
    ) -> Aim:
        correction = correction or Correction()
        rungs = np.arange(len(self.multipliers))
        stops = np.linspace(0, rungs[-1], _STOPS_BETWEEN * rungs[-1] + 1)
        mixture = [np.interp(exploration, self.exploration, e) for e in np.eye(len(self.spend))]
        spend, revenue = (np.interp(stops, rungs, mixture @ t) for t in (self.spend, self.revenue))
        multipliers = np.exp(np.interp(stops, rungs, np.log(self.multipliers)))
        roas = self.roas * revenue / spend
        allowed = multipliers >= min(objective.least_multiplier, multipliers[-1])
        at, obstacle = _best(
            objective, allowed, spend * correction.spend, revenue, roas * correction.roas
        )
        found = np.column_stack([multipliers, spend, revenue, roas])[at].tolist()
        return Aim._make([*found, obstacle])

    def split(self, multiplier: float, draws: Floats) -> Floats:
        """The multipliers of users who have drawn these numbers from 0 to 1."""
        rungs = np.arange(len(self.multipliers))
        place = np.interp(np.log(multiplier), np.log(self.multipliers), rungs)
        chosen: Floats = self.multipliers[np.minimum(place + draws, rungs[-1]).astype(np.int64)]
        return chosen


def _best(
    objective: Objective, allowed: Bools, spend: Floats, revenue: Floats, roas: Floats
) -> tuple[int, str | None]:
    """Where both cannot hold, spend comes first."""
    target, floor = objective.spend_target or np.inf, objective.min_roas or 0.0
    affordable = allowed & (spend <= target)
    if not affordable.any():
        return int(spend.argmin()), f"spend cannot be brought below {spend.min():.2f}"
    if not (feasible := affordable & (roas >= floor)).any():
        at = int(np.where(affordable, roas, -1).argmax())
        return at, f"revenue over cost cannot be brought above {roas[at]:.2f}"
    at = int(np.where(feasible, revenue, -1).argmax())
    if objective.spend_target and revenue[at] >= revenue.max() and spend[at] < 0.95 * target:
        return at, f"spend above {spend[at]:.2f} buys no more revenue"
    return at, None


_Factor = Annotated[float, Meta(ge=1e-12, le=1e12)]


class _Objective(msgspec.Struct):
    spend_target: _Factor | None = None
    min_roas: _Factor | None = None
    least_multiplier: Annotated[float, Meta(ge=0)] = 0.0


class StoredFrontier(msgspec.Struct):
    multipliers: Annotated[list[_Factor], Meta(min_length=1, max_length=64)]
    exploration: Annotated[list[Annotated[float, Meta(ge=0, le=1)]], Meta(min_length=1)]
    spend: list[list[_Factor]]
    revenue: list[list[_Factor]]
    roas: _Factor
    objective: _Objective | None = None


def load_frontier(raw: StoredFrontier | None) -> Frontier | None:
    if raw is None:
        return None
    require_rising(raw.multipliers, "frontier.multipliers")
    require_rising(raw.exploration, "frontier.exploration")
    shape = len(raw.exploration), len(raw.multipliers)
    return Frontier(
        np.array(raw.multipliers),
        np.array(raw.exploration),
        checked_array(raw.spend, shape, "frontier.spend"),
        checked_array(raw.revenue, shape, "frontier.revenue"),
        raw.roas,
        Objective(*msgspec.structs.astuple(raw.objective)) if raw.objective else None,
    )
