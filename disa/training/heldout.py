"""Sets trajectories aside, and judges an estimator on them."""

from dataclasses import dataclass

import numpy as np

from disa.arrays import Floats, first_rows
from disa.estimator.em import BaumWelch
from disa.estimator.filter import log_likelihood
from disa.estimator.fitting import random_start
from disa.estimator.parameters import Estimator
from disa.model import Model
from disa.recipes.features import Features
from disa.steps import Trajectories
from disa.training.vocabulary import narrowed

_ONE_IN = 10
_NOISE_ERRORS = 3.0
_FEWEST_TO_JUDGE = 30


@dataclass(frozen=True)
class Likelihoods:
    """Held-out log-likelihoods per step, and whether the new model is clearly the worse."""

    per_step: dict[str, float | None]
    worse: bool


def split(data: Trajectories) -> tuple[Trajectories, Trajectories]:
    """Training and held-out trajectories. A tenth is held out by id, the same in every round."""
    held = data.id_hash % _ONE_IN == 0
    if held.all():
        held = ~held
    return data.take(~held), data.take(held)


def sample(data: Trajectories, max_steps: int, rng: np.random.Generator) -> Trajectories:
    """Whole trajectories, drawn at random until they hold `max_steps` steps."""
    if len(data.ts_ms) <= max_steps:
        return data
    order = rng.permutation(len(data))
    return data.take(np.sort(order[first_rows(data.lengths[order]) < max_steps]))


def compare_likelihoods(
    new: Model, live: Model | None, training: Trajectories, held_out: Trajectories, max_steps: int
) -> Likelihoods:
    """Score the new model, the live one and one with a single state, on what all of them know."""
    per_step: dict[str, float | None] = {"new": None, "live": None, "one_state": None}
    if not len(held_out):
        return Likelihoods(per_step, worse=False)
    rng = np.random.default_rng(0)
    features = (live or new).features
    estimators = {
        "new": narrowed(new.estimator, live.estimator) if live else new.estimator,
        "one_state": _one_state(features, sample(training, max_steps, rng), rng),
        **({"live": live.estimator} if live else {}),
    }
    chains = features.chains(sample(held_out, max_steps, rng))
    scores = {name: log_likelihood(each, chains) for name, each in estimators.items()}
    per_step |= {name: float(each.sum()) / len(chains.inputs) for name, each in scores.items()}
    return Likelihoods(per_step, live is not None and _is_loss(scores["new"] - scores["live"]))


def _one_state(features: Features, data: Trajectories, rng: np.random.Generator) -> Estimator:
    """With no hidden state, one EM iteration from anywhere is the exact fit."""
    chains = features.chains(data)
    start = random_start(chains, features.inputs, features.emission_shapes(1), rng)
    return BaumWelch(chains).step(start)[0]


def _is_loss(gains: Floats) -> bool:
    """Whether paired gains are below zero by more than noise and rounding."""
    if len(gains) < _FEWEST_TO_JUDGE:
        return False
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() < -_NOISE_ERRORS * error - 1e-6)
