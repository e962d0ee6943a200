"""Strategies, and the design of the experiment that compares them.

A strategy is a whole way of treating a key (a user and a category), kept for as long as the key
lives. Under `neutral`, `restrain` and `boost` its δ is always 1, the least and the greatest.
`boost-until-click` rests for a window after a click. A planner would never propose that, as the
ads after a click are credited with most purchases, whether or not they cause any.

`explore` draws its actions at random, which is what θ learns most from. The three `plan-*`
strategies follow the belief by the learned policy, which is told that clicks are dear, middling or
cheap. `policy` is one that the operator handed over, served as it was trained.
"""

from collections.abc import Sequence

import numpy as np

from disa.arrays import Floats

NAMES = (
    "neutral",
    "restrain",
    "boost",
    "boost-until-click",
    "explore",
    "plan-thrifty",
    "plan-middle",
    "plan-generous",
    "policy",
)
NEUTRAL, RESTRAIN, BOOST, UNTIL_CLICK, EXPLORE, *PLANS, POLICY = range(len(NAMES))
PLAN_APPETITES = (0.25, 0.6, 0.95)
"""The clicks that each of the `PLANS` expects, over those of a plan to which clicks are free."""

CONTROL_SHARE = 0.2
"""Of the experiment's users. They are neutral in every category, and stand for δ = 1."""
TRIAL_SHARE = 0.2
"""Of the treated users: those who experiment while a policy that was handed over is served."""
UNMEASURED_COSTS = (1.0, 0.15, *[3.0] * (len(NAMES) - 2))
"""By strategy, as multiples of δ = 1's. They err on the dear side."""
_MARGIN = 0.976
"""The experiment aims at this part of its budget."""
_LEAST_RESTRAINED, _MOST_RESTRAINED = 0.15, 0.9


def dealt_shares(*, plans: bool, policy: bool) -> tuple[float, ...]:
    """By strategy, its share of the keys that are neither in the control nor restrained.

    Until there are plans, their keys explore. They are neighbours, so that no other key changes its
    strategy when plans begin.
    """
    shares = np.zeros(len(NAMES))
    shares[[BOOST, UNTIL_CLICK, EXPLORE]] = 0.3, 0.15, 0.05
    shares[POLICY] = 0.25 * policy
    planned = (0.5 - shares[POLICY]) * np.array([0.2, 0.4, 0.4])
    if plans:
        shares[PLANS] = planned
    else:
        shares[EXPLORE] += planned.sum()
    return tuple(shares.round(6).tolist())


def restrained_share(costs: Sequence[float], dealt: Sequence[float], budget: float) -> float:
    """Of the keys outside the control: as many as pay for the others, within the budget.

    It moves in steps of 2%, since a key that changes its strategy is lost to the experiment for
    some days.
    """
    others = float(np.dot(dealt, costs))
    allowed = (_MARGIN * budget - CONTROL_SHARE) / (1 - CONTROL_SHARE)
    exact = (others - allowed) / max(others - costs[RESTRAIN], 1e-9)
    return float(np.clip(np.ceil(50 * exact) / 50, _LEAST_RESTRAINED, _MOST_RESTRAINED))


def chances(dealt: Sequence[float], restrained: float) -> Floats:
    """By strategy: the chance that a key in the experiment has it."""
    shares: Floats = (1 - CONTROL_SHARE) * (1 - restrained) * np.array(dealt)
    shares[[NEUTRAL, RESTRAIN]] = CONTROL_SHARE, (1 - CONTROL_SHARE) * restrained
    return shares


def levers(deltas: Sequence[float], *, default_plan: bool) -> str:
    """Names the settings that decide what a strategy does."""
    return f"δ from {min(deltas):g} to {max(deltas):g}" + ", no default plans" * (not default_plan)


def lineup_of(dealt: Sequence[float]) -> int:
    """A bit for each strategy that is in the experiment."""
    return sum(1 << strategy for strategy in np.flatnonzero(chances(dealt, 0.5)).tolist())


def in_lineup(lineup: int) -> list[int]:
    return [strategy for strategy in range(len(NAMES)) if lineup >> strategy & 1]
