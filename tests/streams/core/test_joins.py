import json
from collections import Counter
from itertools import permutations

import pytest

from streams.core.local import LocalEngine
from streams.core.result import Result
from streams.messages.outputs import FileSource
from streams.serde.events import parse
from streams.settings import load
from tests.support import oracle
from tests.support.logs import T0, event, impression
from tests.support.paths import FIXTURES

CASES = [json.loads(line) for line in (FIXTURES / "joins.jsonl").read_text().splitlines()]
WINDOW, GRACE, MINUTE = 10_800_000, 30_000, 60_000


def wanted(case):
    """The case's rewards lack their key, so that is left out."""
    rewards = [{"user_id": "", "category_id": "", **reward} for reward in case["rewards"]]
    rewards, trajectories = oracle.comparable(rewards, case["trajectories"])
    return [reward[2:] for reward in rewards], trajectories


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_case_gives_its_results_in_every_arrival_order(case, make_driver):
    for events in permutations(case["events"]):
        driver = make_driver(**case["settings"])
        for one in events:
            driver.feed(one)
        rewards, trajectories = oracle.comparable(*driver.finish())
        assert (sorted(reward[2:] for reward in rewards), trajectories) == wanted(case)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_oracle_agrees_with_the_case(case):
    requests = case["settings"].get("requests", False)
    rewards, trajectories = oracle.expected(case["events"], WINDOW, GRACE, requests)
    assert (sorted(reward[2:] for reward in rewards), trajectories) == wanted(case)


def test_a_reward_comes_at_once_only_when_its_step_is_final(make_driver):
    driver = make_driver(requests=True)
    driver.feed(event("click", "k", 2_000, impression_id="i"), impression("i", 100, request_id="r"))
    assert driver.read("rewards") == []
    driver.feed(event("request", "r", 0, scenario="home"))
    (reward,) = driver.read("rewards")
    assert reward == {
        "v": 1,
        "id": "click:k",
        "kind": "click",
        "ts": T0 + 2_000,
        "user_id": "u",
        "category_id": "c",
        "attributed": True,
        "step_id": "r",
        "scenario": "home",
        "delta": 1,
        "cost": 2,
        "revenue": 0,
        "reward": -2,
        "arm": reward["arm"],
        "key": reward["key"],
        "refunded": 0,
        **dict.fromkeys(("item_id", "advertiser_id", "credit", "cause")),
    }
    assert driver.finish()[0] == []


@pytest.mark.parametrize(("names", "attributed"), [({}, True), ({"impression_id": "x"}, False)])
def test_other_rewards_wait_for_two_graces(make_driver, names, attributed):
    driver = make_driver()
    driver.feed(impression("i", 0), event("click", "k", 5, **names))
    driver.advance(T0 + 5 + 2 * GRACE)
    assert driver.read("rewards") == []
    driver.advance(T0 + 6 + 2 * GRACE)
    assert [reward["attributed"] for reward in driver.read("rewards")] == [attributed]
    assert driver.finish()[0] == []


def test_a_trajectory_is_sealed_just_past_its_deadline(make_driver):
    driver = make_driver()
    driver.feed(impression("i", 0), impression("j", 10))
    driver.advance(T0 + 10 + WINDOW + 2 * GRACE)
    assert driver.read("trajectories") == []
    driver.advance(T0 + 11 + WINDOW + 2 * GRACE)
    assert len(driver.read("trajectories")) == 1


@pytest.mark.parametrize(("count", "ends"), [(500, ["window"]), (501, ["cap", "window"])])
def test_the_cap_needs_a_step_that_follows(make_driver, count, ends):
    driver = make_driver()
    driver.feed(*[impression(f"i{n}", n) for n in range(count)])
    driver.feed(event("purchase", "p", 600, impression_id="i499"))
    _, trajectories = driver.finish()
    assert [trajectory["end"] for trajectory in trajectories] == ends
    assert trajectories[0]["steps"][-1]["reward"] == 250


def test_a_request_step_takes_the_means_and_the_first_delta(make_driver):
    driver = make_driver(requests=True, ad_features=True)
    ads = [{"bid": 2, "price": 50, "delta": 10}, {"bid": 4, "price": 90, "delta": 0.1}]
    driver.feed(event("request", "r", 0, candidates=[{"category_id": "c", **ad} for ad in ads]))
    (step,) = driver.finish()[1][0]["steps"]
    assert (step["bid"], step["price"], step["delta"]) == (3, 70, 10)
    assert step["ads"][:4] == pytest.approx([70, 50, 90, 20])


