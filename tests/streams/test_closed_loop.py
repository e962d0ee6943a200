"""From the experiment to serving, through `Driver.learn` and an `ActionCache`."""

from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.caused.direct import manual
from benchmarks.caused.driven import DrivenShop, open_driver
from disa.study.marketplace import KIND
from streams.client import ActionCache
from streams.models.files import read_model
from streams.rollout.wording import details
from streams.serving import resolve
from streams.settings import load
from tests.support.logs import T0, impression
from tests.support.paths import FIXTURES
from tests.support.plans import MODEL

PROVEN = FIXTURES / "model-v3.json"


def strategies(driver):
    """Of 3,000 new keys. On the way, the client must give each the default plan of its action."""
    cache, users = ActionCache(), [f"{driver.counts['in']}-{n}" for n in range(3_000)]
    for record in driver.control:
        cache.put_control(*record)
    driver.read("actions")
    driver.send("impression", [impression("i", 0, user, "0", scenario="home") for user in users])
    actions = driver.read("actions")
    for action in actions:
        default = cache.lookup(action["user_id"], "0", "home", T0).action_id
        name = action.get("strategy", "policy" if action["arm"] == "treatment" else "neutral")
        assert default == (None if name in ("neutral", "explore") else f"default-{name}")
    return Counter((a.get("strategy"), a.get("experiment", False)) for a in actions)


def experimenting(found):
    return sum(count for (_, tried), count in found.items() if tried) / found.total()


def test_a_driver_that_has_seen_nothing_experiments_and_says_what_it_lacks():
    with open_driver(holdout=0) as driver:
        report = driver.learn()
        assert (report["outcome"], report["forecast"]["served"]) == ("skipped", False)
        assert report["forecast"]["revenue"] == {"value": 0, "low": 0, "high": 0}
        assert "0 of the 1,500 purchases" in report["forecast"]["reason"]
        assert experimenting(strategies(driver)) == 1


def test_a_model_that_is_handed_over_is_served_and_then_put_to_the_test():
    with open_driver(read_model(MODEL), holdout=0) as driver:
        assert strategies(driver) == {(None, False): 3_000}
        assert driver.learn()["forecast"]["served"]
        found = strategies(driver)
        assert experimenting(found) == pytest.approx(0.2, abs=0.03)
        assert found["policy", True] > 0


@pytest.mark.parametrize("name", ["model-v2", "model-v2-requests"])
def test_a_policy_that_no_experiment_has_shown_is_served_only_if_the_operator_says_so(name):
    old = read_model(FIXTURES / f"{name}.json")
    learned = replace(old, on_trial=False)

    def served(model, **settings):
        dealing = resolve(load(mode="live", requests=old.requests, **settings), model).dealing
        return dealing.forecast.served, dealing.deal.strategies[dealing.deal.others.first].name

    assert served(learned) == (False, "neutral")
    assert served(learned, gate=False) == served(learned.handed_over()) == (True, "policy")
    assert served(old) == (True, "policy")


def test_a_proven_model_shows_what_each_category_gets_and_follows_the_target():
    model = read_model(PROVEN)
    shown = "\n".join(details(model, load()))
    assert "95% interval" in shown
    assert shown.count("Boosting causes") == KIND.categories
    for other in ({"deltas": (0.5, 1, 100)}, {"default_plan": False}, {"mode": "shadow"}):
        assert not resolve(load(**other), model, offline=True).dealing.forecast.served
    aims = [resolve(load(spend_target=at), model, offline=True).dealing.aim for at in (0.6, 1)]
    assert [aim.spend for aim in aims] == pytest.approx([0.6, 1], abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "aware"), [({}, True), ({"requests": True}, True), ({}, False)], ids=str
)
def test_the_loop_goes_from_experimenting_to_serving_a_real_gain(settings, aware):
    how = {"requests": bool(settings), "aware": aware}
    with open_driver(holdout=0, sample_trajectories=8_000, **settings) as driver:
        shop = DrivenShop(KIND, driver, **how)
        for seed in range(6):
            count = 10_000 if seed else 4_000
            assert shop.play(count, seed)[1] < 1.06 * manual(KIND, count, seed)[1]
            if (forecast := driver.learn()["forecast"])["served"]:
                break
        assert forecast["served"], forecast
        assert driver.counts["default:missed" if aware else "default:applied"] == 0
        assert driver.model.evidence.share <= 0.5
    with open_driver(driver.model, holdout=0, **settings) as judge:
        truth = DrivenShop(KIND, judge, **how).play(6_000, 99)
    revenue, spend = truth / manual(KIND, 6_000, 99) - 1
    assert revenue > (0.08 if aware else 0.02)
    assert forecast["revenue"]["low"] - 0.05 < revenue < forecast["revenue"]["high"] + 0.05
    assert abs(spend) < 0.15
