"""The spend guard's judgement: does treatment cost more per user than chance can explain?

If treatment multiplied every user's cost by r, then costs with that factor taken out would not
depend on the arm, and the holdout's part of their sum would be a matter of the hash alone. The
chance that it falls z deviations short is at most exp(−z²/2), for any number of users and any
spread of costs (Kearns and Saul's inequality). So a few big spenders, or a holdout that happens
to have none, cannot set the guard off.
"""

from math import log, sqrt
from typing import NamedTuple

from streams.messages.status import Spend
from streams.settings import Settings

DEVIATIONS = 4.0


class ArmCost(NamedTuple):
    share: float
    """Of all users, by the settings."""
    total: float
    squares: float
    """The sum over users of each one's cost squared."""


def judge(treated: ArmCost, held: ArmCost, settings: Settings) -> Spend:
    ratio = (treated.total / treated.share) / (held.total / held.share) if held.total else None
    limits = settings.spend_alert_ratio, settings.spend_ceiling_ratio
    return Spend(*limits, ratio, _least_ratio(treated, held))


def _least_ratio(treated: ArmCost, held: ArmCost) -> float:
    """The r at which (due − r paid)² = noise (treated.squares + r² held.squares)."""
    q = held.share / (held.share + treated.share)
    variance = q * (1 - q) if q <= 0.5 + 1e-6 else (2 * q - 1) / (2 * log(q / (1 - q)))
    noise = DEVIATIONS**2 * variance
    due, paid = q * treated.total, (1 - q) * held.total
    excess = due**2 - noise * treated.squares
    if excess <= 0:
        return 0.0
    # A holdout that has spent nothing counts as one typical spender, to keep the bound finite.
    paid = paid or (1 - q) * (treated.squares / treated.total or treated.total)
    root = sqrt(noise * (paid**2 * treated.squares + held.squares * excess))
    return excess / (due * paid + root)
