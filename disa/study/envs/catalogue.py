"""The environments that need no log, by name."""

from dataclasses import replace

from disa.study.envs.interface import Environment
from disa.study.envs.market import Market
from disa.study.world import REFERENCE

# From every state, an ad moves the shopper further down the funnel than no ad does.
HELPFUL = replace(
    REFERENCE,
    next_unshown=((0.96, 0.04, 0.0), (0.10, 0.85, 0.05), (0.05, 0.10, 0.85)),
    next_shown=((0.70, 0.25, 0.05), (0.02, 0.73, 0.25), (0.01, 0.04, 0.95)),
)
# A click costs 2%, 40% or 120% of the price: some categories should advertise, some hardly at all.
MIXED_COSTS = replace(REFERENCE, prices=(100.0, 100.0, 100.0), bids=(2.0, 40.0, 120.0))

BUILT_IN: dict[str, Environment] = {
    "reference": REFERENCE,
    "helpful": HELPFUL,
    "costly": MIXED_COSTS,
    "market": Market(),
}
