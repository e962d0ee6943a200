"""Rounds: the cold fit, the blend, new scenarios, and what is dropped or not trained."""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from disa.learn import LearnConfig, learn_round, train_policy
from disa.methods.spova import method
from disa.model import Model
from disa.steps import Trajectories
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from disa.training.heldout import split

QUICK = LearnConfig(requests=True, policy_steps=25)


@pytest.fixture(scope="module")
def log():
    return log_trajectories(REFERENCE, 3000, 1)


@pytest.fixture(scope="module")
def live(log):
    return learn_round(None, log, QUICK, 0).model


def assert_distributions(model):
    for table in Model.loads(model.dumps()).estimator.tables:
        assert (table > 0).all()
        assert_allclose(table.sum(axis=-1), 1)


def test_the_first_fit_is_adopted_whole_and_beats_one_state(log, live):
    result = learn_round(None, log, QUICK, 0)
    assert result.model.dumps() == live.dumps()
    assert result.model.estimator is result.fitted
    assert (live.version, result.report["outcome"]) == (1, "fitted")
    assert json.loads(json.dumps(result.report)) == live.info["round"]
    assert result.report["log_likelihood"]["new"] > result.report["log_likelihood"]["one_state"]


def test_a_round_is_exactly_the_blend(learned):
    live, _, config = learned
    data = log_trajectories(REFERENCE, 800, 5, requests=config.requests, exploration=0.6)
    result = learn_round(live, data, replace(config, policy_steps=0), 1)
    assert (result.model.version, result.report["outcome"]) == (2, "blended")
    assert not np.allclose(result.fitted.transition, live.estimator.transition)
    tables = (result.model.estimator.tables, live.estimator.tables, result.fitted.tables)
    for new, old, fitted in zip(*tables, strict=True):
        assert_array_equal(new, 0.99 * old + 0.01 * fitted)


def test_a_new_scenario_gets_a_column_and_the_kept_policy_serves_it(learned):
    live, data, config = learned
    data = replace(
        data,
        scenario=np.where(data.ts_ms % 3 == 0, 2, data.scenario),
        scenario_names=(*data.scenario_names, "search"),
    )
    result = learn_round(live, data, replace(config, policy_steps=0), 1)
    assert result.model.scenarios == (*live.scenarios, "search")
    assert "live policy is kept" in result.report["policy"]
    assert_distributions(result.model)
    assert result.model.decide(result.model.track(data)).plan.shape[:2] == (len(data), 4)


def test_only_the_commonest_32_scenarios_are_kept(from_steps):
    data = from_steps([{"scenario": f"s{n}"} for n in range(40) for _ in range(n + 1)])
    model = learn_round(None, data, QUICK, 0).model
    assert set(model.scenarios) == {f"s{n}" for n in range(8, 40)}
    assert learn_round(model, from_steps([{}]), QUICK, 0).model.scenarios == model.scenarios


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("requests", [False, True])
@pytest.mark.parametrize("recipe", ["funnel", "paper"])
@pytest.mark.parametrize(
    "steps",
    [[[{}]], [[{"scenario": "*"}]], [[{"clicks": n % 2}] for n in range(50)], [[{}, {}, {}]] * 3],
    ids=["one step", "no name", "one-step trajectories", "no boost"],
)
def test_thin_data_and_unseen_symbols_give_distributions(from_steps, steps, recipe, requests):
    config = LearnConfig(recipe=recipe, requests=requests, ad_features=True)
    first = learn_round(None, from_steps(*steps), config, 0).model
    assert_distributions(first)
    unseen = [{"purchases": 1, "delta": 10}, {"ts": 10**7, "scenario": "new", "shown": False}]
    assert_distributions(learn_round(first, from_steps(unseen), config, 0).model)


def test_no_trajectories_no_round(live):
    result = learn_round(live, Trajectories.concat([]), QUICK, 0)
    assert (result.model, result.report["outcome"]) == (None, "skipped")


