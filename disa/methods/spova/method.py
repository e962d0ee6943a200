"""EM, SPOVA and fitted Q evaluation, over what the `funnel` or the `paper` recipe observes."""

from dataclasses import dataclass, replace

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.estimator.blend import aligned
from disa.estimator.em import BaumWelch
from disa.estimator.filter import log_likelihood
from disa.estimator.fitting import best_restart, converge, frequencies, random_start
from disa.estimator.parameters import Chains, Estimator, normalised
from disa.evaluation.choices import deltas_by_multiplier
from disa.evaluation.decisions import COST, REVENUE
from disa.evaluation.estimates import Evaluator, OffPolicy
from disa.evaluation.hmm import QUICK, EvaluationHMM
from disa.frontier import EXPLORATION, Frontier, UnteachableError
from disa.method import Defaults, Method, Trained
from disa.methods.spova.q_network import QNetwork
from disa.methods.spova.training import q_multipliers, train_spova
from disa.model import Model
from disa.recipes.features import Features
from disa.recipes.funnel import Funnel
from disa.recipes.paper import Paper
from disa.recipes.recipe import Recipe
from disa.steps import Trajectories
from disa.stored import MAX_DELTAS
from disa.training.heldout import sample, split
from disa.training.vocabulary import choose_features, with_room
from disa.transitions import MONEY_COLUMNS, context_width

_RESTART_STEPS = 40_000
_FRONTIER_STEPS = 500_000
_COLD_ITERATIONS, _WARM_ITERATIONS = 150, 15


