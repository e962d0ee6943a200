"""The best policy that knows a world's tables but not its hidden state.

Point-based value iteration, undiscounted, once for each ratio of bid to price. A value function
is a set of vectors over the state at the next request, before that request is seen.
"""

from itertools import product

import numpy as np
from scipy.special import ndtr

from disa.arrays import Floats, Ints
from disa.config import LearnConfig
from disa.steps import Steps
from disa.study.envs.interface import reward
from disa.study.world import World

_GRID_DIVISIONS = 16
_ITERATIONS = 80
_UNSHOWN, _IGNORED, _CLICKED = range(3)


class Solution:
    """The values of one category, in units of its price."""

    def __init__(self, world: World, bid_ratio: float, config: LearnConfig) -> None:
        deltas, click = np.array(config.deltas), np.array(world.click_chance).T
        bought = np.array(world.purchase_chance)
        margin = np.log(np.maximum(deltas, 1e-300)) - np.array(world.rival_mean)[:, None]
        self._shown = ndtr(margin / world.rival_deviation)  # [scenario, action]
        self._earned = click[:, None] * reward(config, deltas[:, None], bought, np.array(bid_ratio))
        likelihood = np.stack([np.ones_like(click), 1 - click, click * (1 - bought)], axis=1)
        moves = np.array([world.next_unshown, world.next_shown, world.next_shown])
        # [scenario, outcome, from, to]: the chance of this outcome, another request and this state
        self.onward = world.continue_chance * likelihood[..., None] * moves
        self._vectors: Floats = np.zeros((1, len(world.start)))
        grid = _simplex(len(world.start))
        for _ in range(min(_ITERATIONS, world.max_steps)):
            self._back_up(world, grid)

    def action_vectors(self, belief: Floats, scenario: int) -> Floats:
        """[n, action, state], whose product with a belief [n, state] is Q."""
        futures = self.onward[scenario] @ self._vectors.T
        unshown, ignored, clicked = (f.T[(belief @ f).argmax(axis=1), None] for f in futures)
        shown = self._shown[scenario][:, None]
        if_shown = self._earned[scenario] + ignored + clicked
        vectors: Floats = shown * if_shown + (1 - shown) * unshown
        return vectors

    def best(self, belief: Floats, scenario: int) -> tuple[Ints, Floats]:
        """The best action at each belief, and its vector."""
        vectors = self.action_vectors(belief, scenario)
        action = np.einsum("nas,ns->na", vectors, belief).argmax(axis=1)
        return action, vectors[np.arange(len(belief)), action]

    def _back_up(self, world: World, grid: Floats) -> None:
        total = np.zeros_like(grid)
        for scenario, chance in enumerate(np.array(world.scenario_chance).T):
            for gap_chance in np.array(world.gap_chance).T:
                seen = chance * gap_chance
                total += seen * self.best(grid * seen, scenario)[1]
        self._vectors = total


def _simplex(states: int) -> Floats:
    points = product(range(_GRID_DIVISIONS + 1), repeat=states)
    grid: Floats = np.array([p for p in points if sum(p) == _GRID_DIVISIONS]) / _GRID_DIVISIONS
    return grid


class Optimum:
    """An agent that filters with the true tables and acts on the solved values."""

    def __init__(self, world: World, config: LearnConfig) -> None:
        self._world = world
        self._ratios = np.unique(_ratio(np.array(world.bids), np.array(world.prices)))
        self._solutions = [Solution(world, ratio, config) for ratio in self._ratios]

    def reset(self, count: int) -> None:
        self._belief = np.tile(self._world.start, (count, 1))
        self._last_ms = np.full(count, -1)

    def act(self, episode: Ints, request: Steps) -> Ints:
        world, last_ms = self._world, self._last_ms[episode]
        gap = np.searchsorted(world.gap_bounds_ms[1:-1], request.ts_ms - last_ms, side="right")
        belief = self._belief[episode] * np.array(world.scenario_chance).T[request.scenario]
        belief *= np.where(last_ms[:, None] < 0, 1, np.array(world.gap_chance).T[gap])
        self._belief[episode] = belief = belief / belief.sum(axis=1, keepdims=True)
        ratio, action = _ratio(request.bid, request.price), np.zeros(len(episode), int)
        for known, solution in zip(self._ratios, self._solutions, strict=True):
            for scenario in range(len(world.scenarios)):
                rows = (ratio == known) & (request.scenario == scenario)
                action[rows] = solution.best(belief[rows], scenario)[0]
        return action

    def note(self, episode: Ints, step: Steps) -> None:
        outcome = np.select([~step.shown, step.clicks > 0], [_UNSHOWN, _CLICKED], _IGNORED)
        onward = self._solutions[0].onward[step.scenario, outcome]
        self._belief[episode] = np.einsum("ns,nst->nt", self._belief[episode], onward)
        self._last_ms[episode] = step.ts_ms


def _ratio(bid: Floats, price: Floats) -> Floats:
    return np.round(bid / price, 9)