def test_a_fit_that_is_worse_on_held_out_data_is_dropped(log, live):
    training, held_out = split(log)
    poisoned = Trajectories.concat([replace(training, clicks=1 - training.clicks), held_out])
    result = learn_round(live, poisoned, replace(QUICK, blend=0.5), 0)
    assert (result.model, result.report["outcome"]) == (None, "dropped")
    assert result.report["log_likelihood"]["new"] < result.report["log_likelihood"]["live"]


def test_a_fit_that_is_not_finite_is_dropped(log, live, monkeypatch):
    broken = replace(live.estimator, initial=np.full(3, np.nan))
    monkeypatch.setattr(method, "converge", lambda *_: (broken, 0.0))
    result = learn_round(live, log, QUICK, 0)
    assert (result.model, result.report["reason"]) == (None, "The fit is not finite.")


def test_a_trajectory_is_held_out_in_every_round_or_in_none(log):
    everyone, some = split(log)[1], split(log.take(range(1000, 2000)))[1]
    assert set(some.id_hash) == set(everyone.id_hash) & set(log.id_hash[1000:2000])
    assert len(everyone) == pytest.approx(300, abs=60)


def test_a_live_model_must_be_for_the_same_sort_of_log(log, live):
    with pytest.raises(ValueError, match="live model has requests"):
        learn_round(live, log, replace(QUICK, requests=False), 0)


def test_a_round_keeps_the_live_shape_and_only_a_refit_takes_that_of_the_config(log, live):
    other = replace(QUICK, recipe="paper", states=2, gap_edges_ms=(5,), gate=False)
    for refit, like in ((False, live), (True, other)):
        model = learn_round(live, log, other, 0, refit=refit).model
        for name in ("recipe", "states", "gap_edges_ms"):
            assert getattr(model, name) == getattr(like, name)


@pytest.mark.parametrize(
    "bad",
    [{"recipe": "x"}, {"states": 0}, {"blend": 2}, {"deltas": (1, 1)}, {"gap_edges_ms": (2, 1)}],
)
def test_a_bad_setting_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        LearnConfig(**bad)


def test_a_log_of_one_delta_gives_no_policy_and_says_so(live):
    data = log_trajectories(REFERENCE, 500, 0, exploration=0)
    cold = learn_round(None, data, QUICK, 0)
    assert cold.model.policy is None
    assert "only δ = 1" in cold.report["policy"]
    assert learn_round(live, data, QUICK, 0).model.policy is live.policy


def test_other_logs_that_teach_nothing_say_why(log, live):
    free = replace(log, reward=log.reward * 0)
    assert "earned or cost" in train_policy(live, free, QUICK, 0).sentence
    assert "fewer than two δ" in train_policy(live, log.take(range(20)), QUICK, 0).sentence
    foreign = replace(log, reported=log.reported & False, next_delta=log.next_delta * np.nan)
    trained = train_policy(replace(live, requests=False), foreign, QUICK, 0)
    assert trained.policy is None
    assert "does not report" in trained.sentence


def test_a_delta_that_the_log_hardly_holds_is_never_chosen(live):
    data = log_trajectories(REFERENCE, 1000, 0, deltas=(0.1, 1.0))
    lucky = np.flatnonzero(data.purchases)[:20]
    data.delta[lucky] = 10
    model = replace(live, policy=train_policy(live, data, QUICK, 0).policy)
    assert model.policy.allowed == (True, True, False)
    assert model.decide(model.track(data)).plan.max() == 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_absurd_money_still_gives_a_servable_model(learned):
    live, data, config = learned
    extremes = np.random.default_rng(0).choice([0, 1e-300, 1, 1e300], (3, len(data.price)))
    data = replace(data, price=extremes[0], bid=extremes[1], reward=-extremes[2])
    assert learn_round(live, data, config, 0).report["policy_trained"]
