"""A log as the decisions that a policy could have made otherwise, and what came of each.

A decision follows a step. With requests it is the δ of the key's next request. Without, its δ
lasts until the next impression, and after the last impression it earns nothing. No action comes
before a trajectory's first step, so that step's money is the same under every policy.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from disa.arrays import Bools, Floats, Ints, first_rows
from disa.config import LearnConfig
from disa.evaluation.intervals import counts, groups_of, totals
from disa.reward import markup
from disa.steps import Trajectories, same_delta
from disa.training.cleaning import settled_reward
from disa.transitions import decided, decision_rows, reports_actions

REWARD, REVENUE, COST = range(3)
"""The columns of money."""
_PRICE_UNITS = 100
_MOST_MONEY = 1e100  # its square is still finite


def as_money(reward: Floats, revenue: Floats, cost: Floats) -> Floats:
    return np.stack([reward, revenue, cost], axis=-1)


@dataclass(frozen=True, kw_only=True, eq=False)
class Decisions:
    """The N decisions of n trajectories, laid end to end.

    `group`, `lengths` and `opening` [n, money] are per trajectory; a length may be 0. The others
    are per decision: the `step` of the log that it follows, its `delta` and `propensity` (NaN if
    unknown), whether an ad was then `shown`, and the `money` [N, money] that it earned. `stake`
    is the size of its trajectory's money, about 1 on average. `blind` says that the log does not
    tell of a δ under which no ad was shown. `untreated` counts the trajectories of the arms that
    always get δ = 1.
    """

    group: Ints
    lengths: Ints
    opening: Floats
    step: Ints
    delta: Floats
    propensity: Floats
    shown: Bools
    money: Floats
    stake: Floats
    boost_markup: float = 1.0
    blind: bool = False
    untreated: int = 0

    def __len__(self) -> int:
        return len(self.delta)

    @cached_property
    def firsts(self) -> Ints:
        """The first decision of each trajectory that has any."""
        return first_rows(self.lengths)[self.lengths > 0]

    @cached_property
    def lasts(self) -> Ints:
        return self.firsts + self.lengths[self.lengths > 0] - 1

    @cached_property
    def row_group(self) -> Ints:
        return np.repeat(self.group, self.lengths)

    def agree(self, chosen: Floats) -> Bools:
        """Where the log applied the chosen δ."""
        agreed: Bools = same_delta(self.delta, chosen)
        return agreed

    def money_under(self, chosen: Floats) -> Floats:
        """The same outcomes, with costs marked up as the chosen δ would have had them."""
        dearer = markup(chosen, self.boost_markup) - markup(self.delta, self.boost_markup)
        money = self.money.copy()
        money[:, REWARD] -= dearer * money[:, COST]
        return money

    def per_trajectory(self, onward: Floats) -> Floats:
        """Replicates of a trajectory's mean money, given those of all the decisions' total."""
        return (totals(self.group, self.opening) + onward) / counts(self.group)


def read_decisions(data: Trajectories, config: LearnConfig, *, per_price: bool) -> Decisions:
    """The log's decisions, in money or per 100 of each step's price."""
    firsts, price = first_rows(data.lengths), _prices(data)
    closing = not config.requests and reports_actions(data)
    step, paid = decision_rows(data, closing)
    delta, propensity = decided(data, step, paid)
    closes, lengths = paid < 0, data.lengths - 1 + (~data.capped & closing)
    money = as_money(settled_reward(data, config), data.revenue, data.cost)
    if per_price and data.price.any():
        with np.errstate(over="ignore"):
            money = money / price[:, None] * _PRICE_UNITS
    money = money.clip(-_MOST_MONEY, _MOST_MONEY)
    stake = np.ones(len(data)) if per_price else price[firsts] / price[firsts].mean()
    return Decisions(
        group=groups_of(data.id_hash),
        lengths=lengths,
        opening=money[firsts],
        step=step,
        delta=delta,
        propensity=propensity,
        shown=data.shown[paid] & ~closes,
        money=money[paid] * ~closes[:, None],
        stake=np.repeat(stake, lengths),
        boost_markup=config.boost_markup,
        blind=not config.requests and not closing,
        untreated=int((data.arm != "treatment").sum()),
    )


def _prices(data: Trajectories) -> Floats:
    """Each step's price; the typical one where it has none."""
    priced = data.price > 0
    typical = np.median(data.price[priced]) if priced.any() else 1.0
    return np.where(priced, data.price, typical).clip(1 / _MOST_MONEY, _MOST_MONEY)
