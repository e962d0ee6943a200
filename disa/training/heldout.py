"""Sets trajectories aside, and judges an estimator on them."""

import numpy as np

from disa.arrays import Floats, first_rows
from disa.estimator.em import BaumWelch
from disa.estimator.filter import log_likelihood
from disa.estimator.fitting import random_start
from disa.estimator.parameters import Estimator
from disa.model import Model
from disa.recipes.features import Features
from disa.steps import Trajectories
from disa.training.episodes import build_episodes
from disa.training.vocabulary import narrowed

_ONE_IN = 10
_NOISE_ERRORS = 3.0
_FEWEST_TO_JUDGE = 30
_LEAST_GAIN_SHARE = 0.05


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


class Scorer:
    """Scores estimators on the held-out trajectories, in the vocabulary that `base` knows."""

    def __init__(
        self, base: Model, training: Trajectories, held_out: Trajectories, max_steps: int
    ) -> None:
        self._base, self._features, rng = base, base.features, np.random.default_rng(0)
        if base.recipe == "censored":
            from disa.training import censored

            self._episodes = build_episodes(base.features, held_out)
            self.steps = int(self._episodes.lengths.sum())
            episodes = build_episodes(base.features, training)
            start = censored.cold_start(base.features, episodes, 1, rng)
            one_state = censored.fit_censored(start, base.features, episodes, censored.BRIEF, rng)
        else:
            one_state = _one_state(base.features, sample(training, max_steps, rng), rng)
            self._chains = base.features.chains(sample(held_out, max_steps, rng))
            self.steps = len(self._chains.inputs)
        self.one_state = self.scores(one_state)

    def scores(self, estimator: Estimator) -> Floats:
        if self._base.recipe == "censored":
            from disa.training.censored import episode_likelihoods

            return episode_likelihoods(estimator, self._features, self._episodes)
        return log_likelihood(narrowed(estimator, self._base.estimator), self._chains)

    def per_step(self, new: Floats, live: Floats | None) -> dict[str, float | None]:
        named = {"new": new, "live": live, "one_state": self.one_state}
        return {k: None if v is None else float(v.sum()) / self.steps for k, v in named.items()}

    def is_clearly_better(self, fresh: Floats, blended: Floats) -> bool:
        """By more than noise, and by a good part of what hidden states gain at all."""
        worth = (fresh - blended).sum() > _LEAST_GAIN_SHARE * (fresh - self.one_state).sum()
        return bool(worth) and is_loss(blended - fresh)


def _one_state(features: Features, data: Trajectories, rng: np.random.Generator) -> Estimator:
    """With no hidden state, one EM iteration from anywhere is the exact fit."""
    chains = features.chains(data)
    start = random_start(chains, features.inputs, features.emission_shapes(1), rng)
    return BaumWelch(chains).step(start)[0]


def is_loss(gains: Floats) -> bool:
    """Whether paired gains are below zero by more than noise and rounding."""
    if len(gains) < _FEWEST_TO_JUDGE:
        return False
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() < -_NOISE_ERRORS * error - 1e-6)
