"""Logs that cannot support an answer give a reason, never a figure."""

import json
from dataclasses import replace

import numpy as np
import pytest

from disa.evaluation.estimates import Estimate, OffPolicy
from disa.evaluation.report import evaluate
from disa.learn import LearnConfig
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from tests.disa.evaluation.worlds import CONFIG, learned


@pytest.fixture(scope="module")
def log():
    return log_trajectories(REFERENCE, 1000, 0)


@pytest.mark.slow
def test_a_log_of_one_delta_speaks_only_of_that_delta():
    found = evaluate(learned(), None, log_trajectories(REFERENCE, 1000, 0, exploration=0), CONFIG)
    assert (found["supported"], found["ranking"], found["gain"]) == (
        False,
        ["δ = 1"],
        {"δ = 1": None},
    )
    assert "only δ = 1" in found["policies"]["model"]["fitted_q"]["abstained"]


def test_a_log_that_never_explored_speaks_only_of_its_own_arms():
    data = log_trajectories(REFERENCE, 1000, 0, policy=10, exploration=0, holdout=0.3)
    evaluator = OffPolicy(data, CONFIG)
    assert "never explored" in evaluator.estimate(learned()).reason
    assert isinstance(evaluator.estimate(1), Estimate)


def test_a_delta_that_was_not_tried_is_named(log):
    assert "δ = 3 at 100% of decisions" in OffPolicy(log, CONFIG).estimate(3).reason


def test_too_few_trajectories_or_rewards(log):
    assert "50 are needed" in OffPolicy(log.take(range(20)), CONFIG).estimate(1).reason
    free = replace(log, reward=0 * log.reward, revenue=0 * log.revenue, cost=0 * log.cost)
    assert "earned or cost" in OffPolicy(free, CONFIG).estimate(1).reason
    jackpot = replace(log, revenue=np.where(np.arange(len(log.revenue)) == 1, 1e9, log.revenue))
    assert "fewer than 5 decisions" in OffPolicy(jackpot, CONFIG).estimate(1).reason


def test_without_propensities_only_fitted_q_answers_and_with_a_warning(log):
    found = evaluate(learned(), None, replace(log, propensity=log.propensity * np.nan), CONFIG)
    model = found["policies"]["model"]
    assert found["supported"]
    assert "no propensity" in model["doubly_robust"]["abstained"]
    assert "no propensity" in model["importance_sampling"]["abstained"]
    assert "biased" in found["notes"][0]


def test_a_log_of_impressions_needs_our_actions_and_a_policy_made_for_it():
    data = log_trajectories(REFERENCE, 1000, 0, requests=False)
    assert "only impressions" in OffPolicy(data, LearnConfig()).estimate(learned()).reason
    foreign = replace(data, reported=data.reported & False, next_delta=data.next_delta * np.nan)
    assert "does not report" in OffPolicy(foreign, LearnConfig()).estimate(10).reason


def test_rewards_that_disagree_with_the_money_are_reported_and_ignored(log):
    clean = evaluate(learned(), None, log, CONFIG)
    damaged = evaluate(learned(), None, replace(log, reward=-log.reward), CONFIG)
    assert damaged["policies"] == clean["policies"]
    assert clean["notes"] == []
    assert "does not follow from their money" in damaged["notes"][0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("per_price", [False, True])
def test_absurd_or_tiny_logs_still_give_plain_json(log, per_price):
    price, revenue, cost = np.random.default_rng(0).choice([0, 1e-300, 1, 1e300], (3, len(log.bid)))
    absurd = replace(log, price=price, revenue=revenue, cost=cost)
    for data in (absurd, log.take([0]), log.take(log.lengths == 1)):
        found = evaluate(learned(), None, data, CONFIG, per_price=per_price)
        assert json.loads(json.dumps(found, allow_nan=False)) == found
