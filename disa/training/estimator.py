"""Fits θ: from nothing, or from the live θ and blended into it (Algorithm 1)."""

from dataclasses import dataclass, replace

import numpy as np

from disa.config import SHAPING, LearnConfig
from disa.estimator.blend import aligned, blend
from disa.estimator.em import BaumWelch
from disa.estimator.fitting import best_restart, converge
from disa.estimator.parameters import Estimator
from disa.model import Model
from disa.recipes.features import Features
from disa.steps import Trajectories
from disa.training.episodes import build_episodes
from disa.training.heldout import sample
from disa.training.vocabulary import carried_over, choose_features, regrouped, widened, with_room

_RESTART_STEPS = 40_000
_COLD_ITERATIONS = 150
_WARM_ITERATIONS = 15


@dataclass(frozen=True)
class Fit:
    """The next model, still with the live policy, and the aligned θ' before the blend."""

    model: Model
    fitted: Estimator


def fit_estimator(live: Model | None, data: Trajectories, config: LearnConfig, seed: int) -> Fit:
    """A cold fit adopted whole, or a fit from the live θ blended into it."""
    check_fits(live, config)
    if not len(data):
        raise ValueError("there are no trajectories to fit")
    if live is None:
        return fit_afresh(None, data, config, seed)
    live, rng = ready_for(live, data, config), np.random.default_rng(seed)
    features = live.features
    if features.recipe == "censored":
        from disa.training.censored import WARM, fit_censored

        # Small steps from the live θ keep each state's meaning, so nothing needs aligning.
        fitted = fit_censored(live.estimator, features, build_episodes(features, data), WARM, rng)
    else:
        data = sample(data, config.max_em_steps, rng)
        features = choose_features(features, data, config)
        chains = features.chains(data)
        start = widened(live.estimator, features, chains)
        fitted, _ = converge(BaumWelch(chains), start, _WARM_ITERATIONS)
        if all(np.isfinite(table).all() for table in fitted.tables):
            fitted = aligned(fitted, live.estimator)
    model = Model(
        version=live.version + 1,
        features=features,
        requests=live.requests,
        estimator=blend(live.estimator, fitted, config.blend),
        policy=carried_over(live, features),
    )
    return Fit(model, fitted)


def fit_afresh(
    features: Features | None, data: Trajectories, config: LearnConfig, seed: int
) -> Fit:
    """From random starts, in this vocabulary or in the data's own."""
    rng = np.random.default_rng(seed)
    if config.recipe == "censored":
        from disa.training.censored import COLD, cold_start, fit_censored

        features = features or choose_features(None, data, config)
        episodes = build_episodes(features, data)
        start = cold_start(features, episodes, config.states, rng)
        fitted = fit_censored(start, features, episodes, COLD, rng)
    else:
        data = sample(data, config.max_em_steps, rng)
        features = features or choose_features(None, data, config)
        few = features.chains(sample(data, _RESTART_STEPS, rng))
        start = best_restart(few, features.inputs, features.emission_shapes(config.states), rng)
        fitted, _ = converge(BaumWelch(features.chains(data)), start, _COLD_ITERATIONS)
    model = Model(version=1, features=features, requests=config.requests, estimator=fitted)
    return Fit(model, fitted)


def ready_for(live: Model, data: Trajectories, config: LearnConfig) -> Model:
    """The live model with room for the data's scenarios; a `censored` one, with their columns."""
    live = with_room(live, data)
    if live.recipe != "censored":
        return live
    features = choose_features(live.features, data, config)
    estimator, policy = regrouped(live, features, data), carried_over(live, features)
    return replace(live, features=features, estimator=estimator, policy=policy)


def check_fits(live: Model | None, config: LearnConfig) -> None:
    for name in SHAPING if live else ():
        has, wanted = getattr(live, name), getattr(config, name)
        if has != wanted:
            raise ValueError(
                f"the live model has {name} = {has!r} but the settings say {wanted!r}: "
                "change the settings back, or fit a new model from nothing"
            )
