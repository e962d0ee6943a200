"""Turns carries into plans: the greedy δ for each scenario and gap of the next request."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from disa.arrays import Floats
from disa.tracker import Tracker
from disa.transitions import MONEY_COLUMNS

if TYPE_CHECKING:
    from disa.methods.spova.q_network import QNetwork

CHUNK_COLUMNS = 4096  # with fewer NumPy's calls cost more, and with more they outgrow the cache
_LEAST_LIKELIHOOD = 1e-30  # still above zero in float32


@dataclass(frozen=True, eq=False)
class Planner:
    tracker: Tracker
    policy: "QNetwork"
    requests: bool

    def plan(self, carry: Floats) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """The plans [n, scenario + 1, gap], and the best single action [n]."""
        features = self.tracker.features
        shape = (len(carry), len(features.scenarios) + 1, len(features.gap_edges_ms) + 1)
        plan, single = np.empty(shape, np.uint8), np.empty(len(carry), np.uint8)
        ahead = self.tracker.ahead(carry).astype(np.float32)
        cells = self._likelihood[0, :, :, 0].size if self.requests else 1
        keys = max(1, CHUNK_COLUMNS // cells)
        fill = self._fill_cells if self.requests else self._fill_evenly
        for start in range(0, len(carry), keys):
            chunk = slice(start, start + keys)
            fill(ahead[:, chunk], carry[chunk], plan[chunk], single[chunk])
        return plan, single

    def _fill_evenly(
        self, ahead: Floats, carry: Floats, plan: NDArray[np.uint8], single: NDArray[np.uint8]
    ) -> None:
        """Without requests one δ lasts until the next impression, wherever that is."""
        inputs = self._blank_inputs(carry, ())
        inputs[: len(ahead)] = ahead
        single[:] = self.policy.best(self.policy.norms(inputs, len(ahead)))
        plan[:] = single[:, None, None]

    def _fill_cells(
        self, ahead: Floats, carry: Floats, plan: NDArray[np.uint8], single: NDArray[np.uint8]
    ) -> None:
        """An unknown scenario, and `single`, weigh the known cells' Q by their probability."""
        states, scenarios, gaps, inputs_told_apart = self._likelihood.shape
        likelihood = self._likelihood
        if inputs_told_apart > 1:
            likelihood = likelihood.take(self.tracker.inputs(carry), axis=3)
        joint = likelihood * ahead[:, None, None]
        chance = joint.sum(axis=0)
        inputs = self._blank_inputs(carry, (scenarios, gaps))
        np.divide(joint, chance, out=inputs[:states])
        if len(inputs) > states:
            inputs[states + MONEY_COLUMNS :] = self._one_hots
        values = self.policy.norms(inputs.reshape(len(inputs), -1), states)
        values = values.reshape(-1, *chance.shape)
        plan[:, :-1] = self.policy.best(values).transpose(2, 0, 1)
        by_gap = (values * chance).sum(axis=1, dtype=np.float64)
        plan[:, -1] = self.policy.best(by_gap).T
        single[:] = self.policy.best(by_gap.sum(axis=1))

    def _blank_inputs(self, carry: Floats, cells: tuple[int, ...]) -> Floats:
        """Network inputs [input, *cells, key] with only the money filled in."""
        states, width = self.tracker.estimator.states, self.policy.weights[0].shape[1]
        inputs = np.empty((width, *cells, len(carry)), np.float32)
        if width > states:
            money = self.tracker.money(carry)
            inputs[states], inputs[states + 1] = self.policy.squash(money[:, 0]), money[:, 1]
        return inputs

    @cached_property
    def _likelihood(self) -> Floats:
        table = self.tracker.features.rules.cell_likelihood(self.tracker.estimator)
        return np.ascontiguousarray(np.maximum(table, _LEAST_LIKELIHOOD), np.float32)

    @cached_property
    def _one_hots(self) -> Floats:
        return np.eye(len(self.tracker.features.scenarios), dtype=np.float32)[:, :, None, None]
