"""The evaluator's own view of the hidden state, fitted to the log and not to any policy.

A value estimate is only as good as the state that it conditions on. The `paper` recipe's belief
says too little, a live estimator may lag the world, and without requests neither knows that δ
decides how long the user goes unseen. So evaluation fits a small `funnel` model of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from disa.arrays import Floats, Ints, first_rows
from disa.config import LearnConfig
from disa.estimator.em import BaumWelch
from disa.estimator.filter import condition, relative, run_filter
from disa.estimator.fitting import best_restart, converge
from disa.estimator.parameters import Chains, Estimator
from disa.recipes.features import Features
from disa.steps import Trajectories
from disa.training.heldout import sample
from disa.training.vocabulary import choose_features

_LEAST_STATES = 3
_RESTART_STEPS = 10_000
_DIRECTIONS = 3  # restrain, leave, boost


class Effort(NamedTuple):
    """The most steps that EM reads, and its iterations for each restart and for the fit."""

    steps: int
    restart_iterations: int
    iterations: int


THOROUGH, QUICK = Effort(200_000, 45, 45), Effort(60_000, 18, 30)


@dataclass(frozen=True, eq=False)
class EvaluationHMM:
    features: Features
    estimator: Estimator
    requests: bool

    @classmethod
    def fit(cls, data: Trajectories, config: LearnConfig, effort: Effort = THOROUGH) -> Self:
        rng, states = np.random.default_rng(0), max(config.states, _LEAST_STATES)
        data = sample(data, effort.steps, rng)
        features = choose_features(None, data, config.under("funnel"))
        shapes, inputs = features.emission_shapes(states), features.inputs
        if not config.requests:
            inputs = _DIRECTIONS
            shapes["gap"] = (inputs + 1, *shapes["gap"])
        few = _chains(features, sample(data, _RESTART_STEPS, rng), config.requests)
        start = best_restart(few, inputs, shapes, rng, effort.restart_iterations)
        em = BaumWelch(_chains(features, data, config.requests))
        return cls(features, converge(em, start, effort.iterations)[0], config.requests)

    def beliefs(self, data: Trajectories, step: Ints) -> Floats:
        """[decision, state] after these steps, and with requests once the next one is seen."""
        chains = _chains(self.features, data, self.requests)
        filtered = run_filter(self.estimator, chains)
        if not self.requests:
            return filtered.posterior.take(step, axis=1).T
        request = {name: chains.symbols[name][step + 1] for name in ("scenario", "gap")}
        evidence = self.estimator.log_evidence(chains.inputs[step + 1], request)
        return condition(filtered.predicted.take(step + 1, axis=1), relative(evidence)).T


def _chains(features: Features, data: Trajectories, requests: bool) -> Chains:
    """Without requests, the input that leads to an impression is the direction of its δ."""
    chains = features.chains(data)
    if requests:
        return chains
    inputs = np.sign(data.delta - 1).astype(np.int64) + 1
    inputs[first_rows(data.lengths)] = _DIRECTIONS
    return Chains(chains.lengths, inputs, chains.symbols)
