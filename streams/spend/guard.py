"""The spend guard's judgement: does treatment cost more per user than chance can explain?

If treatment multiplied every user's cost by r, then costs with that factor taken out would not
depend on the arm, and the holdout's part of their sum would be a matter of the hash alone. The
chance that it falls z deviations short is at most exp(−z²/2), for any number of users and any
spread of costs (Kearns and Saul's inequality). So a few big spenders, or a holdout that happens
to have none, cannot set the guard off.
"""

from math import log, sqrt
from typing import NamedTuple

from disa_client.control import TRIP_REASON
from streams.messages.status import Spend
from streams.settings import Settings
from streams.spend.sums import Arms
from streams.treatment import Treatment

DEVIATIONS = 4.0
_ROOM_OVER_TARGET = 1.25, 1.5
_LIMITS_FOR_THE_REWARD = 1.5, 3.0
"""The best policy for the reward can spend 1.75 times the holdout."""


class ArmCost(NamedTuple):
    share: float
    """Of all users, by the settings."""
    total: float
    squares: float
    """The sum over users of each one's cost squared."""


def judge(arms: Arms, treatment: Treatment, settings: Settings, blind: str | None = None) -> Spend:
    if blind := treatment.blind or blind:
        return Spend(*limits(settings), blind=blind)
    shares, costs = treatment.shares, [arm.cost for arm in arms]
    ratio = (costs[0].paid / shares[0]) / (costs[1].paid / shares[1]) if costs[1].paid else None
    treated, held = (ArmCost(s, c.capped, c.variance) for s, c in zip(shares, costs, strict=True))
    return Spend(*limits(settings), ratio, _least_ratio(treated, held))


def limits(settings: Settings) -> tuple[float, float | None]:
    """The ratios for the alert and for the drop to shadow. Unless set, they follow the target."""
    alert, ceiling = _LIMITS_FOR_THE_REWARD
    if settings.target is not None:
        alert, ceiling = (room * max(settings.target, 1) for room in _ROOM_OVER_TARGET)
    given = settings.spend_ceiling_ratio
    return settings.spend_alert_ratio or alert, None if given == "none" else given or ceiling


def trip_reason(spend: Spend) -> str:
    return f"{TRIP_REASON}{spend.sentence()}; the ceiling is {spend.ceiling_ratio:g}"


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
