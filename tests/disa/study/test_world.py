"""The simulated world, and the logs that are drawn from it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from disa.arrays import first_rows
from disa.study.play import log_trajectories, score
from disa.study.world import COSTLY, REFERENCE


@pytest.mark.parametrize(
    ("delta", "reward", "revenue", "cost"),
    [(0.1, 1.1, 0.3, 0.2), (1, 40.8, 8.8, 3.3), (10, 68.8, 15.7, 7.8)],
)
def test_constant_policies_score_as_specified(delta, reward, revenue, cost):
    found = score(REFERENCE, delta, 50_000, 0)
    assert found.reward == pytest.approx(reward, abs=4 * found.reward_error)
    assert (found.revenue, found.cost) == pytest.approx((revenue, cost), rel=0.05, abs=0.1)


def test_boosting_loses_money_where_clicks_are_costly():
    boost, manual, restrain = (score(COSTLY, d, 10_000, 0).reward for d in (10, 1, 0.1))
    assert boost < manual < restrain < 0


def test_episodes_move_in_rounds_until_all_are_done():
    episodes = replace(REFERENCE, max_steps=12).episodes(2000, np.random.default_rng(0))
    assert not episodes.requests.gap_ms.any()
    while len(episodes):
        asked = episodes.requests
        outcomes = episodes.apply(np.where(asked.episode % 2, 10.0, 0.0))
        assert not outcomes.shown[asked.episode % 2 == 0].any()
        assert (outcomes.shown >= outcomes.click).all()
        assert (outcomes.click & outcomes.done >= outcomes.purchase).all()
        assert_array_equal(episodes.requests.episode, asked.episode[~outcomes.done])
        assert_array_equal(episodes.requests.price, asked.price[~outcomes.done])
    assert episodes.rounds_done == 12


def test_logged_propensities_are_the_frequencies_of_the_deltas():
    log = log_trajectories(REFERENCE, 10_000, 0, policy=10.0, exploration=0.3, holdout=0.25)
    firsts, holdout = first_rows(log.lengths), np.repeat(log.arm == "holdout", log.lengths)
    assert set(log.delta[firsts]) | set(log.propensity[firsts]) == {1}
    assert set(log.delta[holdout]) | set(log.propensity[holdout]) == {1}
    acted = log.reported & ~holdout
    for delta, chance in ((0.1, 0.1), (1, 0.1), (10, 0.8)):
        assert (log.delta[acted] == delta).mean() == pytest.approx(chance, abs=0.01)
        assert_allclose(log.propensity[acted & (log.delta == delta)], chance)


def test_without_requests_only_impressions_are_logged_and_a_delta_lasts():
    log = log_trajectories(REFERENCE, 2000, 0, requests=False)
    assert log.shown.all()
    assert len(log) < 2000
    assert_array_equal(log.delta[log.reported], log.next_delta[np.flatnonzero(log.reported) - 1])
