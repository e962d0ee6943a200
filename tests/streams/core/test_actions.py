import json
import random
from collections import Counter

import numpy as np
import pytest

from disa.steps import Trajectories
from streams.core import engine
from streams.core.state import keyed
from streams.models.files import read_model
from streams.serving import resolve
from streams.settings import load
from streams.treatment import Treatment
from tests.support import oracle
from tests.support.logs import T0, event, impression, tangled_log
from tests.support.pipeline import Pipeline

WINDOW = 10_800_000


def cell(action, scenario, ts):
    row = action["plan"].get(scenario, action["plan"]["*"])
    return row[sum(edge <= ts - action["ts"] for edge in action["gap_edges_ms"])]


def crowd(count, ts=0):
    return [impression(f"i{ts}", ts, user=f"u{number}") for number in range(count)]


def test_before_a_model_the_action_keeps_the_ads_as_they_are(make_driver):
    driver = make_driver(recipe="funnel", exploration=0, holdout=0)
    driver.feed(impression("i", 0), impression("j", 5))
    (action,) = driver.read("actions")
    assert len(action.pop("id")) == 16
    assert 0 <= action.pop("ramp_bucket") < 10_000
    assert action == {
        "v": 1,
        "user_id": "u",
        "category_id": "c",
        "ts": T0 + 5,
        "expires_at": T0 + 5 + WINDOW,
        "delta": 1,
        "gap_edges_ms": [60_000, 900_000],
        "plan": {"*": [1, 1, 1]},
        "belief": None,
        "arm": "treatment",
        "model": None,
        "strategy": "neutral",
    }


@pytest.fixture
def cap_of_30(monkeypatch):
    monkeypatch.setattr(keyed, "MAX_STEPS", 30)
    monkeypatch.setattr(engine, "MAX_STEPS", 30)


