"""The sums over lost auctions, against playing the auctions one by one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from disa.learn import LearnConfig
from disa.methods.planning.auctions import Auctions
from disa.methods.planning.episodes import CUT, build_episodes
from disa.methods.planning.likelihood import episode_likelihoods
from disa.model import Model
from disa.study.world import draw
from disa.training.vocabulary import choose_features
from tests.support.plans import explored

BOUNDS_MS = (1_000, 3_000, 10_000)


@pytest.mark.parametrize("seed", range(3))
def test_the_next_impression_is_where_single_auctions_put_it(random_estimator, seed):
    rng, count = np.random.default_rng(seed), 100_000
    shapes = {"scenario": (2, 2), "gap": (2, 4), "response": (2, 2, 3), "stay": (4, 2, 2)}
    auctions = Auctions.of(random_estimator(rng, 2, 4, shapes | {"win": (2, 3, 2)}), BOUNDS_MS)
    cells = rng.integers(3, size=(1, 4, 2))
    state, found = np.zeros(count, int), np.zeros((4, 2))
    bounds, clock = np.array((0, *BOUNDS_MS, 20_000)), np.zeros(count)
    while len(state):
        gap = draw(auctions.gap[state], rng)
        clock = clock + rng.uniform(bounds[gap], bounds[gap + 1])
        now, scenario = np.searchsorted(BOUNDS_MS, clock), draw(auctions.scenario[state], rng)
        won = rng.random(len(state)) < auctions.win[scenario, cells[0, now, scenario]]
        np.add.at(found, (now[won], state[won]), 1 / count)
        moves = np.column_stack([auctions.moves[0], 1 - auctions.moves[0].sum(axis=1)])
        state = draw(moves[state[~won]], rng)
        state, clock = state[state < 2], clock[~won][state < 2]
    assert_allclose(auctions.between(cells)[0, :, 0] * auctions.shown(cells)[0], found, atol=0.005)


def test_fitting_and_serving_have_one_likelihood(random_estimator):
    log = explored(300)
    log = log.take(np.unique(log.keys, return_index=True)[1])
    features = choose_features(None, log, LearnConfig.for_recipe("censored", states=3))
    estimator = random_estimator(np.random.default_rng(0), 3, 4, features.emission_shapes(3))
    model = Model(version=1, features=features, requests=False, estimator=estimator)
    episodes = build_episodes(features, log)
    episodes.ending[:] = CUT
    served = model.log_likelihood(log)
    fitted = episode_likelihoods(estimator, features, episodes)
    assert len(fitted) > 200
    assert np.abs(fitted[:, None] - served).min(axis=1).max() < 1e-6
