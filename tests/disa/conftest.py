"""Small logs, models and builders that the method's tests share."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from disa.estimator.parameters import Chains, Estimator
from disa.learn import LearnConfig, learn_round
from disa.model import Model
from disa.steps import Trajectories
from disa.study.play import log_trajectories
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE
from tests.support.shared import shared_file

KINDS = {
    "funnel": LearnConfig(requests=True),
    "funnel-impressions": LearnConfig(requests=False),
    "paper": LearnConfig(recipe="paper", requests=True),
    "paper-ads-impressions": LearnConfig(recipe="paper", requests=False, ad_features=True),
    "censored": LearnConfig.for_recipe("censored", states=3, min_action_rows=10),
}


@pytest.fixture(scope="session", params=KINDS)
def learned(request):
    """(model, data, config) for each recipe and mode, with a briefly trained policy."""
    return _learned(request.param)


@cache
def _learned(kind):
    config = replace(KINDS[kind], policy_steps=75, gate=False)  # any policy will serve
    data = log_trajectories(REFERENCE, 800, 0, requests=config.requests, exploration=0.6)
    if config.recipe == "censored":
        data = play_plans(REFERENCE, None, 400, 0, exploration=1).log
    if config.ad_features:
        ads = np.random.default_rng(0).random((len(data.ts_ms), 16))
        data = replace(data, ads=np.where(ads < 0.1, np.nan, ads))
    file = shared_file(
        f"learned-{kind}", lambda: Model.dumps(learn_round(None, data, config, 0).model)
    )
    return Model.loads(file.read_bytes()), data, config


@pytest.fixture(scope="session")
def from_steps():
    """Builds trajectories from lists of step records; steps are a second apart unless dated."""

    def build(*trajectories, end="window"):
        return Trajectories.from_records(
            {
                "id": f"t{number}",
                "end": end,
                "steps": [{"ts": 1000 * at, **step} for at, step in enumerate(steps)],
            }
            for number, steps in enumerate(trajectories)
        )

    return build


@pytest.fixture(scope="session")
def random_estimator():
    def build(rng, states, inputs, shapes):
        def table(shape):
            return rng.dirichlet(np.ones(shape[-1]), shape[:-1])

        emission = {name: table(shape) for name, shape in shapes.items()}
        return Estimator(table((states,)), table((inputs, states, states)), emission)

    return build


@pytest.fixture(scope="session")
def draw_chains():
    """Samples chains from an estimator under random inputs, with a share of symbols missing."""

    def pick(rng, chances):
        return (rng.random((len(chances), 1)) > chances.cumsum(axis=1)[:, :-1]).sum(axis=1)

    def draw(rng, estimator, lengths, missing=0.0):
        shape = (len(lengths), max(lengths))
        inputs = rng.integers(estimator.inputs, size=shape)
        inputs[:, 0] = estimator.inputs
        states = np.zeros(shape, int)
        states[:, 0] = pick(rng, np.tile(estimator.initial, (shape[0], 1)))
        for t in range(1, shape[1]):
            states[:, t] = pick(rng, estimator.transition[inputs[:, t], states[:, t - 1]])
        real = np.arange(shape[1]) < np.array(lengths)[:, None]
        inputs, states, symbols = inputs[real], states[real], {}
        for name, table in estimator.emission.items():
            drawn = pick(rng, table[states] if table.ndim == 2 else table[inputs, states])
            symbols[name] = np.where(rng.random(len(drawn)) < missing, -1, drawn)
        return Chains(np.array(lengths), inputs, symbols)

    return draw
