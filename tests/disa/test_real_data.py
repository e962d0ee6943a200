"""Rounds on data with dead feeds, outliers, bots and stray scenarios."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from disa.learn import CHALLENGE_EVERY, LearnConfig, last_challenge, learn_round
from disa.method_table import method_of
from disa.model import Model
from disa.steps import Trajectories
from disa.study.play import log_trajectories
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE
from disa.training.cleaning import cleaned
from disa.training.drift import drift, measure_traffic
from tests.support.plans import CONFIG, MODEL, explored

pytestmark = pytest.mark.slow

QUICK = LearnConfig(requests=True, policy_steps=25, gate=False)
NO_POLICY = replace(QUICK, policy_steps=0)


@pytest.fixture(scope="module")
def log():
    return log_trajectories(REFERENCE, 3000, 1)


@pytest.fixture(scope="module")
def live(log):
    return learn_round(None, log, QUICK, 0).model


def without(log, rows, *names):
    return replace(log, **{name: getattr(log, name) * ~rows for name in names})


@pytest.mark.parametrize(
    ("names", "words"),
    [
        (("purchases", "revenue"), "have 0 purchases"),
        (("price", "revenue"), "have 0 purchases with revenue"),
        (("clicks", "cost"), "have 0 clicks"),
        (("price",), "have 0 prices above 0"),
    ],
)
def test_a_dead_feed_holds_the_round_until_a_refit(log, live, names, words):
    broken = without(log, np.True_, *names)
    result = learn_round(live, broken, QUICK, 0)
    assert (result.model, result.report["outcome"]) == (None, "held")
    assert words in result.report["reason"]
    assert learn_round(live, broken, NO_POLICY, 0, refit=True).report["outcome"] == "fitted"


def test_a_feed_that_has_just_died_is_caught_in_a_sample_that_is_mostly_sound():
    log = explored()
    usual, newest = measure_traffic(log), log.ts_ms > np.quantile(log.ts_ms, 0.85)
    assert "in a tenth of them" in drift(usual, without(log, newest, "purchases", "revenue"))
    assert "typically" in drift(usual, replace(log, revenue=100 * log.revenue))


def test_a_new_policy_or_fresh_traffic_is_no_drift():
    usual, model = measure_traffic(explored()), Model.loads(MODEL.read_bytes())
    for served, exploration in ((None, 0), (None, 1), (model, 0.05)):
        assert (
            drift(usual, play_plans(REFERENCE, served, 8000, 5, exploration=exploration).log)
            is None
        )


def test_one_purchase_at_a_thousand_times_its_price_counts_as_two(log):
    row = np.flatnonzero(log.purchases)[0]
    revenue = log.revenue.copy()
    revenue[row] *= 1000
    data, counts = cleaned(replace(log, revenue=revenue), QUICK)
    assert (counts["steps_capped"], data.revenue[row]) == (1, 2 * log.price[row])
    assert revenue[row] == 1000 * log.price[row]
    assert_allclose(np.delete(data.reward, row), np.delete(log.reward, row))


def test_a_bot_leaves_the_model_as_it_is_without_it(log, live):
    steps = [{"ts": at, "clicks": 1, "cost": 5, "delta": 10, "price": 10} for at in range(100)]
    bot = [{"id": n, "user_id": "bot", "category_id": n, "steps": steps} for n in range(14)]
    model = learn_round(
        None, Trajectories.concat([log, Trajectories.from_records(bot)]), QUICK, 0
    ).model
    assert model.info["round"]["users_left_out"] == 1
    bare = {"info": {}, "plan_multipliers": None}  # which names the categories, if any has one
    assert replace(model, **bare).dumps() == replace(live, **bare).dumps()


def test_a_round_uses_the_revenue_weight_of_its_settings(log, live):
    stingy = learn_round(None, log, replace(QUICK, revenue_weight=0.5), 0).model
    relogged = replace(log, reward=0 * log.reward)
    assert stingy.policy.reward_unit < 0.2 * live.policy.reward_unit
    assert learn_round(None, relogged, QUICK, 0).model.policy.reward_unit == live.policy.reward_unit


def renamed(log, names, rows):
    scenario = log.scenario.copy()
    scenario[rows] = len(log.scenario_names) + np.arange(len(rows)) % len(names)
    return replace(log, scenario=scenario, scenario_names=(*log.scenario_names, *names))


def test_names_that_occur_once_get_no_column(log):
    stray = renamed(log, [f"typo{n}" for n in range(30)], np.arange(30))
    assert set(learn_round(None, stray, NO_POLICY, 0).model.scenarios) == {"home", "feed"}


@pytest.mark.parametrize("recipe", ["funnel", "paper"])
def test_columns_follow_the_traffic(log, recipe):
    config = replace(QUICK, recipe=recipe)
    few = log.take(range(600))
    full = learn_round(
        None, renamed(few, [f"old{n}" for n in range(30)], np.arange(600)), config, 0
    )
    assert len(full.model.scenarios) == 32
    later = renamed(few, ["search"], np.arange(0, 4000, 4))
    model = learn_round(full.model, later, replace(config, policy_steps=0), 0).model
    assert {"home", "feed", "search"} <= set(model.scenarios)
    assert Model.loads(model.dumps()).decide(model.track(later)).plan.shape[1] == 33


def test_a_new_scenario_of_the_censored_recipe_starts_as_all_others_were():
    live, log = Model.loads(MODEL.read_bytes()), explored(1000)
    later = renamed(log, ["search"], np.arange(0, 2000, 4))
    wider = Model.loads(method_of("censored").ready_for(live, later, CONFIG).dumps())
    assert wider.scenarios == (*live.scenarios, "search")
    assert (wider.policy.plans[:, -2] == live.policy.plans[:, -1]).all()
    assert_allclose(wider.beliefs(log), live.beliefs(log), atol=0.01)


def test_a_poor_first_fit_is_challenged_and_stationary_traffic_does_not_flap(log):
    noise = replace(log, scenario=np.random.default_rng(0).permutation(log.scenario))
    poor = learn_round(None, noise.take(range(40)), NO_POLICY, 0).model
    assert learn_round(poor, log, NO_POLICY, 0).report["outcome"] == "blended"
    model = learn_round(poor, log, NO_POLICY, 0, challenge=True).model
    assert (model.info["round"]["outcome"], model.version) == ("fitted", 2)
    whole = learn_round(None, log, NO_POLICY, 0).report["log_likelihood"]
    assert model.info["round"]["log_likelihood"]["new"] == pytest.approx(whole["new"], abs=1e-3)
    for seed in range(2, 5):
        fresh = log_trajectories(REFERENCE, 3000, seed)
        result = learn_round(model, fresh, NO_POLICY, seed, challenge=True)
        assert result.report["outcome"] == "blended"
        assert "not clearly better" in result.report["challenge"]


def test_a_challenge_comes_by_itself_now_and_then(log, live):
    due = replace(live, info={"challenged": {"rounds_ago": CHALLENGE_EVERY - 1, "steps": 1}})
    assert last_challenge(learn_round(live, log, NO_POLICY, 0).model)[0] == 1
    assert last_challenge(learn_round(due, log, NO_POLICY, 0).model) == (0, len(log.ts_ms))


def test_a_clearly_better_fit_is_adopted_whatever_becomes_of_its_policy(log, live):
    flat = replace(live.estimator, transition=np.full((2, 3, 3), 1 / 3))
    result = learn_round(replace(live, estimator=flat), log, NO_POLICY, 0, challenge=True)
    assert (result.report["outcome"], result.model.policy) == ("fitted", None)
    assert (
        result.model.log_likelihood(log).sum()
        > replace(live, estimator=flat).log_likelihood(log).sum()
    )