@dataclass(frozen=True)
class Spova:
    recipe: Recipe
    defaults: Defaults
    policy_type = QNetwork

    def split(self, data: Trajectories) -> tuple[Trajectories, Trajectories]:
        return split(data)

    def fit_afresh(
        self,
        features: Features | None,
        data: Trajectories,
        config: LearnConfig,
        rng: np.random.Generator,
    ) -> tuple[Features, Estimator]:
        data = sample(data, config.max_em_steps, rng)
        features = features or choose_features(None, data, config)
        few = features.chains(sample(data, _RESTART_STEPS, rng))
        start = best_restart(few, features.inputs, features.emission_shapes(config.states), rng)
        return features, converge(BaumWelch(features.chains(data)), start, _COLD_ITERATIONS)[0]

    def ready_for(self, live: Model, data: Trajectories, config: LearnConfig) -> Model:
        if (features := with_room(live.features, data)) is live.features:
            return live
        kept = [live.scenarios.index(name) for name in features.scenarios]
        emission = {n: live.estimator.emission[n] for n in features.emission_shapes(live.states)}
        emission["scenario"] = normalised(emission["scenario"][..., kept] + 1e-12)
        estimator = replace(live.estimator, emission=emission)
        return replace(_in_vocabulary(live, features), estimator=estimator)

    def fit(
        self, live: Model, data: Trajectories, config: LearnConfig, rng: np.random.Generator
    ) -> tuple[Model, Estimator]:
        data = sample(data, config.max_em_steps, rng)
        features = choose_features(live.features, data, config)
        chains = features.chains(data)
        start = _widened(live.estimator, features, chains)
        fitted, _ = converge(BaumWelch(chains), start, _WARM_ITERATIONS)
        if all(np.isfinite(table).all() for table in fitted.tables):
            fitted = aligned(fitted, live.estimator)
        return _in_vocabulary(live, features), fitted

    def is_outgrown(self, live: Model, data: Trajectories) -> bool:
        return False

    def scorer(
        self, base: Model, training: Trajectories, held_out: Trajectories, config: LearnConfig
    ) -> "_Scorer":
        return _Scorer(base, training, held_out, config.max_em_steps)

    def improve(self, model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
        trained = train_spova(model, data, config, seed)
        if trained.policy is None or config.objective is None:
            return trained
        some = sample(data, _FRONTIER_STEPS, np.random.default_rng(seed))
        money = _estimated(replace(model, policy=trained.policy), some, config, q_multipliers(data))
        policy = trained.policy.with_frontier(Frontier.of(*money, config.objective))
        return replace(trained, policy=policy)

    def appetite(self, model: Model, carry: Floats, multiplier: float) -> float:
        """How far up the deltas its choices are."""
        plans = model.decide(carry, np.full(len(carry), multiplier)).plan
        if plans is None or model.policy is None:
            raise TypeError("the model has no policy")
        return float(np.argsort(model.policy.deltas).argsort()[plans].mean())

    def evaluator(
        self, model: Model, data: Trajectories, config: LearnConfig, *, per_price: bool
    ) -> Evaluator:
        return OffPolicy(data, config, per_price=per_price)


class _Scorer:
    def __init__(
        self, base: Model, training: Trajectories, held_out: Trajectories, max_steps: int
    ) -> None:
        features, rng = base.features, np.random.default_rng(0)
        # With no hidden state, one EM iteration from anywhere is the exact fit.
        chains = features.chains(sample(training, max_steps, rng))
        start = random_start(chains, features.inputs, features.emission_shapes(1), rng)
        self._base = base
        self._chains = features.chains(sample(held_out, max_steps, rng))
        self.steps = len(self._chains.inputs)
        self.one_state = self.scores(BaumWelch(chains).step(start)[0])

    def scores(self, estimator: Estimator) -> Floats:
        return log_likelihood(_narrowed(estimator, self._base.estimator), self._chains)


def _in_vocabulary(live: Model, features: Features) -> Model:
    """With a network for these scenarios. It treats a new one as an average one."""
    policy, reads_scenario = live.policy, context_width(features, live.requests) > MONEY_COLUMNS
    if isinstance(policy, QNetwork) and reads_scenario and features.scenarios != live.scenarios:
        shared, own = np.split(policy.weights[0], [live.states + MONEY_COLUMNS], axis=1)
        own = np.hstack([own, own.mean(axis=1, keepdims=True)])
        first = np.hstack([shared, own[:, live.features.layout.rows_of(features.scenarios)]])
        policy = replace(policy, weights=(first, *policy.weights[1:]))
    return replace(live, features=features, policy=policy)


def _widened(live: Estimator, features: Features, chains: Chains) -> Estimator:
    """The live θ as a start for EM over a wider vocabulary: new symbols favour no state."""
    emission = {}
    for name, shape in features.emission_shapes(live.states).items():
        table = np.broadcast_to(frequencies(chains, name, shape[-1]), shape).copy()
        if name in live.emission:
            known = table[..., : live.emission[name].shape[-1]]
            known[:] = live.emission[name] * known.sum(axis=-1, keepdims=True)
        emission[name] = table
    return Estimator(live.initial, live.transition, emission)


def _narrowed(estimator: Estimator, live: Estimator) -> Estimator:
    """θ given that a symbol is one that `live` knows, so that likelihoods can be compared."""
    emission = {
        name: normalised(estimator.emission[name][..., : table.shape[-1]])
        for name, table in live.emission.items()
    }
    return Estimator(estimator.initial, estimator.transition, emission)


def _estimated(
    model: Model, data: Trajectories, config: LearnConfig, multipliers: Floats
) -> tuple[Floats, Floats, Floats]:
    """What `Frontier.of` takes, by fitted Q. Exploration is drawn once for each logged decision."""
    evaluator = OffPolicy(data, config, hmm=EvaluationHMM.fit(data, config, QUICK))
    step, rng = evaluator.decisions.step, np.random.default_rng(0)
    explored, draws = rng.choice(config.deltas, len(step)), rng.random(len(step))
    greedy = list(deltas_by_multiplier(model, data, step, multipliers))

    def money(chosen: Floats) -> Floats:
        if (mean := evaluator.mean_money(chosen)) is None:
            raise UnteachableError("the log cannot tell what the policy would spend")
        return mean[[REVENUE, COST]]

    levels = [[money(np.where(draws < e, explored, g)) for g in greedy] for e in EXPLORATION[:-1]]
    levels.append([money(explored)] * len(multipliers))
    return multipliers, np.array(levels), money(np.ones(len(step)))


_DEFAULTS = Defaults(
    states=3,
    gap_edges_ms=(60_000, 900_000),
    discount=0.99,
    exploration=0.2,
    most_deltas=MAX_DELTAS,
    reads_requests=True,
    holds_target_if_requests=(True,),
)
FUNNEL: Method = Spova(Funnel(), _DEFAULTS)
PAPER: Method = Spova(Paper(), replace(_DEFAULTS, discount=0.9, holds_target_if_requests=()))
