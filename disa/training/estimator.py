"""Fits θ: from nothing, or from the live θ and blended into it (Algorithm 1)."""

from dataclasses import dataclass, replace

import numpy as np

from disa.config import LearnConfig
from disa.estimator.blend import blend
from disa.estimator.parameters import Estimator
from disa.method_table import method_of
from disa.model import Model
from disa.recipes.features import Features
from disa.steps import Trajectories


@dataclass(frozen=True)
class Fit:
    """The next model, still with the live policy, and the aligned θ' before the blend."""

    model: Model
    fitted: Estimator


def fit_estimator(live: Model | None, data: Trajectories, config: LearnConfig, seed: int) -> Fit:
    """A cold fit adopted whole, or a fit from the live θ blended into it."""
    if not len(data):
        raise ValueError("there are no trajectories to fit")
    if live is None:
        return fit_afresh(None, data, config, seed)
    method, config = method_of(live.recipe), config.continuing(live)
    live = method.ready_for(live, data, config)
    model, fitted = method.fit(live, data, config, np.random.default_rng(seed))
    blended = blend(live.estimator, fitted, config.blend)
    return Fit(replace(model, version=live.version + 1, estimator=blended), fitted)


def fit_afresh(
    features: Features | None, data: Trajectories, config: LearnConfig, seed: int
) -> Fit:
    """From random starts, in this vocabulary or in the data's own."""
    rng = np.random.default_rng(seed)
    features, fitted = method_of(config.recipe).fit_afresh(features, data, config, rng)
    model = Model(version=1, features=features, requests=config.requests, estimator=fitted)
    return Fit(model, fitted)
