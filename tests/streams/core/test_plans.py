"""The worker under the censored recipe: its deck, its logged plans, and whom it falls to."""

import json
import random
from collections import Counter, defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose

from disa.learn import LearnConfig
from disa.steps import Trajectories
from disa_client.control import ControlState, Evidence, SpendControl, control_record
from streams.client import ActionCache
from streams.errors import DisaError
from streams.models.files import read_model
from streams.serving import learn_config, resolve
from streams.settings import load
from tests.support.logs import T0, event, impression
from tests.support.pipeline import Pipeline
from tests.support.plans import MODEL


def crowd(count, **fields):
    return [impression("i", 0, user=f"u{number}", **fields) for number in range(count)]


def serve(cache, driver):
    for action in driver.read("actions"):
        key = json.dumps([action["user_id"], action["category_id"]])
        cache.put_action(key.encode(), json.dumps(action).encode())


def test_the_recipes_own_settings_fill_in_only_what_is_unset():
    own = LearnConfig.for_recipe("censored", spend_target=1)
    assert learn_config(load()) == own
    chosen = learn_config(load(states=4, gap_edges_s=[60]))
    assert (chosen.recipe, chosen.states, chosen.gap_edges_ms) == ("censored", 4, (60_000,))
    assert resolve(load(window_s=100)).gap_edges_ms == (30_000, 60_000)
    assert learn_config(load(requests=True)).recipe == "funnel"


def test_settings_that_cannot_work_together_are_named(make_driver):
    with pytest.raises(DisaError, match="without requests"):
        make_driver(recipe="censored", requests=True)


def test_a_new_deployment_explores_with_the_deck_unless_told_not_to(make_driver):
    def rows(**settings):
        driver, found = make_driver(**settings), defaultdict(set)
        driver.feed(*crowd(5_000))
        for action in driver.read("actions"):
            found[action.get("strategy")].add(tuple(action["plan"]["*"]))
        return found

    found = rows()
    assert len(found.pop("explore")) > 30
    deltas = {None: 1, "neutral": 1, "restrain": 0.1, "boost": 10, "boost-until-click": 10}
    assert found == {name: {(delta,) * 10} for name, delta in deltas.items()}
    assert rows(exploration=0) == {None: {(1,) * 10}, "neutral": {(1,) * 10}}


def test_every_applied_delta_has_its_true_propensity(make_driver):
    driver, cache = make_driver(MODEL, exploration=0.5, holdout=0, spend_target=9), ActionCache()
    driver.feed(*crowd(4_000, scenario="home"))
    serve(cache, driver)
    choices = [cache.lookup(f"u{n}", "c", "feed", T0 + 200_000) for n in range(4_000)]
    driver.feed(
        *[
            impression("j", 200_000, user=f"u{n}", scenario="feed", **choice._asdict())
            for n, choice in enumerate(choices)
        ]
    )
    steps = [trajectory["steps"] for trajectory in driver.finish()[1]]
    for pairs in (
        [(second["delta"], second["propensity"]) for _, second in steps],
        [(first["next_delta"], first["next_propensity"]) for first, _ in steps],
    ):
        counts = Counter(pairs)
        assert len(counts) == 3
        for (_, propensity), count in counts.items():
            assert count / 4_000 == pytest.approx(propensity, abs=0.025)


@pytest.mark.parametrize("seed", range(3))
def test_the_served_belief_is_the_one_that_the_learner_works_out(make_driver, seed):
    rng, driver, ts = random.Random(seed), make_driver(MODEL, exploration=0.5, holdout=0), 0
    for number in range(30):
        ts += rng.choice([5_000, 100_000, 2_000_000])
        driver.feed(impression(f"i{number}", ts, scenario=rng.choice(["home", "feed", "new"])))
        if rng.random() < 0.4:
            late = max(0, number - rng.choice([0, 0, 9]))
            driver.feed(event("click", f"c{number}", ts + 900, impression_id=f"i{late}"))
    belief, model = driver.read("actions")[-1]["belief"], read_model(MODEL)
    (trajectory,) = driver.finish()[1]
    data = Trajectories.from_records([trajectory])
    assert_allclose(model.decide(model.track(data)).belief[0], belief)
    assert_allclose(model.beliefs(data), [step["belief"] for step in trajectory["steps"]])


