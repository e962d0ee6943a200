"""The spend controller: by what factor is the forecast off, going by treatment against holdout?

It corrects the forecast and not the multiplier, so that what it knows outlasts a change of model.
One period is too noisy to steer by. So periods are pooled with fading weights, a thin one is
lengthened, and when the newest clearly differ from the older ones, the older are let go.
"""

import numpy as np
from msgspec import structs

from disa.frontier import Aim
from disa_client.control import Evidence, Period, SpendControl
from streams.messages.status import Sum
from streams.spend.sums import Arms

_KEPT_WEIGHT = 0.9
_KEPT_PERIODS = 30
_THIN_ERROR, _STEERING_ERROR = 0.12, 0.07
"""Relative standard errors: of a period that is lengthened, and of a pool that may be acted on."""
_CHANGE_ERRORS = 3.5
_MOST_CORRECTION = 2.0


def observe(
    control: SpendControl, aim: Aim, arms: Arms, shares: tuple[float, float], until_ms: int
) -> SpendControl:
    """The state after a period that was served under `aim`, with these shares of the users."""
    treated, held = arms
    return SpendControl(
        until_ms,
        _with(control.spend, _period(treated.cost, held.cost, aim.spend * shares[0] / shares[1])),
        _with(control.roas, _period(treated.revenue, treated.cost, aim.roas)),
        control.basis,
    )


def is_enough(evidence: Evidence) -> bool:
    return _pooled(evidence.periods)[1] <= _STEERING_ERROR


def _period(measured: Sum, base: Sum, factor: float) -> Period:
    """What was foretold is `factor` times `base`."""
    foretold = factor * base.capped, factor**2 * base.variance
    return Period(measured.capped, foretold[0], measured.variance, foretold[1])


def _with(evidence: Evidence, period: Period) -> Evidence:
    periods = list(evidence.periods[1 - _KEPT_PERIODS :])
    if periods and _pooled(periods[-1:])[1] > _THIN_ERROR:
        period = Period(*np.add(structs.astuple(periods.pop()), structs.astuple(period)).tolist())
    kept = _since_change([*periods, period])
    ratio, error = _pooled(kept)
    if error > _STEERING_ERROR:
        return Evidence(evidence.factor, kept)
    return Evidence(float(np.clip(ratio, 1 / _MOST_CORRECTION, _MOST_CORRECTION)), kept)


def _since_change(periods: list[Period]) -> tuple[Period, ...]:
    def errors(cut: int) -> float:
        (old, old_error), (new, new_error) = _pooled(periods[:cut]), _pooled(periods[cut:])
        return float(abs(np.log(new / old)) / max(np.hypot(old_error, new_error), 1e-9))

    cut = max(range(1, len(periods)), key=errors, default=0)
    return tuple(periods[cut:] if cut and errors(cut) > _CHANGE_ERRORS else periods)


def _pooled(periods: list[Period] | tuple[Period, ...]) -> tuple[float, float]:
    """Measured over foretold, and its relative standard error."""
    weights = _KEPT_WEIGHT ** np.arange(len(periods))[::-1]
    table = np.array([structs.astuple(period) for period in periods]).reshape(-1, 4)
    money, variances = weights @ table[:, :2], weights**2 @ table[:, 2:]
    if not money.all():
        return 1.0, np.inf
    return float(money[0] / money[1]), float(np.sqrt((variances / money**2).sum()))
