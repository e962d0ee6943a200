"""The carry: all that the filter and the policy need of a trajectory's past, as one vector.

Its columns are the belief, then the last step's time, input, bid ratio and lack of a price,
then the recipe's running totals.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.filter import condition, relative
from disa.estimator.parameters import Estimator
from disa.recipes.features import Features
from disa.recipes.recipe import Filter, Past
from disa.steps import Steps

_TS, _INPUT, _RATIO, _UNPRICED, _TOTALS = range(5)
MAX_BID_RATIO = 1e12


@dataclass(frozen=True, eq=False)
class Tracker:
    features: Features
    estimator: Estimator

    @cached_property
    def filter(self) -> Filter:
        return self.features.rules.filter(self.features, self.estimator)

    @property
    def width(self) -> int:
        return self.estimator.states + _TOTALS + len(self.features.total_names)

    def start(self) -> Floats:
        carry = np.zeros(self.width)
        carry[: self.estimator.states] = self.estimator.initial
        carry[self.estimator.states + _INPUT] = self.estimator.inputs
        return carry

    def advance(self, steps: Steps, carry: Floats | None, rows: Ints) -> Floats:
        """The carries after the steps at `rows`, for trajectories that continue from `carry`."""
        states = self.estimator.states
        if carry is None:
            carry = np.repeat(self.start()[None], len(steps), axis=0)
        chains, after = self.features.encode(steps, self._past(carry))
        posterior = self.filter.run(steps, chains, carry[:, :states].T).posterior
        result = np.empty((len(rows), self.width))
        result[:, :states] = posterior.take(rows, axis=1).T
        rest, price = result[:, states:], steps.price[rows]
        rest[:, _TS], rest[:, _INPUT] = after.ts_ms[rows], after.inputs[rows]
        rest[:, _RATIO], rest[:, _UNPRICED] = bid_ratio(steps.bid[rows], price), price == 0
        if self.features.total_names:
            rest[:, _TOTALS:] = after.totals[rows]
        return result

    def ahead(self, carry: Floats) -> Floats:
        """The belief [state, n] at the next step, before anything of its request is known."""
        past = self._past(carry)
        belief = self.filter.predict(carry[:, : self.estimator.states].T, past.inputs)
        if not self.features.total_names:
            return belief
        symbols = self.features.total_symbols(past.totals)
        return condition(belief, relative(self.estimator.log_evidence(past.inputs, symbols)))

    def inputs(self, carry: Floats) -> Ints:
        """The input that leads into the next step."""
        return carry[:, self.estimator.states + _INPUT].astype(np.int64)

    def money(self, carry: Floats) -> Floats:
        """[n, 2]: the last step's bid ratio, and 1 where it had no price."""
        return carry[:, self.estimator.states + _RATIO : self.estimator.states + _TOTALS]

    def _past(self, carry: Floats) -> Past:
        rest = carry[:, self.estimator.states :]
        return Past(rest[:, _TS], self.inputs(carry), rest[:, _TOTALS:])


def bid_ratio(bid: Floats, price: Floats) -> Floats:
    """bid / price, bounded; the bid itself where the price is 0."""
    unit = np.maximum(price + (price == 0), bid / MAX_BID_RATIO)
    ratio: Floats = bid / unit
    return ratio
