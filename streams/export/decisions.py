"""The learner's transitions for one batch, as it would make them from the whole source."""

from dataclasses import replace

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.estimator.parameters import Estimator
from disa.model import Model
from disa.steps import Trajectories
from disa.training.vocabulary import choose_features
from disa.transitions import Transitions, build_transitions
from streams.trajectories.manifest import Shaping


def transitions(
    model: Model, data: Trajectories, deltas: tuple[float, ...], *, reported: bool
) -> Transitions:
    """`reported` says whether the ad system applies our actions, which a batch may not show."""
    steps = len(data.ts_ms)
    data = replace(data, reported=np.full(steps, reported))
    if not reported:
        data = replace(data, next_delta=np.full(steps, np.nan))
    return build_transitions(model, data, deltas)


def views(model: Model, data: Trajectories, rows: Transitions) -> tuple[Floats, Floats]:
    """The belief and context at every step, also at a last one that starts no transition."""
    if len(rows) < len(data.ts_ms):
        rows = transitions(model, replace(data, capped=data.capped & False), (), reported=True)
    return rows.belief, rows.context


def beliefless_model(data: Trajectories, settings: Shaping) -> Model:
    """A model of one state. It gives the actions, rewards and endings that any model would."""
    config = LearnConfig(recipe=settings.recipe, deltas=settings.deltas)
    features = choose_features(None, data, config)
    shapes = features.emission_shapes(1)
    emission = {name: np.full(shape, 1 / shape[-1]) for name, shape in shapes.items()}
    estimator = Estimator(np.ones(1), np.ones((features.inputs, 1, 1)), emission)
    return Model(version=0, features=features, requests=settings.requests, estimator=estimator)


def observation_names(model: Model) -> list[str]:
    names = [f"belief:{state}" for state in range(model.states)]
    if model.features.rules.per_price:
        names += ["log1p_bid_ratio", "no_price"]
        names += [f"scenario:{name}" for name in model.scenarios if model.requests]
    return names


def observations(belief: Floats, context: Floats) -> Floats:
    """Belief and context side by side, with the bid ratio as a policy's network can read it."""
    joined = np.concatenate([belief, context], axis=1, dtype=np.float32)
    if context.shape[1]:
        joined[:, belief.shape[1]] = np.log1p(context[:, 0])
    return joined