def test_late_feedback_changes_the_logged_plan_only_from_when_it_came(make_driver):
    driver = make_driver(MODEL, exploration=0, holdout=0)
    driver.feed(impression("i", 0, scenario="home", bid=1.5))
    driver.feed(event("click", "c", 250_000, impression_id="i"))
    before, after = (action["plan"]["home"] for action in driver.read("actions"))
    (trajectory,) = driver.finish()[1]
    layout, rows = trajectory["plan_layout"], trajectory["steps"][0]["next_plan"].split()
    logged = [layout["deltas"][int(digit)] for digit in rows[layout["scenarios"].index("home")]]
    assert before[:4] != after[:4]
    assert logged == before[:4] + after[4:]


def test_in_shadow_mode_the_logged_plan_is_the_one_served(make_driver):
    driver = make_driver(mode="shadow", holdout=0)
    driver.feed(*crowd(20))
    assert {t["steps"][0]["next_plan"] for t in driver.finish()[1]} == {"1" * 10}


def boosted_share(settings, control=None):
    pipeline = Pipeline(load(partitions=1, holdout=0, exploration=0, **settings), [0, 1, 1, 1])
    orders = ControlState()
    orders.take(*control_record("spend_control", control or SpendControl(), 0, ""))
    pipeline.partitions[0].serve(
        resolve(pipeline.settings, read_model(MODEL), orders, offline=True)
    )
    for one in crowd(300, bid=5, scenario="feed"):
        pipeline.produce(one)
    pipeline.tick()
    return (np.array([action["plan"]["home"] for action in pipeline.outputs["actions"]]) > 1).mean()


def test_the_target_of_the_settings_and_the_correction_reach_the_actions():
    overspent = SpendControl(spend=Evidence(1.5))
    shares = [boosted_share({"spend_target": 1.6}), boosted_share({}), boosted_share({}, overspent)]
    assert shares[0] > shares[1] > shares[2]


def test_a_model_that_cannot_aim_is_refused_under_a_target(make_driver, model_file):
    with pytest.raises(DisaError, match="cannot aim at spend_target"):
        make_driver(model_file(), requests=True, spend_target=2)


def test_open_trajectories_go_on_under_a_model_of_another_recipe():
    pipeline = Pipeline(load(partitions=1, recipe="funnel"), [0, 1, 1, 1])

    def edges_after(number):
        pipeline.produce(impression(f"i{number}", number))
        pipeline.tick()
        return len(pipeline.outputs["actions"][-1]["gap_edges_ms"])

    assert edges_after(0) == 2
    assert edges_after(1) == 2
    pipeline.partitions[0].serve(resolve(pipeline.settings, read_model(MODEL), offline=True))
    assert edges_after(2) == 9
    pipeline.settings = load(partitions=1, recipe="censored")
    pipeline.restart_beliefs()
    pipeline.finish()
    (trajectory,) = pipeline.outputs["trajectories"]
    assert [len(step["next_plan"]) for step in trajectory["steps"]] == [32] * 3


def test_the_client_follows_the_default_plan_and_the_worker_logs_it(make_driver):
    driver, cache = (
        make_driver(MODEL, default_plan=True, exploration=0.3, holdout=0.2),
        ActionCache(),
    )
    assert cache.lookup("u1", "c", "home", T0) == (1, None)
    cache.put_control(*driver.default_plan)
    choices = [cache.lookup(f"u{n}", "c", "home", T0) for n in range(3_000)]
    driver.feed(
        *[e | c._asdict() for e, c in zip(crowd(3_000, scenario="home"), choices, strict=True)]
    )
    trajectories = driver.finish()[1]
    treated = [each for each in trajectories if each["arm"] == "treatment"]
    assert {t["steps"][0]["action_id"] for t in trajectories if t["arm"] == "holdout"} == {None}
    assert {(t["steps"][0]["delta"], t["steps"][0]["propensity"]) for t in treated} == {(10, 1)}
    row = treated[0]["plan_layout"]["scenarios"].index("home")
    for each in treated:
        assert (0.1, 1, 10)[int(each["default_plan"].split()[row][0])] == each["steps"][0]["delta"]
    assert driver.counts["served:first"] == 3_000


@pytest.mark.parametrize(
    "order", [("mode", "off"), ("mode", "shadow"), ("ramp", 0), ("deal", None)]
)
def test_the_default_plan_obeys_the_operator(make_driver, order):
    cache = ActionCache()
    cache.put_control(*make_driver(MODEL, default_plan=True, holdout=0).default_plan)
    assert cache.lookup("u", "c", "home", T0).action_id
    cache.put_control(*control_record(*order, 0, ""))
    assert cache.lookup("u", "c", "home", T0) == (1, None)