@pytest.mark.usefixtures("cap_of_30")
@pytest.mark.parametrize("recipe", ["funnel", "paper"])
@pytest.mark.parametrize("seed", range(4))
def test_the_belief_is_always_the_offline_filters(model_file, recipe, seed):
    """Also with feedback that is late or not yet final, older steps in pages, and new models."""
    rng = random.Random(seed)
    models = [read_model(model_file(recipe, seed=number)) for number in (0, 1)]
    events = tangled_log(rng, 90, requests=True, window_ms=200_000, grace_ms=20_000, users=1)
    events.sort(key=lambda one: one["ts"] + rng.choice([0, 0, 0, 150_000]))
    changes = {"window_s": 200, "grace_s": 20, "exploration": 0, "holdout": 0, "idle_s": 0}
    settings = load(requests=True, partitions=1, recipe=recipe, **changes)
    pipeline, checked = Pipeline(settings, [1, 1, 1, 2]), 0  # a silent partition: nothing seals
    for count, one in enumerate(events, 1):
        model = models[count // 40 % 2]
        pipeline.partitions[0].serve(resolve(settings, model, fixed=True, offline=True))
        pipeline.produce(one)
        pipeline.tick()
        for action in pipeline.outputs.pop("actions", []):
            data = known_so_far(events[:count], action["category_id"])
            wanted = model.decide(model.track(data))
            assert action["belief"] == pytest.approx(wanted.belief[0], abs=1e-9)
            deltas = np.array(model.policy.deltas)
            assert list(action["plan"].values()) == deltas[wanted.plan[0]].tolist()
            assert action["delta"] == deltas[wanted.single[0]]
            checked += 1
    assert checked > 100
    pipeline.finish()
    sealed = pipeline.outputs["trajectories"]
    beliefs = [step["belief"] for trajectory in sealed for step in trajectory["steps"]]
    np.testing.assert_allclose(beliefs, model.beliefs(Trajectories.from_records(sealed)))


@pytest.mark.usefixtures("cap_of_30")
@pytest.mark.parametrize("recipe", ["funnel", "paper"])
@pytest.mark.parametrize("seed", range(6))
def test_so_it_is_while_rewards_settle_and_trajectories_seal(make_driver, model_file, recipe, seed):
    """Then the filter goes on from the state that the batch before has stored."""
    rng, path = random.Random(seed), model_file(recipe)
    events = tangled_log(rng, 120, requests=True, window_ms=200_000, grace_ms=20_000, users=1)
    events.sort(key=lambda one: one["ts"] + rng.choice([0] * 7 + [50_000]))
    driver = make_driver(path, requests=True, recipe=recipe, window_s=200, grace_s=20)
    model, sent, checked = read_model(path), 0, 0
    while sent < len(events):
        driver.advance(min(waiting["ts"] for waiting in events[sent:]))
        batch = events[sent : sent + rng.choice([1, 1, 1, 2, 5, 25])]
        driver.feed(*batch)
        sent += len(batch)
        for category, action in {a["category_id"]: a for a in driver.read("actions")}.items():
            wanted = model.decide(model.track(known_so_far(events[:sent], category)))
            assert action["belief"] == pytest.approx(wanted.belief[0], abs=1e-9)
            checked += 1
    assert checked > 30
    assert driver.read("trajectories")


def known_so_far(events, category):
    _, trajectories = oracle.expected(events, 200_000, 20_000, requests=True, max_steps=30)
    runs = [steps for _, name, steps, _ in trajectories if name == category]
    newest = max(runs, key=lambda steps: (steps[-1][1], steps[0][1]))
    steps = []
    for step in (dict(zip(oracle.STEP_FIELDS, row, strict=True)) for row in newest):
        made_by = [e for e in events if (e["id"], e["ts"]) == (step["id"], step["ts"])]
        for maker in sorted(made_by, key=oracle.order):
            if ads := [a for a in maker.get("candidates", [maker]) if a["category_id"] == category]:
                means = {
                    name: np.mean([ad[name] for ad in ads]).item() for name in ("bid", "price")
                }
                steps.append(step | means | {"scenario": maker["scenario"]})
                break
    return Trajectories.from_records([{"id": "t", "steps": steps}])


def test_exploration_is_one_repeatable_draw_and_spares_the_holdout(make_driver):
    def run():
        driver = make_driver(recipe="funnel", holdout=0.25)
        driver.feed(*crowd(6_000))
        return driver, driver.read("actions")

    driver, actions = run()
    assert run()[1] == actions
    deltas = Counter((action["arm"], action["delta"]) for action in actions)
    assert deltas.keys() == {("holdout", 1), *[("treatment", delta) for delta in (0.1, 1, 10)]}
    assert deltas["holdout", 1] == pytest.approx(1_500, abs=110)
    explored = Counter(a["delta"] for a in actions if a.get("strategy") == "explore")
    assert list(explored.values()) == pytest.approx([explored.total() / 3] * 3, abs=40)
    assert all(action["plan"] == {"*": [action["delta"]] * 3} for action in actions)
    driver.feed(*[event("click", "k", 5, user=action["user_id"]) for action in actions])
    rested = [0.1 if a.get("strategy") == "boost-until-click" else a["delta"] for a in actions]
    assert [a["delta"] for a in driver.read("actions")] == rested


def test_propensities_are_those_of_the_cell_that_was_used(make_driver, model_file):
    def first_actions(exploration):
        driver = make_driver(model_file(), requests=True, exploration=exploration, holdout=0)
        driver.feed(*crowd(300), *[event("click", "k", 1, f"u{n}") for n in range(0, 300, 2)])
        return driver, {action["user_id"]: action for action in driver.read("actions")}

    greedy, (driver, actions) = first_actions(0)[1], first_actions(0.3)
    rng, wanted = random.Random(0), {}
    for user, action in actions.items():
        scenario, gap = rng.choice(["home", "feed", "new"]), rng.choice([9, 60_000, 900_000])
        delta = cell(action, scenario, T0 + gap)
        wanted[user] = 0.1 + 0.7 * (delta == cell(greedy[user], scenario, T0 + gap))
        driver.feed(event("purchase", "replaces the action", 2, user))
        fields = {"scenario": scenario, "delta": delta, "action_id": action["id"]}
        driver.feed(impression("j", gap, user, **fields))
    steps = {trajectory["user_id"]: trajectory["steps"] for trajectory in driver.finish()[1]}
    assert {user: pair[1]["propensity"] for user, pair in steps.items()} == pytest.approx(wanted)
    assert {pair[0]["propensity"] for pair in steps.values()} == {1}
    assert {round(chance, 9) for chance in wanted.values()} == {0.1, 0.8}


def test_the_propensity_is_null_unless_our_action_was_applied(make_driver):
    driver = make_driver(exploration=0.2, holdout=0)
    driver.feed(impression("a", 0))
    (action,) = driver.read("actions")
    driver.feed(
        impression("b", 1, delta=action["delta"], action_id="unknown"),
        impression("c", 2, delta=7, action_id=action["id"]),
        impression("d", 3),
        impression("e", 4, delta=action["delta"], action_id=action["id"]),
    )
    steps = driver.finish()[1][0]["steps"]
    assert [step["propensity"] is None for step in steps] == [False, True, True, True, False]
    assert steps[4]["propensity"] == steps[0]["next_propensity"]
    assert [step["next_delta"] for step in steps[:2]] == [action["delta"], None]


@pytest.mark.parametrize("mode", ["shadow", "off"])
def test_outside_live_mode_every_delta_is_one(make_driver, model_file, mode):
    def run(mode):
        driver = make_driver(model_file(), mode=mode, holdout=0)
        driver.feed(*crowd(100))
        return driver.read("actions"), driver.finish()[1]

    (live, _), (actions, trajectories) = run("live"), run(mode)
    assert {delta for a in actions for row in a["plan"].values() for delta in row} == {1}
    assert {
        (t["steps"][0]["next_delta"], t["steps"][0]["next_propensity"]) for t in trajectories
    } == {(1, 1)}
    assert [action["belief"] for action in actions] == [action["belief"] for action in live]
    recorded = [action.get("shadow_plan") for action in actions]
    assert recorded == [action["plan"] if mode == "shadow" else None for action in live]


def test_a_growing_ramp_only_adds_users():
    users = [f"u{number}" for number in range(4_000)]
    arms = {
        ramp: list(map(Treatment.of(load(ramp=ramp), offline=True).arms.of, users))
        for ramp in (0, 10, 50)
    }
    assert set(zip(arms[10], arms[50], strict=True)) == {
        ("holdout", "holdout"),
        ("waiting", "waiting"),
        ("waiting", "treatment"),
        ("treatment", "treatment"),
    }
    assert "treatment" not in arms[0]
    assert arms[50].count("treatment") == pytest.approx(1_800, abs=100)


def test_any_scenario_name_is_served_from_the_last_row(make_driver, model_file):
    driver = make_driver(model_file())
    names = ["<script>", "=1+1", 'a"b\n', "*"]
    driver.feed(*[impression(name, 0, user=name, scenario=name) for name in names])
    assert {json.dumps(list(action["plan"])[-1]) for action in driver.read("actions")} == {'"*"'}
    assert sorted(t["steps"][0]["scenario"] for t in driver.finish()[1]) == sorted(names)
