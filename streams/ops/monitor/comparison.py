"""From the arms' money in hashed groups of users to lift, for one stage or several pooled."""

from collections.abc import Sequence
from dataclasses import replace
from math import nan
from typing import NamedTuple

import numpy as np

from disa.arrays import Floats
from disa.lift import Contrast, Lift, UserTotals, at_any_time, lift

FEWEST_USERS = 30
"""With money, in each arm. With fewer, an arm's spread is unknown, and an interval too narrow."""


class Comparison(NamedTuple):
    """Each array's first axis is treatment and holdout. Money is per user of the arm."""

    users: Floats
    money: Floats
    """[arm, group, the fields of `UserTotals`]"""
    refunded: Floats
    excess: Floats
    """Both are [arm, group]. The excess is the revenue beyond each user's cap."""
    mismatch: str | None = None

    def arms(self) -> list[UserTotals]:
        return [UserTotals(*arm.T) for arm in self.money]

    def lift(self) -> Lift:
        """Its intervals hold however often one looks."""
        result = lift(*self.arms())
        few_buyers, few_spenders = (self._too_few(self.money[..., column]) for column in (0, 1))
        clock = result.revenue if self.money[..., 0].any() else result.cost

        def shown(contrast: Contrast, too_few: bool, clock: Contrast | None = None) -> Contrast:
            if too_few or self.mismatch:
                return replace(contrast, low=nan, high=nan, too_few=too_few)
            return at_any_time(contrast, clock)

        return Lift(
            users=(round(self.users[0]), round(self.users[1])),
            reward=shown(result.reward, few_buyers or few_spenders, clock),
            revenue=shown(result.revenue, few_buyers),
            cost=shown(result.cost, few_spenders),
            roi=shown(result.roi, few_buyers or few_spenders),
            net_revenue=shown(self._less(self.refunded), few_buyers, clock)
            if self.refunded.any()
            else None,
            capped_revenue=shown(self._less(self.excess), few_buyers),
            mismatch=self.mismatch,
        )

    def _less(self, amounts: Floats) -> Contrast:
        arms = zip(self.arms(), amounts, strict=True)
        return lift(*(arm._replace(revenue=arm.revenue - less) for arm, less in arms)).revenue

    def _too_few(self, money: Floats) -> bool:
        """A large arm without any money is evidence, so it counts as many as it would be due."""
        found = np.count_nonzero(money, axis=1)
        due = found.sum() * self.users / self.users.sum()
        scarce = found.any() and np.maximum(found, due).min() < FEWEST_USERS
        return bool(scarce or self.users.min() < FEWEST_USERS)


def pooled(stages: Sequence[Comparison]) -> Comparison:
    """A weighted mean of the stages, with the same weights in both arms.

    So a season that came with a larger ramp is not taken for an effect. A user is in the same
    group at every stage, so the spread between groups allows for those who come back.
    """
    weights = np.array([1 / (1 / stage.users).sum() for stage in stages])
    return Comparison(
        np.sum([stage.users for stage in stages], axis=0),
        np.average([stage.money for stage in stages], axis=0, weights=weights),
        np.average([stage.refunded for stage in stages], axis=0, weights=weights),
        np.average([stage.excess for stage in stages], axis=0, weights=weights),
        next((stage.mismatch for stage in stages if stage.mismatch), None),
    )
