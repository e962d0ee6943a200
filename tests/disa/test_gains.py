"""Policies learned from logs, played through their plans. Run with -s to see the scores."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from disa.learn import LearnConfig, learn_round
from disa.model import Model
from disa.study.play import log_trajectories, score
from disa.study.world import COSTLY, REFERENCE

pytestmark = pytest.mark.slow

EPISODES = 50_000
STANDARD_ERROR = 0.8  # of a score on the reference world
MANUAL, OPTIMAL = 40.8, 87.2  # the reference world under δ = 1, and under its true model
OTHER_WORLDS = {
    "no prices, only costs": (replace(REFERENCE, prices=(0, 0), bids=(300, 5000)), (0.1, 1, 10)),
    "rare purchases, wide prices": (
        replace(
            REFERENCE,
            click_chance=((0.01, 0.01), (0.05, 0.06), (0.1, 0.12)),
            purchase_chance=(0.002, 0.01, 0.15),
            prices=(0.01, 0.01, 5e6),
            bids=(1e-4, 5e-4, 1e5),
        ),
        (0.1, 1, 10),
    ),
    "six scenarios, five deltas": (
        replace(
            REFERENCE,
            scenarios=tuple("abcdef"),
            scenario_chance=(
                (0.4, 0.3, 0.1, 0.1, 0.05, 0.05),
                (0.05, 0.05, 0.1, 0.1, 0.3, 0.4),
                (0.1, 0.1, 0.3, 0.3, 0.2, 0.0),
            ),
            click_chance=((0.04,) * 6, (0.2, 0.25) * 3, (0.35, 0.4, 0.1) * 2),
            rival_mean=(0.2, 0.5, 0.0, -0.3, 0.8, 0.1),
        ),
        (0.25, 0.5, 1, 2, 4),
    ),
}


def learned_score(world, config, episodes, seed, holdout=0.0):
    data = log_trajectories(
        world, episodes, seed, requests=config.requests, deltas=config.deltas, holdout=holdout
    )
    model = Model.loads(learn_round(None, data, config, seed).model.dumps())
    return score(world, model, EPISODES, 100 + seed).reward


@cache
def constant_score(world, delta, requests):
    return score(world, delta, EPISODES, 100, requests=requests).reward


def best_constant(world, config):
    deltas = min(config.deltas), 1, max(config.deltas)
    return max(constant_score(world, delta, config.requests) for delta in deltas)


def share_of_optimal_gain(scores):
    return (np.mean(scores) - MANUAL) / (OPTIMAL - MANUAL)


def test_funnel_earns_nine_tenths_of_the_optimal_gain():
    scores = [learned_score(REFERENCE, LearnConfig(requests=True), 50_000, s) for s in range(2)]
    print(f"funnel: {np.round(scores, 1)}, {share_of_optimal_gain(scores):.0%}")
    assert share_of_optimal_gain(scores) >= 0.9


def test_a_small_log_that_is_half_holdout_beats_the_best_constant():
    config = LearnConfig(requests=True)
    scores = [learned_score(REFERENCE, config, 5000, seed, holdout=0.5) for seed in range(3)]
    best, share = best_constant(REFERENCE, config), share_of_optimal_gain(scores)
    print(f"small log: {np.round(scores, 1)}, {share:.0%}, best constant {best:.1f}")
    assert min(scores) > best + 2 * STANDARD_ERROR


@pytest.mark.parametrize("world", [REFERENCE, COSTLY], ids=["reference", "costly"])
def test_without_requests_the_best_constant_is_nearly_matched(world):
    config = LearnConfig(requests=False)
    found, best = learned_score(world, config, 50_000, 0), best_constant(world, config)
    manual = constant_score(world, 1, config.requests)
    print(f"no requests: {found:.1f}, best constant {best:.1f}, δ = 1 {manual:.1f}")
    # The best constant's gain is at most the optimal gain, so this is within ten points of that.
    assert found >= best - 0.1 * (best - manual)


def test_the_paper_recipe_matches_the_best_constant():
    config = LearnConfig(recipe="paper", requests=True)
    found, best = learned_score(REFERENCE, config, 20_000, 0), best_constant(REFERENCE, config)
    print(f"paper: {found:.1f}, {share_of_optimal_gain(found):.0%}, best constant {best:.1f}")
    assert found >= best - 2 * STANDARD_ERROR


@pytest.mark.parametrize("name", OTHER_WORLDS)
def test_the_defaults_hold_on_other_worlds(name):
    world, deltas = OTHER_WORLDS[name]
    config = LearnConfig(requests=True, deltas=deltas)
    found, best = learned_score(world, config, 30_000, 0), best_constant(world, config)
    print(f"{name}: {found:.1f}, best constant {best:.1f}")
    assert found >= best - 0.05 * abs(best)
