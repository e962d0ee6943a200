"""What each strategy would earn in each category, as draws from a hierarchical model.

With A the category's mean revenue over the strategies, and x a strategy's cost there over that of
boosting (its dose),

    R[c, k] / A[c] = base[c] + lift[c] (x[c, k] + bonus[k]) + noise,    lift[c] ~ N(mean, spread²)

So revenue rises with spend, at a rate of each category's own, and thin categories borrow that rate
from the rest. `bonus` is what a strategy earns beyond its dose. It is 0 for restraining and
boosting, and it is how the planned strategies show that beliefs are worth something.

The priors on base, mean and spread are flat. Gibbs sampling alternates lifts and bonuses.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from disa.arrays import Floats
from disa.causal.ledger import PURCHASES, REVENUE, Period
from disa.causal.table import Table, ratio, relative_noise
from disa.strategies import BOOST, NAMES, PLANS, RESTRAIN, in_lineup

DRAWS, _WARM_UP = 400, 50
_SPREADS = np.linspace(0.005, 1, 120)
_BONUS_SD = 0.1
_PLANS_SD, _ONE_PLAN_SD = 0.15, 0.05
"""The planned strategies' bonuses lie near one smooth curve of the dose."""


@dataclass(frozen=True, eq=False)
class Posterior:
    revenue: Floats
    """[draw, row, strategy]"""
    lift: Floats
    """[draw, row]"""
    worth: Floats
    """[row, strategy]: the mean revenue to choose by.

    A negative lift would make the least apt strategy look best, so here it takes no bonus away.
    """


class Observed(NamedTuple):
    """One period, with its base summed out of the likelihood."""

    level: Floats
    """A [row]"""
    relative: Floats
    """R / A [row, strategy]"""
    weight: Floats
    """The purchases [row]"""
    trust: Floats
    """For one purchase: the precision [strategy] of `relative`, and 0 where none was dealt."""
    reach: Floats | float
    """Its doses, over today's."""

    @property
    def precision(self) -> Floats:
        """For one purchase: that [strategy, strategy] of the differences between strategies."""
        centred: Floats = np.diag(self.trust) - np.outer(self.trust, self.trust) / self.trust.sum()
        return centred


def observe(period: Period) -> Observed:
    by_bucket, purchases = period.totals[..., REVENUE], period.totals[..., PURCHASES].sum(axis=1)
    dealt = np.isin(np.arange(len(NAMES)), in_lineup(period.lineup))
    sizes = dealt * (purchases.sum(axis=0) + 1)
    level = np.maximum(by_bucket.sum(axis=1) @ sizes / sizes.sum(), 0)
    weight = purchases.sum(axis=1) * (level > 0)
    noise = relative_noise(by_bucket, level[:, None], weight + 1e-12)
    # Counting alone is this noisy, however alike the buckets happen to be.
    trust = ratio(dealt * 1.0, np.maximum(noise, 0.5 * ratio(sizes.sum(), sizes)))
    return Observed(
        level, ratio(by_bucket.sum(axis=1), level[:, None]), weight, trust, period.reach
    )


def lift_evidence(
    periods: list[Observed], dose: Floats, bonus: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """By row: the precision of its lift, and that times the lift that its own data give."""
    precision, pull = np.zeros((2, len(dose)))
    for period in periods:
        shape = period.reach * dose + bonus
        weighed = period.weight[:, None] * (shape @ period.precision)
        precision += (weighed * shape).sum(axis=1)
        pull += (weighed * period.relative).sum(axis=1)
    return precision, pull


def doses(table: Table) -> Floats:
    return ratio(table.cost, table.cost[:, [BOOST]]).clip(0, 3)


def sample(table: Table, rng: np.random.Generator) -> Posterior:
    periods, dose = [observe(period) for period in table.periods], doses(table)
    free = [each for each in table.strategies if each not in (RESTRAIN, BOOST)]
    prior = np.linalg.inv(_bonus_covariance(table)[np.ix_(free, free)])
    level = np.sum([period.level for period in periods], axis=0)
    steady = _steadied(level, table)
    bonus, revenues, lifts, bonuses = np.zeros(len(NAMES)), [], [], []
    for _ in range(_WARM_UP + DRAWS):
        lift = _draw_lifts(*lift_evidence(periods, dose, bonus), rng)
        precision, pull = prior.copy(), np.zeros(len(free))
        for period in periods:
            residual = period.relative - lift[:, None] * dose * period.reach
            precision += period.weight @ lift**2 * period.precision[np.ix_(free, free)]
            pull += ((period.weight * lift) @ residual @ period.precision)[free]
        covariance = np.linalg.inv(precision)
        bonus[free] = covariance @ pull + np.linalg.cholesky(covariance) @ rng.normal(
            size=len(free)
        )
        caused = lift[:, None] * (dose + bonus)
        rest = (p.relative - lift[:, None] * (p.reach * dose + bonus) for p in periods)
        bases = [
            p.level * (r @ p.trust) / p.trust.sum() for p, r in zip(periods, rest, strict=True)
        ]
        revenues.append(steady[:, None] * (caused + ratio(np.sum(bases, axis=0), level)[:, None]))
        lifts.append(lift)
        bonuses.append(bonus.copy())
    revenue, lift, kept = (np.array(each[_WARM_UP:]) for each in (revenues, lifts, bonuses))
    spared = steady[:, None] * (np.maximum(-lift, 0).T @ kept) / DRAWS
    return Posterior(revenue, lift, revenue.mean(axis=0) + spared)


def _draw_lifts(precision: Floats, pull: Floats, rng: np.random.Generator) -> Floats:
    """Their spread and mean with the lifts summed out, and then the lifts."""
    precision = np.maximum(precision, 1e-9)
    own = pull / precision
    weights = 1 / (_SPREADS[:, None] ** 2 + 1 / precision)
    totals = weights.sum(axis=1)
    means = weights @ own / totals
    fit = np.log(weights).sum(axis=1) - weights @ own**2 + totals * means**2 - np.log(totals)
    at = (fit / 2 + rng.gumbel(size=len(fit))).argmax()
    mean, tightness = rng.normal(means[at], totals[at] ** -0.5), _SPREADS[at] ** -2
    together = precision + tightness
    lifts: Floats = rng.normal((pull + mean * tightness) / together, together**-0.5)
    return lifts


def _bonus_covariance(table: Table) -> Floats:
    planned = np.isin(np.arange(len(NAMES)), PLANS)
    dose = ratio(table.cost.sum(axis=0), table.cost[:, BOOST].sum()).clip(0, 1)
    curves = _PLANS_SD * planned * np.array([dose, 4 * dose * (1 - dose)])
    apart = np.diag(np.where(planned, _ONE_PLAN_SD, _BONUS_SD) ** 2)
    covariance: Floats = apart + curves.T @ curves
    return covariance


def _steadied(level: Floats, table: Table) -> Floats:
    """A, drawn towards what the category's cost would earn in the shop as a whole.

    Otherwise a thin category that was lucky would be boosted for its luck, and forecast to keep it.
    """
    cost, purchases = table.cost.sum(axis=1), table.purchases
    usual = cost * ratio(level.sum(), cost.sum())
    off, noise = ratio(level, usual) - 1, ratio(2 * ratio(level, usual) ** 2, purchases)
    spread = max(float(np.mean((off**2 - noise)[cost > 0])), 0.01) if cost.any() else 1.0
    due = purchases.sum() * ratio(cost, cost.sum())
    kept = due / (due + 2 / spread)
    steadied: Floats = kept * level + (1 - kept) * usual
    return steadied * ratio(level.sum(), steadied.sum())
