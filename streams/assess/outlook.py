"""How long a shop's traffic takes to open the gate, and to show a lift.

A log of ordinary traffic cannot show what ads cause. So the days until a policy is served are those
for a gain that is assumed. To see a gain g at two standard errors, between two halves of N
purchases x, takes N = 2² × 4 × E[x²] / (E[x]² g²). The gate also wants its fewest purchases, which
count only from when the strategies' costs have been measured.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from disa.causal.verdict import COST_ERROR, FEWEST_PURCHASES
from disa.strategies import CONTROL_SHARE
from streams.assess.tally import Tally
from streams.errors import DisaError
from streams.treatment import Treatment

ASSUMED_GAIN = 0.1
RAMPS = (5, 25, 100)
LIFTS_PERCENT = (2, 5, 10)
POWER = 0.8


class Outlook(NamedTuple):
    """Days are None where the log has too few purchases to tell."""

    ramp: float
    until_served: float | None
    until_shown: dict[int, float | None]
    """By lift, in per cent."""


def purchases_until_served(tally: Tally) -> float:
    """By treated users."""
    to_see_the_gain = 2**2 * 4 * tally.purchases.unevenness / ASSUMED_GAIN**2
    clicks_to_know_costs = tally.costs.unevenness / COST_ERROR**2 / CONTROL_SHARE
    purchases_a_click = tally.purchases.count / tally.costs.count if tally.costs.count else 0
    return max(to_see_the_gain, FEWEST_PURCHASES + clicks_to_know_costs * purchases_a_click)


def outlook(tally: Tally, treatment: Treatment, ramp: float) -> Outlook:
    treatment, until_served = replace(treatment, ramp=ramp), None
    if tally.purchases.count and treatment.shares[0]:
        a_day = treatment.shares[0] * tally.purchases.count / tally.days
        until_served = purchases_until_served(tally) / a_day
    traffic = tally.by_revenue if tally.purchases.total else tally.by_orders
    until_shown: dict[int, float | None] = dict.fromkeys(LIFTS_PERCENT)
    for lift in LIFTS_PERCENT:
        with suppress(DisaError):  # too few buyers, or no holdout
            needed = traffic.days_needed(treatment, lift, POWER, tally.days)
            until_shown[lift] = needed.days["revenue"]
    return Outlook(ramp, until_served, until_shown)
