"""Lift as in the paper's live test: treatment against holdout, per user, with 95% intervals.

The user is the unit that was randomised, so intervals come from the spread between users and
never between events. They are Welch's; a ratio's variance comes from the delta method.

Those hold for one look. `at_any_time` widens them to a confidence sequence, which holds however
often one looks: the normal mixture of Robbins (1970), as Waudby-Smith et al. (2024) apply it.
"""

from dataclasses import dataclass, replace
from math import isfinite, log, nan, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from disa.arrays import Floats

_ONE_LOOK = 1.959964
_TUNED_FOR_PRECISION = 30.0
"""The sequence is at its narrowest when the standard error is about 6% of the mean."""
_ROUNDING = 1e-12
"""A difference or a spread this small, beside the means, comes from floating point alone."""


class UserTotals(NamedTuple):
    """One entry for each user of an arm; a user with no click or purchase counts as zeros."""

    revenue: Floats
    cost: Floats
    reward: Floats


@dataclass(frozen=True)
class Contrast:
    """Treatment less holdout, and the 95% interval of that difference. NaN where undefined."""

    treatment: float
    holdout: float
    difference: float
    low: float
    high: float
    too_few: bool = False
    """The interval is withheld, since too few users stand behind it."""


@dataclass(frozen=True)
class Lift:
    """`revenue` and `cost` are real money per user, `roi` their ratio; `reward` is shaped."""

    users: tuple[int, int]
    reward: Contrast
    revenue: Contrast
    cost: Contrast
    roi: Contrast
    net_revenue: Contrast | None = None
    """Revenue less refunds, where there are any."""
    capped_revenue: Contrast | None = None
    """With each user's revenue capped at a high quantile of the buyers in both arms."""
    mismatch: str | None = None
    """How the arms' sizes are off. Every interval is then withheld."""


class _Estimate(NamedTuple):
    value: float
    variance: float
    users: int


def lift(treatment: UserTotals, holdout: UserTotals) -> Lift:
    """Compares the arms. An interval needs two users in each, and some spread among them."""
    treated, held = _checked(treatment, "treatment"), _checked(holdout, "holdout")
    with np.errstate(over="ignore", invalid="ignore"):
        return Lift(
            users=(len(treated.cost), len(held.cost)),
            reward=_contrast(_mean(treated.reward), _mean(held.reward)),
            revenue=_contrast(_mean(treated.revenue), _mean(held.revenue)),
            cost=_contrast(_mean(treated.cost), _mean(held.cost)),
            roi=_contrast(_roi(treated), _roi(held)),
        )


def deviations_at_any_time(precision: float) -> float:
    """How many standard errors a 95% confidence sequence reaches: 3.0 to 3.7, as a rule.

    `precision` is (mean / standard error)², which grows in step with the users.
    """
    amount = precision / _TUNED_FOR_PRECISION
    return sqrt((1 + 1 / amount) * log((1 + amount) / 0.05**2))


def at_any_time(contrast: Contrast, clock: Contrast | None = None) -> Contrast:
    """`clock` gives the precision in place of a measure whose mean may well be 0."""
    clock = clock or contrast
    scale, clock_error = max(abs(clock.treatment), abs(clock.holdout)), _error(clock)
    if not (scale > 0 and clock_error > 0):
        return replace(contrast, low=nan, high=nan)
    margin = _error(contrast) * deviations_at_any_time((scale / clock_error) ** 2)
    return replace(contrast, low=contrast.difference - margin, high=contrast.difference + margin)


def _error(contrast: Contrast) -> float:
    return (contrast.high - contrast.difference) / _ONE_LOOK


def _checked(totals: UserTotals, arm: str) -> UserTotals:
    columns = UserTotals(*(np.asarray(column, dtype=np.float64) for column in totals))
    for name, column in zip(UserTotals._fields, columns, strict=True):
        if column.ndim != 1 or column.shape != columns.revenue.shape:
            raise ValueError(f"{arm}: revenue, cost and reward need one entry for each user")
        if not np.isfinite(column).all():
            raise ValueError(f"{arm}: {name} holds a value that is not finite")
    return columns


def _mean(values: Floats) -> _Estimate:
    users = len(values)
    mean = float(values.mean()) if users else nan
    return _Estimate(mean, float(values.var(ddof=1)) / users if users > 1 else nan, users)


def _roi(totals: UserTotals) -> _Estimate:
    cost = _mean(totals.cost)
    if not cost.value > 0:
        return _Estimate(nan, nan, cost.users)
    roi = float(totals.revenue.mean()) / cost.value
    residual = _mean((totals.revenue - roi * totals.cost) / cost.value)
    return _Estimate(roi, residual.variance, cost.users)


def _contrast(treated: _Estimate, held: _Estimate) -> Contrast:
    difference = treated.value - held.value
    variance = treated.variance + held.variance
    margin, rounding = nan, _ROUNDING * max(abs(treated.value), abs(held.value))
    difference = 0.0 if isfinite(rounding) and abs(difference) <= rounding else difference
    if isfinite(variance) and sqrt(variance) > rounding:
        freedom = 1 / sum(
            (arm.variance / variance) ** 2 / (arm.users - 1) for arm in (treated, held)
        )
        margin = float(stdtrit(freedom, 0.975)) * sqrt(variance)
    return Contrast(treated.value, held.value, difference, difference - margin, difference + margin)