def test_an_event_behind_the_watermark_joins_but_moves_no_reward(make_driver):
    driver = make_driver(requests=True)
    driver.feed(impression("i", 0, request_id="r"), event("click", "k", 50))
    driver.advance(T0 + 100_000)
    assert [reward["step_id"] for reward in driver.read("rewards")] == ["i"]
    driver.feed(impression("j", 40), event("request", "r", -10))
    rewards, (trajectory,) = driver.finish()
    assert rewards == []
    assert [(s["id"], s["clicks"]) for s in trajectory["steps"]] == [("r", 0), ("i", 1), ("j", 0)]
    assert driver.counts["behind"] == 2


def test_a_late_impression_makes_no_second_trajectory(make_driver):
    driver = make_driver()
    driver.feed(impression("i", 0))
    driver.advance(T0 + 2 * WINDOW)
    driver.feed(impression("i", 0), impression("edge", WINDOW, user="other"))
    assert [letter["reason"] for letter in driver.read("dead-letters")] == ["late"]
    assert sorted(t["user_id"] for t in driver.finish()[1]) == ["other", "u"]


def test_an_impression_is_remembered_until_it_would_be_late(make_driver):
    driver = make_driver(requests=True)
    shown = impression("i", WINDOW, request_id="r")
    driver.feed(event("request", "r", 0), shown)
    driver.advance(T0 + 2 * WINDOW)
    driver.feed(shown)
    assert (driver.counts["duplicate"], driver.counts["keys"]) == (1, 1)
    driver.advance(T0 + 2 * WINDOW + 1)
    assert driver.counts["keys"] == 0


def test_a_flood_on_one_key_harms_no_other(make_driver):
    driver = make_driver()
    driver.feed(*[impression(f"i{n}", n * 36) for n in range(100_000)], impression("x", 0, "calm"))
    letters = driver.read("dead-letters")
    assert {letter["reason"] for letter in letters} == {"key_overflow"}
    assert len(letters) == 98_000
    _, trajectories = driver.finish()
    assert sorted(len(t["steps"]) for t in trajectories) == [1, 500, 500, 500, 500]


def test_a_request_still_reaches_the_keys_that_have_room(make_driver):
    driver = make_driver(requests=True)
    driver.feed(*[event("click", str(n), 0) for n in range(2_000)])
    driver.feed(event("request", "r", 0, candidates=[{"category_id": "c"}, {"category_id": "d"}]))
    assert [letter["reason"] for letter in driver.read("dead-letters")] == ["key_overflow"]
    assert [t["category_id"] for t in driver.finish()[1]] == ["d"]


def published(settings, *batches):
    """The counts after these batches, each of some events and then a watermark."""
    counts = Counter()
    engine = LocalEngine(settings, None, lambda result: counts.update(result.counts))
    for events, watermark in batches:
        parsed = [
            parse(e["type"], json.dumps(e).encode(), 2**60, FileSource("f", 1)) for e in events
        ]
        engine.run(parsed, T0 + watermark, Result())
    return counts


@pytest.mark.parametrize("live", [False, True])
def test_a_late_answer_is_remembered_although_its_request_is_due(live):
    request = event("request", "r", 0, candidates=[{"category_id": "c"}])
    shown = [impression("i", at * MINUTE, request_id="r") for at in (160, 220)]
    batches = ([request, shown[0]], (210 if live else 160) * MINUTE), (shown[1:], 220 * MINUTE)
    assert published(load(requests=True), *batches)["duplicate"] == 1


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("earlier", [[], [impression("first", 0)]])
def test_money_that_would_be_gone_by_now_leaves_room_for_an_ad(live, earlier):
    clicks = [event("click", str(number), 90 * MINUTE) for number in range(2_000)]
    first = earlier + clicks, (210 if live else 0) * MINUTE
    batches = [first] if live else [([], 0)]
    last = ([] if live else first[0]) + [impression("last", 220 * MINUTE)], 220 * MINUTE
    assert published(load(), *batches, last)["refused:key_overflow"] == 0
