"""Shares a purchase among the exposures before it, by how much each raised the chance of buying.

The chance is that of buying at the purchase's step or later. With every ad up to that step
withheld, it is the baseline. Each exposure, put back in turn, multiplies it by a factor: an
earlier one by moving the user between states, the last by being an occasion to buy. The factors
are worked out from the belief at the exposure, so a click reveals intent but earns no credit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from disa.arrays import Floats, Ints, first_rows
from disa.model import Model
from disa.report.profile import Profile
from disa.report.reading import purchase_steps
from disa.steps import Trajectories

_MOST_CONTINUING = 0.998  # a trajectory of 500 steps, the most that one holds
_LEAST_CHANCE = 1e-12
_LEAST_LIFT = 1e-9
_BLOCK_PAIRS = 50_000


@dataclass(frozen=True, eq=False)
class Chances:
    """P(buying at this step or later) [state], with this step's ad `shown` or `withheld`.

    `moves` is T [not shown or shown, from, to], and `continuing` is P(another step follows).
    """

    shown: Floats
    withheld: Floats
    moves: Floats
    continuing: float


@dataclass(frozen=True, eq=False)
class Credits:
    """By step, as [2, step]: revenue, then purchases.

    `credit` and `last_touch` stand at the exposures. `baseline`, and `untouched` (a purchase
    with no exposure before it), stand at the purchase's own step.
    """

    credit: Floats
    baseline: Floats
    last_touch: Floats
    untouched: Floats


def buying_chances(profile: Profile, data: Trajectories, real: bool) -> Chances:
    """Later ads are shown, and users return, as often as in `data`.

    Unless the states are `real`, no ad is taken to move anyone between them.
    """
    states, buy = len(profile.share), profile.purchase_chance
    moves = profile.moves if real else np.array([np.eye(states)] * 2)
    followed = np.ones(len(data.ts_ms), bool)
    followed[data.lengths.cumsum() - 1] = data.capped
    undecided = followed[~purchase_steps(data)]
    continuing = min(float(undecided.sum()) / max(len(undecided), 1), _MOST_CONTINUING)
    show = float(data.shown.mean())
    onward = continuing * np.array([moves[0], (1 - buy)[:, None] * moves[1]])
    usual = (1 - show) * onward[0] + show * onward[1]
    eventually = np.linalg.solve(np.eye(states) - usual, show * buy)
    return Chances(buy + onward[1] @ eventually, onward[0] @ eventually, moves, continuing)


def attribute(model: Model, chances: Chances, data: Trajectories) -> Credits:
    """Credits that are never negative, and add up with the baseline to each purchase."""
    worth = np.array([data.revenue, data.purchases], np.float64)
    result = Credits(*np.zeros((4, *worth.shape)))
    factors = _Factors(model, chances, data)
    for bought, purchase, exposure in _pairs(data):
        share, baseline = _shares(factors.logs(exposure, bought[purchase]), purchase, len(bought))
        np.add.at(result.credit.T, exposure, (worth[:, bought[purchase]] * share).T)
        result.baseline[:, bought] = worth[:, bought] * baseline
        latest = np.full(len(bought), -1)
        np.maximum.at(latest, purchase, exposure)
        touched = latest >= 0
        np.add.at(result.last_touch.T, latest[touched], worth[:, bought[touched]].T)
        result.untouched[:, bought[~touched]] = worth[:, bought[~touched]]
    return result


class _Factors:
    def __init__(self, model: Model, chances: Chances, data: Trajectories) -> None:
        before = model.beliefs(data)
        self._closing = _log_ratio(before @ chances.shown, before @ chances.withheld)
        after = model.tracker.filter.run(data, model.features.chains(data)).posterior.T
        self._moved = after @ chances.moves
        ahead = [chances.withheld]  # from a state so many steps earlier, with no ad on the way
        for _ in range(int(data.lengths.max(initial=0))):
            ahead.append(chances.moves[0] @ ahead[-1])
        self._ahead = np.array(ahead)

    def logs(self, exposure: Ints, bought: Ints) -> Floats:
        """The log of the factor by which each exposure multiplied its purchase's chance."""
        ahead = self._ahead[bought - exposure - 1]
        withheld, shown = (self._moved[:, exposure] * ahead).sum(axis=2)
        return np.where(exposure == bought, self._closing[exposure], _log_ratio(shown, withheld))


def _log_ratio(shown: Floats, withheld: Floats) -> Floats:
    return np.log(np.maximum(shown, _LEAST_CHANCE) / np.maximum(withheld, _LEAST_CHANCE))


def _shares(log_factors: Floats, purchase: Ints, count: int) -> tuple[Floats, Floats]:
    """Each exposure's share, and each purchase's baseline. An ad that put the user off gets 0."""
    lifts = np.where(log_factors > _LEAST_LIFT, log_factors, 0.0)
    net, lifted = (np.bincount(purchase, each, count) for each in (log_factors, lifts))
    baseline = np.where(lifted > 0, np.exp(-np.maximum(net, 0)), 1.0)
    return lifts * ((1 - baseline) / np.maximum(lifted, _LEAST_LIFT))[purchase], baseline


def _pairs(data: Trajectories) -> Iterator[tuple[Ints, Ints, Ints]]:
    """Blocks of purchase rows, with each (place among them, row of an exposure up to it)."""
    bought = np.flatnonzero(purchase_steps(data))
    starts = np.repeat(first_rows(data.lengths), data.lengths)[bought]
    spans = bought - starts + 1
    cuts = np.flatnonzero(np.diff(first_rows(spans) // _BLOCK_PAIRS)) + 1
    for block in np.split(np.arange(len(bought)), cuts):
        purchase = np.repeat(np.arange(len(block)), spans[block])
        rows = np.arange(len(purchase)) + (starts[block] - first_rows(spans[block]))[purchase]
        yield bought[block], purchase[data.shown[rows]], rows[data.shown[rows]]
