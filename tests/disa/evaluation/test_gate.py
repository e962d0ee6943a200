"""The gate keeps bad policies out and lets good ones in, also when the world changes."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from disa import learn
from disa.evaluation.gate import judge
from disa.learn import learn_round, train_policy
from disa.model import Model
from disa.study.play import log_trajectories
from disa.study.world import COSTLY, REFERENCE
from disa.training.heldout import split
from streams.serving import learn_config
from streams.settings import Settings
from tests.disa.evaluation.worlds import (
    CONFIG,
    REVERSED,
    blend_rounds,
    learned,
    transition_gap,
    true_reward,
)

pytestmark = pytest.mark.slow

QUICK = replace(CONFIG, policy_steps=200)


@pytest.fixture(scope="module")
def log():
    return log_trajectories(REFERENCE, 5000, 0, holdout=0.5)


@pytest.fixture
def corrupt_training(monkeypatch):
    """A round makes its own rewards, so they are corrupted on their way into training."""

    learned()  # before it could be corrupted

    def install(corrupt=lambda data: -data.reward):
        def train(model, data, *others):
            return train_policy(model, replace(data, reward=corrupt(data)), *others)

        monkeypatch.setattr(learn, "train_policy", train)

    return install


def test_a_small_log_that_is_half_holdout_gets_a_good_policy_live(log):
    model = Model.loads(learn_round(None, log, CONFIG, 0).model.dumps())
    gate = model.info["round"]["gate"]
    assert (gate["verdict"], gate["against"]) == ("passed", "δ = 1")
    assert gate["gain"]["value"] == pytest.approx(gate["new"]["value"] - gate["live"]["value"])
    assert true_reward(REFERENCE, model, 10_000) > 68.8  # better than always boosting


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: -data.reward, lambda data: np.where(data.delta > 1, -data.cost, data.reward)],
    ids=["negated", "boosted purchases lost"],
)
def test_corrupted_rewards_leave_the_live_policy_under_the_blended_estimator(
    log, corrupt, corrupt_training
):
    corrupt_training(corrupt)
    live = learned()
    result = learn_round(live, log, QUICK, 0)
    gate = Model.loads(result.model.dumps()).info["round"]["gate"]
    assert (gate["verdict"], gate["against"]) == ("refused", "live")
    assert result.model.policy is live.policy
    blended = 0.99 * live.estimator.transition + 0.01 * result.fitted.transition
    assert_array_equal(result.model.estimator.transition, blended)
    assert "held it back" in result.report["policy"]


def test_a_corrupted_first_policy_goes_live_only_with_the_gate_off(log, corrupt_training):
    untrained = replace(learned(), policy=None)
    corrupt_training()
    gated = learn_round(untrained, log, QUICK, 0)
    assert (gated.report["gate"]["verdict"], gated.model.policy) == ("refused", None)
    ungated = learn_round(untrained, log, replace(QUICK, gate=False), 0)
    assert "gate" not in ungated.report
    assert true_reward(REFERENCE, ungated.model, 2000) < 10
    assert [learn_config(Settings(gate=each)).gate for each in (True, False)] == [True, False]


def test_a_refit_whose_policy_is_worse_than_the_live_one_is_dropped(corrupt_training):
    corrupt_training()
    few = log_trajectories(REFERENCE, 1000, 0, exploration=0.6)
    result = learn_round(learned(), few, QUICK, 0, refit=True)
    assert (result.model, result.report["outcome"]) == (None, "dropped")
    assert result.report["gate"]["against"] == "live"


def test_a_policy_that_cannot_be_judged_stays_out():
    data = log_trajectories(REFERENCE, 300, 0, exploration=0.9)
    result = learn_round(learned(), data, replace(CONFIG, policy_steps=25), 0)
    assert result.report["gate"]["verdict"] == "abstained"
    assert "50 are needed" in result.report["gate"]["reason"]
    assert result.model.policy is learned().policy


def test_the_verdict_follows_the_world_and_not_the_direction_of_delta(log):
    model = learned()
    boosts = replace(model, policy=replace(model.policy, allowed=(False, False, True)))
    manual = replace(model, policy=None)
    assert judge(boosts, manual, *split(log), CONFIG)["verdict"] == "passed"
    costly = split(log_trajectories(COSTLY, 20_000, 0))
    assert judge(boosts, manual, *costly, CONFIG)["verdict"] == "refused"


def test_the_estimator_and_the_policy_follow_a_change_of_dynamics():
    before = learned()
    data = log_trajectories(REVERSED, 10_000, 0, policy=before)
    target = learn_round(before, data, replace(CONFIG, policy_steps=0), 0).fitted
    after = blend_rounds(before, REVERSED, range(1, 31), 400)
    left = transition_gap(after.estimator, target) / transition_gap(before.estimator, target)
    assert left == pytest.approx(0.99**30, abs=0.07)
    result = learn_round(after, data, QUICK, 0)
    assert result.report["gate"]["verdict"] == "passed"
    old, new = (true_reward(REVERSED, model, 10_000) for model in (before, result.model))
    assert new > 1.1 * old
