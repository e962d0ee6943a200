"""Estimates for plans, which change δ between impressions where no step records it.

θ is fitted again to random halves of the log, and each policy is played against each of these
judges. A half varies around the whole as the whole varies around the truth, which gives the
intervals. They do not cover what the model's form gets wrong.
"""

import numpy as np

from disa.config import LearnConfig
from disa.evaluation.estimates import Abstention, Estimate
from disa.evaluation.intervals import as_jackknife
from disa.frontier import UnteachableError
from disa.methods.planning.episodes import build_episodes
from disa.methods.planning.forecast import Forecast, Run
from disa.methods.planning.plan_set import PlanSet
from disa.methods.planning.training import tried
from disa.model import Model
from disa.steps import Trajectories
from disa.training.ads import Ads

_FEWEST_EPISODES = 100
_HALVES = 6
_IMPRESSIONS = 30_000


class ModelBased:
    """Judges policies on one log, starting from the θ of a `censored` model."""

    name = "model_based"

    def __init__(
        self, model: Model, data: Trajectories, config: LearnConfig, *, per_price: bool
    ) -> None:
        from disa.methods.planning.likelihood import BRIEF, fit_censored

        features, rng = model.features, np.random.default_rng(0)
        episodes, self._deltas = build_episodes(features, data), np.array(features.input_deltas)
        self._config, self._obstacle = config, None
        self._judges: list[Forecast] = []
        try:
            if len(episodes) < _FEWEST_EPISODES:
                raise UnteachableError(f"there are only {len(episodes)} episodes")
            self._tried = tried(episodes, self._deltas, config.min_action_rows // 10).any(axis=0)
        except UnteachableError as error:
            self._obstacle = Abstention(str(error))
            return
        ads = Ads.of(data, per_price=per_price)
        for _ in range(_HALVES // 2):
            for half in np.array_split(rng.permutation(len(episodes)), 2):
                fitted = fit_censored(model.estimator, features, episodes.take(half), BRIEF, rng)
                self._judges.append(
                    Forecast(features, fitted, ads, _IMPRESSIONS, len(self._judges))
                )

    def estimate(self, policy: Model | float) -> Estimate | Abstention:
        if refusal := self._refusal(policy):
            return refusal
        weights = self._config.revenue_weight, self._config.boost_markup
        money = [judge.money(policy, [Run()], *weights)[0] for judge in self._judges]
        return Estimate(as_jackknife(np.array(money)))

    def _refusal(self, policy: Model | float) -> Abstention | None:
        if self._obstacle:
            return self._obstacle
        if not isinstance(policy, Model):
            used = np.array([policy])
        elif isinstance(policy.policy, PlanSet):
            used = np.take(policy.policy.deltas, np.unique(policy.policy.plans))
        elif policy.policy is None:
            return None
        else:
            return Abstention("its policy is a Q network, which has no plans to play")
        untried = np.setdiff1d(used, self._deltas[self._tried])
        return Abstention(f"the log hardly tried δ = {untried[0]:g}") if len(untried) else None
