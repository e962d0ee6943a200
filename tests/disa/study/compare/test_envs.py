from dataclasses import replace

import numpy as np
import pytest

from disa.config import LearnConfig
from disa.steps import summarise_ads
from disa.study.compare.rollout import Constant, collect, evaluate
from disa.study.envs.catalogue import BUILT_IN, HELPFUL, MIXED_COSTS
from disa.study.envs.interface import summarise
from disa.study.envs.market import Market
from disa.study.envs.optimum import Optimum
from disa.study.play import score
from disa.study.world import REFERENCE

CONFIG = LearnConfig()
RESTRAIN, KEEP, BOOST = map(Constant, range(3))


def rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_episode_ends_once_and_feedback_needs_an_ad(name):
    batch, ended = BUILT_IN[name].episodes(203, rng()), []
    while len(batch):
        now, outcomes = batch.requests, batch.apply(np.full(len(batch), 10.0))
        assert (outcomes.purchase <= outcomes.click).all()
        assert (outcomes.click <= outcomes.shown).all()
        assert (outcomes.purchase <= outcomes.done).all()
        assert np.array_equal(batch.requests.episode, now.episode[~outcomes.done])
        ended.extend(now.episode[outcomes.done])
    assert sorted(ended) == list(range(203))


def test_scores_agree_with_the_products_own_play():
    ours = evaluate(REFERENCE, BOOST, 30_000, CONFIG, rng())
    theirs = score(REFERENCE, 10.0, 30_000, seed=1)
    assert ours["reward"] == pytest.approx(theirs.reward, abs=4 * theirs.reward_error)
    assert ours["cost"] == pytest.approx(theirs.cost, rel=0.05)


def test_the_optimum_earns_the_reference_worlds_known_score():
    result = evaluate(REFERENCE, Optimum(REFERENCE, CONFIG), 50_000, CONFIG, rng())
    assert result["reward"] == pytest.approx(87.2, abs=2.5)


def test_where_ads_only_help_the_optimum_always_boosts():
    log = collect(HELPFUL, Optimum(HELPFUL, CONFIG), 1000, CONFIG, rng(), 0)
    assert (log.delta[log.delta != 1] == 10).mean() > 0.99
    assert (log.delta == 1).sum() == len(log)


def test_costly_categories_need_different_policies():
    log = collect(MIXED_COSTS, Optimum(MIXED_COSTS, CONFIG), 2000, CONFIG, rng(), 0)
    assert (log.delta[log.bid == 2] == 10).mean() > 0.5
    assert (log.delta[log.bid == 120] == 10).mean() < 0.05


def test_the_market_has_50_to_400_candidates_and_one_slot():
    batch = Market().episodes(20_000, rng())
    assert (batch.candidate_counts.min(), batch.candidate_counts.max()) == (50, 400)
    user, shown = batch.requests.episode // 4, batch.apply(np.full(20_000, 10.0)).shown
    assert np.bincount(user, shown).max() == 1


def test_a_boost_takes_the_slot_from_the_users_other_categories():
    def shares(deltas):
        outcomes = Market().episodes(8000, rng()).apply(np.tile(deltas, 2000))
        return outcomes.shown.reshape(-1, 4).mean(axis=0)

    even, boosted = shares([1.0, 1, 1, 1]), shares([10.0, 1, 1, 0.1])
    assert boosted[0] > 0.85 > 0.3 > even[0]
    assert boosted[1] < even[1] / 3
    assert boosted[3] < 0.005


def test_more_rivals_win_more_of_the_market():
    def won(candidates):
        batch = replace(Market(), candidates=candidates).episodes(8000, rng())
        return batch.apply(np.ones(8000)).shown.mean()

    assert won((50, 50)) > 1.3 * won((400, 400))


def test_categories_are_summarised_as_the_stream_does():
    quantities = rng().random((4, 1, 5))
    assert summarise(*quantities)[0] == pytest.approx(summarise_ads(quantities[:, 0].T.tolist()))


@pytest.mark.filterwarnings("ignore:.*(render modes|spec)")
@pytest.mark.parametrize("name", ["reference", "market"])
def test_the_adapter_passes_gymnasiums_checker_and_pays_the_reward(name):
    checker = pytest.importorskip("gymnasium.utils.env_checker")
    from gymnasium.error import ResetNeeded

    from disa.study.envs.adapter import GymEnvironment

    env, paid = GymEnvironment(BUILT_IN[name]), 0
    checker.check_env(env)
    for seed in range(15):
        env.reset(seed=seed)
        done = False
        while not done:
            observation, reward, done, _, info = env.step(2)
            assert observation in env.observation_space
            assert reward == pytest.approx(5 * info["revenue"] - 1.2 * info["cost"])
            paid += info["cost"]
    assert paid > 0
    with pytest.raises(ResetNeeded):
        env.step(0)
    env.reset()
    with pytest.raises(ValueError, match="an index into"):
        env.step(10)
