"""The `censored` recipe's method. It imports torch only when it fits."""

from dataclasses import replace

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.estimator.parameters import Estimator, normalised
from disa.evaluation.decisions import COST, REVENUE
from disa.evaluation.estimates import Evaluator
from disa.frontier import EXPLORATION, Frontier
from disa.method import Defaults, Method, Trained
from disa.methods.planning.episodes import build_episodes, by_key
from disa.methods.planning.forecast import Forecast, Run
from disa.methods.planning.model_based import ModelBased
from disa.methods.planning.plan_set import CLICKS, PlanSet
from disa.methods.planning.recipe import Censored
from disa.methods.planning.training import plan, purchases_per_click, sees_no_losses
from disa.methods.planning.value_iteration import LADDER
from disa.model import Model
from disa.plans import MAX_PLAN_DELTAS
from disa.recipes.features import Features
from disa.steps import Steps, Trajectories
from disa.training.ads import Ads
from disa.training.heldout import split
from disa.training.vocabulary import choose_features, with_room

_IMPRESSIONS = 100_000


class Planning:
    recipe = Censored()
    defaults = Defaults(
        states=6,
        gap_edges_ms=tuple(30_000 * 2**doubling for doubling in range(9)),
        discount=0.99,
        exploration=0.05,
        most_deltas=MAX_PLAN_DELTAS,
        reads_requests=False,
        holds_target_if_requests=(False,),
    )
    policy_type = PlanSet

    def split(self, data: Trajectories) -> tuple[Trajectories, Trajectories]:
        return split(by_key(data))

    def fit_afresh(
        self,
        features: Features | None,
        data: Trajectories,
        config: LearnConfig,
        rng: np.random.Generator,
    ) -> tuple[Features, Estimator]:
        from disa.methods.planning.likelihood import COLD, cold_start, fit_censored

        features = features or choose_features(None, data, config)
        episodes = build_episodes(features, data)
        start = cold_start(features, episodes, config.states, rng)
        return features, fit_censored(start, features, episodes, COLD, rng)

    def ready_for(self, live: Model, data: Trajectories, config: LearnConfig) -> Model:
        features = choose_features(with_room(live.features, data), data, config)
        if isinstance(policy := live.policy, PlanSet):
            rows = [*live.features.layout.rows_of(features.scenarios), -1]
            default = policy.default and tuple(policy.default[row] for row in rows)
            policy = replace(policy, plans=policy.plans[:, rows], default=default)
        estimator = _regrouped_estimator(live, features, data)
        return replace(live, features=features, estimator=estimator, policy=policy)

    def fit(
        self, live: Model, data: Trajectories, config: LearnConfig, rng: np.random.Generator
    ) -> tuple[Model, Estimator]:
        """Small steps from the live θ keep each state's meaning, so nothing needs aligning."""
        from disa.methods.planning.likelihood import WARM, fit_censored

        episodes = build_episodes(live.features, data)
        return live, fit_censored(live.estimator, live.features, episodes, WARM, rng)

    def is_outgrown(self, live: Model, data: Trajectories) -> bool:
        """A θ from before any plan was applied knows nothing of lost auctions."""
        return sees_no_losses(live) and build_episodes(live.features, data).followed

    def scorer(
        self, base: Model, training: Trajectories, held_out: Trajectories, config: LearnConfig
    ) -> "_Scorer":
        return _Scorer(base.features, training, held_out)

    def improve(self, model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
        policy, sentence = plan(model, data, config, seed)
        if data.cost.any():
            money = _played(replace(model, policy=policy), data)
            policy = policy.with_frontier(Frontier.of(*money, config.objective))
        return Trained(policy, sentence)

    def appetite(self, model: Model, carry: Floats, multiplier: float) -> float:
        """The clicks that the chosen plans expect."""
        if not isinstance(policy := model.policy, PlanSet):
            raise TypeError("the model has no plans")
        weights = policy.weights(model.tracker.money(carry), np.full(len(carry), multiplier))
        ahead = model.tracker.ahead(carry).T
        return float((ahead * policy.values[policy.choose(ahead, weights)[0], :, CLICKS]).sum())

    def evaluator(
        self, model: Model, data: Trajectories, config: LearnConfig, *, per_price: bool
    ) -> Evaluator:
        return ModelBased(model, data, config, per_price=per_price)


class _Scorer:
    def __init__(self, features: Features, training: Trajectories, held_out: Trajectories) -> None:
        from disa.methods.planning.likelihood import BRIEF, cold_start, fit_censored

        rng, episodes = np.random.default_rng(0), build_episodes(features, training)
        start = cold_start(features, episodes, 1, rng)
        self._features = features
        self._episodes = build_episodes(features, held_out)
        self.steps = int(self._episodes.lengths.sum())
        self.one_state = self.scores(fit_censored(start, features, episodes, BRIEF, rng))

    def scores(self, estimator: Estimator) -> Floats:
        from disa.methods.planning.likelihood import episode_likelihoods

        return episode_likelihoods(estimator, self._features, self._episodes)


def _regrouped_estimator(live: Model, features: Features, steps: Steps) -> Estimator:
    """A `censored` θ over other scenarios or δ. A new scenario splits off from "all others"."""
    old, emission = live.features.layout, live.estimator.emission
    rows = np.array([*old.rows_of(features.scenarios), len(old.scenarios)])
    scenario = emission["scenario"][:, rows]
    if features.scenarios != old.scenarios:
        shares = np.bincount(features.scenario_codes(steps) % len(rows), minlength=len(rows)) + 0.1
        shares, others = shares / shares.sum(), rows == len(old.scenarios)
        scenario = normalised(scenario[:, ~others] + 1e-12) * shares[~others].sum()
        scenario = np.hstack([scenario, np.tile(shares[others], (live.states, 1))])
    win = emission["win"][rows][:, old.nearest(features.input_deltas)]
    tables = {"scenario": scenario, "response": emission["response"][rows], "win": win}
    return replace(live.estimator, emission={**emission, **tables})


def _played(model: Model, data: Trajectories) -> tuple[Floats, Floats, Floats]:
    """What `Frontier.of` takes, from playing the plans against the model's own θ."""
    ads = Ads.of(data)
    typical = (ads.share @ ads.cost + 1e-300) / (ads.share @ ads.revenue + 1e-300)
    multipliers = LADDER * np.clip(purchases_per_click(data) / typical, 1e-9, 1e9)
    runs = [Run(each, level) for level in EXPLORATION[:-1] for each in multipliers]
    impressions = min(_IMPRESSIONS, 4 * len(data.ts_ms))
    judge = Forecast(model.features, model.estimator, ads, impressions, 0)
    money = judge.money(model, [*runs, Run(multipliers[0], 1.0)])[:, [REVENUE, COST]]
    money = np.concatenate([money, np.repeat(money[-1:], len(multipliers) - 1, axis=0)])
    manual = judge.money(1.0, [Run()])[0, [REVENUE, COST]]
    return multipliers, money.reshape(len(EXPLORATION), -1, 2), manual


CENSORED: Method = Planning()
