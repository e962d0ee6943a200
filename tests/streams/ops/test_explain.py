import json

import pytest
from msgspec import structs

from disa_client.advertisers import Limit
from disa_client.control import control_record
from streams import Driver
from streams.client import ActionCache
from streams.ops.explain.explanation import explain
from streams.ops.explain.reading import Facts
from streams.ops.explain.sentences import sentences
from streams.settings import Settings
from tests.streams.ops.records import message, worker
from tests.support.deployment import FORKED, Deployment
from tests.support.logs import T0, impression
from tests.support.plans import MODEL

NOW = 1_760_000_000_000
USERS = [f"u{number}" for number in range(120)]


@pytest.fixture(scope="module")
def live():
    """What a live deployment has published, after each user saw an ad in the category c."""
    driver, ad = Driver(), {"category_id": "c", "advertiser_id": "acme", "ts": NOW - 1_000}
    driver.send("impression", [ad | {"id": 1, "user_id": user} for user in USERS])
    actions = driver.read("actions")
    assert len(actions) == len(USERS)
    return list(driver.control), actions


def facts_of(user, live, *orders, heard_ms=NOW):
    facts, (control, actions) = Facts(user), live
    for record in [*control, *(control_record(*order, NOW, "") for order in orders)]:
        facts.control.take(*record)
    facts.take("status", message(worker(heard_ms)), NOW)
    for action in actions:
        key = json.dumps([action["user_id"], action["category_id"]]).encode()
        facts.take("actions", message(action, key=key), NOW)
    return facts


@pytest.mark.parametrize("category", ["c", "never seen"])
def test_its_delta_is_the_ad_servers_and_a_1_has_a_reason(live, category):
    cache, seen = ActionCache(), set()
    for record in live[0]:
        cache.put_control(*record)
    for action in live[1]:
        cache.put_action(json.dumps([action["user_id"], "c"]).encode(), json.dumps(action).encode())
    for user in USERS:
        facts = facts_of(user, live)
        found = explain(facts, Settings(), category, [], NOW)
        (own,), choice = found.categories, cache.lookup(user, category, "x", NOW)
        assert (own.deltas["*"], own.action_id, found.arm) == (*choice, cache.arm(user))
        assert ("because" in " ".join(sentences(found))) == (1 in own.deltas.values())
        seen |= {choice.delta, own.strategy}
        if own.until:
            assert cache.lookup(user, category, "x", own.until - 1) == choice
    assert seen >= {0.1, 1, 10, "neutral", "restrain", "boost", "explore", None}


def boosted(live):
    return next(action["user_id"] for action in live[1] if action.get("strategy") == "boost")


@pytest.mark.parametrize(
    ("orders", "heard_ms", "cause"),
    [
        ([("mode", "shadow")], NOW, "the mode is shadow"),
        ([("ramp", 0.01)], NOW, "outside the ramp of 0.01%"),
        ([], NOW - 31_000, "no worker has been ready"),
    ],
)
def test_why_a_boosted_shopper_has_a_delta_of_1(live, orders, heard_ms, cause):
    found = explain(
        facts_of(boosted(live), live, *orders, heard_ms=heard_ms), Settings(), None, [], NOW
    )
    assert cause in found.why_1
    assert set(found.categories[0].deltas.values()) == {1}


def test_an_advertisers_limit_and_a_belief_in_its_own_models_words(live):
    facts = facts_of(boosted(live), live, ("advertiser:acme", Limit("up-and-down", 2)))
    version = json.loads(MODEL.read_bytes())["version"]
    belief = [0.9, 0.1, 0, 0, 0, 0]
    facts.actions["c"] = structs.replace(facts.actions["c"], model=version, belief=belief)
    facts.take("models", message(MODEL.read_bytes(), key=b"%d" % version), NOW)
    text = "\n".join(sentences(explain(facts, Settings(), None, ["acme", "zenith"], NOW)))
    assert "δ is now 10, until" in text
    assert "For the advertiser 'acme', δ is at most 2." in text
    assert "zenith" not in text
    assert f'Model {version} believes: 90% "state 0: ' in text


def test_on_kafka_until_the_shopper_is_erased(broker, tmp_path):
    with Deployment(broker.address, tmp_path, FORKED, partitions=3, holdout=0) as site:
        running = site.start()
        site.until(lambda: site.running(running))
        ad = impression("i", site.status(running)["ts"] - T0, "ann")
        site.send(
            ad, ad | {"type": "click", "impression_id": "i", "cost": 2}, ad | {"user_id": "bob"}
        )
        site.read_at_least("rewards", 1)
        (found,) = json.loads(site.disa("explain", "ann", "--json"))["categories"]
        assert [event["kind"] for event in found["events"]] == ["impression", "click"]
        assert (
            found["action_id"]
            == [a for a in site.read("actions") if a["user_id"] == "ann"][-1]["id"]
        )
        site.disa("forget", "ann")
        site.until(lambda: site.totals(running)["erased"])
        assert "No recent event of theirs" in site.disa("explain", "ann")
