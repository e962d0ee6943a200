"""Estimates against values that are known: by hand, or by playing the policy."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from disa.evaluation.choices import chosen_deltas
from disa.evaluation.decisions import read_decisions
from disa.evaluation.estimates import OffPolicy
from disa.evaluation.fitted_q import fit_q
from disa.evaluation.importance import importance_sampling, weigh
from disa.evaluation.intervals import GROUPS, Interval, counts, totals
from disa.evaluation.report import evaluate
from disa.learn import LearnConfig, learn_round
from disa.steps import Trajectories
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from tests.disa.evaluation.worlds import CONFIG, learned, true_reward

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def log():
    return log_trajectories(REFERENCE, 50_000, 0, holdout=0.1)


@pytest.fixture(scope="module")
def found(log):
    return evaluate(learned(), None, log, CONFIG, per_price=True)


def test_the_four_policies_are_ranked_as_they_play(found):
    assert found["ranking"] == ["model", "δ = 10", "δ = 1", "δ = 0.1"]
    assert found["gain"]["δ = 1"]["low"] > 0


def test_fitted_q_is_within_a_tenth_of_the_truth(found):
    truth = {"δ = 1": 40.8, "δ = 10": 68.8, "model": true_reward(REFERENCE, learned(), 40_000)}
    for name, reward in truth.items():
        estimate = found["policies"][name]["fitted_q"]["reward"]
        assert estimate["value"] == pytest.approx(reward, rel=0.1), name


def test_revenue_cost_and_roi_are_estimated_too(found):
    for name, truth in {"δ = 1": (8.8, 3.3, 2.65), "δ = 10": (15.7, 7.8, 2.02)}.items():
        figures = found["policies"][name]["fitted_q"]
        values = [figures[each]["value"] for each in ("revenue", "cost", "roi")]
        assert values == pytest.approx(truth, rel=0.1), name


def test_importance_sampling_answers_only_near_the_logged_policy(found):
    near, far = found["policies"]["δ = 1"], found["policies"]["δ = 10"]
    for method in ("importance_sampling", "doubly_robust"):
        assert near[method]["reward"]["low"] < 40.8 < near[method]["reward"]["high"]
    assert near["effective_sample"] > 1000 > far["effective_sample"]
    assert "abstained" in far["importance_sampling"]
    assert "abstained" in found["policies"]["model"]["importance_sampling"]
    assert far["doubly_robust"]["reward"]["low"] < 68.8 < far["doubly_robust"]["reward"]["high"]


def test_a_boost_that_cheapens_purchases_is_seen_through_the_borrowing():
    data = log_trajectories(REFERENCE, 20_000, 1, exploration=0.6)
    data = replace(data, revenue=np.where(data.delta > 1, 0.5, 1) * data.revenue)
    played = log_trajectories(REFERENCE, 40_000, 2, policy=10, exploration=0)
    truth = (np.where(played.delta > 1, 50, 100) * played.revenue / played.price).sum() / 40_000
    revenue = OffPolicy(data, CONFIG, per_price=True).estimate(10).revenue
    assert revenue.value == pytest.approx(truth, rel=0.2)  # blind to it, this would double


def test_without_requests_the_constants_are_ranked_and_covered():
    data = log_trajectories(REFERENCE, 30_000, 0, requests=False, exploration=0.4)
    evaluator = OffPolicy(data, LearnConfig(), per_price=True)
    rewards = {delta: evaluator.estimate(delta).reward for delta in (0.1, 1, 10)}
    assert rewards[0.1].high < rewards[1].low < rewards[1].high < rewards[10].low
    for delta, reward in rewards.items():
        truth = true_reward(REFERENCE, delta, 60_000, requests=False)
        assert abs(reward.value - truth) < 3 * reward.error, delta


@pytest.mark.parametrize("requests", [True, False])
def test_every_method_gives_the_logged_policy_its_own_mean(requests):
    data = log_trajectories(REFERENCE, 2000, 0, requests=requests, exploration=0)
    evaluator, mean = OffPolicy(data, LearnConfig(requests=requests)), data.reward.sum() / len(data)
    own = evaluator.appraise(1)
    for estimate in (evaluator.logged(), own.importance_sampling, own.doubly_robust):
        assert estimate.reward.value == pytest.approx(mean)
    assert own.fitted_q.reward.value == pytest.approx(mean, rel=0.01)


@pytest.mark.parametrize("requests", [True, False])
@pytest.mark.parametrize("recipe", ["funnel", "paper"])
def test_choices_are_those_that_were_served(recipe, requests):
    config = LearnConfig(recipe=recipe, requests=requests, policy_steps=150, gate=False)
    data = log_trajectories(REFERENCE, 500, 0, requests=requests, exploration=0.8)
    model = learn_round(None, data, config, 0).model
    renamed = replace(REFERENCE, scenarios=("home", "never seen"))
    served = log_trajectories(renamed, 500, 1, requests=requests, policy=model, exploration=0)
    decisions = read_decisions(served, config, per_price=False)
    assert_array_equal(chosen_deltas(model, served, decisions.step), decisions.delta)
    assert evaluate(model, model, data, config)["gain"]["live"]["value"] == 0


@pytest.mark.parametrize("count", [3, 29, 64])
def test_fitted_q_values_a_policy_that_chooses_many_deltas(count):
    """Each δ pays its own size, and the policy is the logged one, so its value is the log's."""
    deltas = np.random.default_rng(0).integers(1, count + 1, (4000, 4)).tolist()
    data = Trajectories.from_records(
        {"id": n, "steps": [{"ts": at, "delta": d, "revenue": d} for at, d in enumerate(row)]}
        for n, row in enumerate(deltas)
    )
    decisions = read_decisions(data, CONFIG, per_price=False)
    fitted = fit_q(decisions, np.ones((len(decisions), 1)), decisions.delta)
    assert fitted.settles
    assert fitted.onward()[0] == pytest.approx(decisions.money.sum(axis=0), rel=1e-4)


def test_weights_multiply_along_a_trajectory_and_leave_the_holdout_aside():
    def record(name, *decisions):
        steps = [{"delta": d, "propensity": p, "revenue": r} for d, p, r in [(1, 1, 1), *decisions]]
        return {"id": name, "steps": [{"ts": at, **step} for at, step in enumerate(steps)]}

    records = [
        record("follows", (10, 0.5, 2), (10, 0.25, 3)),
        record("strays", (10, 0.5, 4), (1, 0.5, 100), (10, 0.5, 100)),
        record("holdout", (1, 1, 100)),
        record("ends at once"),
    ]
    decisions = read_decisions(Trajectories.from_records(records), CONFIG, per_price=False)
    weights = weigh(decisions, decisions.agree(np.full(6, 10.0)).astype(float))
    assert weights.cumulative.tolist() == [2, 8, 2, 0, 0, 0]
    with np.errstate(all="ignore"):
        revenue = importance_sampling(weights)[0, 1]
    assert revenue == pytest.approx(1 + 3 / 4 * (2 * 2 + 8 * 3 + 2 * 4) / 2)


def test_intervals_cover_a_mean_nineteen_times_in_twenty():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        group = rng.integers(GROUPS, size=400)
        mean = Interval.of((totals(group, rng.normal(3, 2, (400, 1))) / counts(group))[:, 0])
        covered += mean.low < 3 < mean.high
    assert 930 <= covered <= 970
