"""Every sum counts once, for the right shopper and the right advertiser."""

import json
import random

import pytest

from disa_client import ActionCache
from streams.core.state.store import ACCOUNT, RECEIPT
from streams.messages.forgotten import Forgotten, forget_record, user_hash
from streams.messages.money_warnings import money_warnings
from streams.settings import load
from tests.support import oracle
from tests.support.logs import RATES, T0, event, impression, market_log
from tests.support.pipeline import Pipeline
from tests.support.shop import GRACE, TIMES, WINDOW

DAY = 86_400_000


def totals(rewards):
    return tuple(
        sum(reward[name] for reward in rewards) for name in ("cost", "revenue", "refunded")
    )


def reasons(driver):
    return [letter["reason"] for letter in driver.read("dead-letters")]


def without(record, name):
    return {key: value for key, value in record.items() if key != name}


@pytest.mark.parametrize("seed", range(24))
def test_a_market_against_the_reference(seed, make_driver):
    rng, requests, in_order = random.Random(seed), seed % 2 == 0, seed % 4 < 2
    events = market_log(rng, 120, requests=requests, window_ms=WINDOW, grace_ms=GRACE)
    arrivals = events + rng.sample(events, 30)
    arrivals.sort(
        key=lambda e: oracle.order(e) if in_order else (e["ts"] + rng.choice([0, 4 * GRACE]),)
    )
    driver = make_driver(requests=requests, exchange_rates=RATES, **TIMES)
    for index, arrival in enumerate(arrivals):
        driver.advance(min(waiting["ts"] for waiting in arrivals[index:]))
        driver.feed(arrival)
    rewards, trajectories = driver.finish()
    wanted = oracle.expected(events, WINDOW, GRACE, requests, rates=RATES, credit=in_order)
    assert oracle.comparable(rewards, trajectories, credit=in_order) == wanted
    assert len({reward["key"] for reward in rewards}) == len(rewards)


@pytest.mark.parametrize("change", [{}, {"category_id": "renamed"}])
def test_an_order_that_comes_again_the_next_day_counts_once(make_driver, change):
    driver, order = make_driver(), event("purchase", "o", 0, item_id="tent", price=80)
    driver.feed(order)
    driver.advance(T0 + DAY)
    driver.feed(order | {"ts": T0 + DAY} | change, order | {"ts": T0 + DAY, "price": 81})
    assert totals(driver.finish()[0]) == (0, 80, 0)
    assert (driver.counts["duplicate"], reasons(driver)) == (1, ["conflict"])


def test_money_from_a_phone_that_was_offline_counts_once(make_driver):
    driver = make_driver()
    money = [event("click", "k", 0, cost=2), event("purchase", "o", 1, price=80)]
    driver.advance(T0 + 2 * DAY)
    driver.feed(*[*money, event("refund", "o", 2, price=30)] * 2)
    rewards = driver.read("rewards")
    assert totals(rewards) == (2, 80, 30)
    assert [reward["cause"] for reward in rewards] == ["late", "late", None]
    driver.advance(T0 + 31 * DAY)
    driver.feed(*money)
    assert (driver.read("rewards"), reasons(driver)) == ([], ["late", "late"])


def test_a_receipt_is_small_and_expires(make_driver):
    driver = make_driver()
    driver.feed(*[event("purchase", "o" * 200, 0, user=f"{n:0200}", price=1) for n in range(500)])
    rows = driver._engine.store.rows
    for day in range(1, 33):
        driver.advance(T0 + day * DAY)
        if day in (1, 30):
            assert {key[:1] for key in rows} == {RECEIPT}
            assert (
                500 <= sum(len(key + row) for key, row in rows.items()) <= 40 * len(rows) == 20_000
            )
    assert not rows


def test_money_on_a_full_key_counts(make_driver):
    driver = make_driver()
    driver.feed(*[impression(f"i{n}", n) for n in range(2_001)])
    driver.feed(event("click", "k", 3_000, cost=2, impression_id="i7"))
    driver.feed(event("purchase", "o", 3_001, price=500, impression_id="i2000"))
    rewards = driver.finish()[0]
    assert [(r["cost"], r["revenue"], r["step_id"]) for r in rewards] == [
        (2, 0, "i7"),
        (0, 500, None),
    ]
    assert reasons(driver) == ["key_overflow"]


def test_a_flood_of_clicks_counts_and_leaves_its_key_bounded(make_driver):
    driver = make_driver()
    driver.feed(*[event("click", str(n), n, cost=1, impression_id="x") for n in range(5_000)])
    assert [reward["cause"] for reward in driver.read("rewards")] == ["key_overflow"] * 1_000
    assert totals(driver.finish()[0]) == (4_000, 0, 0)


def test_lines_that_share_an_id_differ_by_their_items(make_driver):
    driver = make_driver()
    driver.feed(
        *[event("purchase", "o", 0, item_id=i, price=p) for i, p in (("a", 5), ("b", 900))] * 2
    )
    assert totals(driver.finish()[0]) == (0, 905, 0)


def test_auctions_that_number_their_impressions_from_one(make_driver):
    driver = make_driver()
    shown = [impression("1", n * 1_000, request_id=n, impression_cost=n) for n in range(1, 6)]
    driver.feed(*shown * 2, event("click", "k", 3_500, impression_id="1"))
    rewards, (trajectory,) = driver.finish()
    assert totals(rewards) == (15, 0, 0)
    steps = [(step["cost"], step["clicks"]) for step in trajectory["steps"]]
    assert steps == [(1, 0), (2, 0), (3, 1), (4, 0), (5, 0)]


@pytest.mark.parametrize("categorised", [True, False])
def test_credit_follows_the_item(make_driver, categorised):
    driver = make_driver()
    driver.feed(
        *[impression(item, n, item_id=item) for n, item in enumerate(["peg", "tarp", "dome"])]
    )
    feedback = [event("click", "k", 5, item_id="peg")]
    feedback += [event("purchase", "o", 9, item_id=item) for item in ("peg", "tarp")]
    driver.feed(*[each if categorised else without(each, "category_id") for each in feedback])
    rewards, (trajectory,) = driver.finish()
    credits = {(reward["kind"], reward["step_id"], reward["credit"]) for reward in rewards}
    assert credits == {
        ("click", "peg", None),
        ("purchase", "peg", "click"),
        ("purchase", "tarp", "view"),
    }
    assert [step["item_id"] for step in trajectory["steps"]] == ["peg", "tarp", "dome"]


def test_one_advertiser_gets_no_credit_for_anothers_sale(make_driver):
    driver = make_driver()
    driver.feed(impression("i", 0, advertiser_id="A"), event("click", "k", 1))
    driver.feed(event("purchase", "o", 2, advertiser_id="B", price=9))
    told = [(reward["attributed"], reward["advertiser_id"]) for reward in driver.finish()[0]]
    assert told == [(True, "A"), (False, "B")]


def test_on_a_backlog_a_purchase_waits_for_the_clicks_before_it():
    pipeline = Pipeline(load(partitions=1), [0, 1, 1, 1])
    pipeline.produce(impression("i", 0))
    pipeline.produce(event("purchase", "o", 9, impression_id="i"))
    for name, ts in (("other", 1), ("more", 2), ("i", 5)):
        pipeline.produce(event("click", name, ts, impression_id=name))
    for source in pipeline.positions:
        pipeline.fetch(source, 2)
    pipeline.route()
    pipeline.believe()
    pipeline.tick()
    assert [r["credit"] for r in pipeline.outputs["rewards"] if r["kind"] == "purchase"] == [
        "click"
    ]


@pytest.mark.parametrize("settings", [{"currency": "EUR"}, {}])
def test_currencies(make_driver, settings):
    driver = make_driver(exchange_rates={"sek": 0.1}, **settings)
    driver.feed(*[event("purchase", c, 0, price=100, currency=c) for c in ("SEK", "eur", "JPY")])
    driver.feed(impression("i", 1, bid=30, currency="SEK"), event("click", "k", 2))
    assert totals(driver.finish()[0]) == (3, 110, 0)
    (letter,) = driver.read("dead-letters")
    assert "JPY to the setting exchange_rates" in letter["detail"]


def test_vouchers_and_returns(make_driver):
    driver = make_driver()
    line = event("purchase", "o", 0, item_id="peg", unit_price=20, quantity=3)
    driver.feed(line, event("purchase", "o", 0, item_id="voucher", price=-15))
    driver.feed(line | {"quantity": -2, "ts": T0 + 5}, event("refund", "r", 9, price=-1))
    assert totals(driver.finish()[0]) == (0, 60, 15 + 40 + 1)


def test_a_refund_of_an_order_takes_what_is_left_of_it(make_driver):
    driver = make_driver()
    driver.feed(*[event("purchase", "o", 0, line_id=n, price=40) for n in range(2)])
    driver.feed(event("refund", "some", 1, order_id="o", price=30))
    driver.feed(
        *[event("refund", "rest", 2, order_id="o")] * 2, event("refund", "x", 3, order_id="?")
    )
    assert [reward["refunded"] for reward in driver.read("rewards")] == [30, 50]
    assert reasons(driver) == ["malformed"]


@pytest.mark.parametrize("user", [None, "", "undefined", "NULL", "(not set)"])
def test_money_with_no_user_counts_in_neither_arm(make_driver, user):
    driver = make_driver()
    driver.feed(*[event("purchase", "o", 0, user=user, price=7)] * 2, impression("i", 0, user=user))
    ((reward,), trajectories) = driver.finish()
    assert (reward["user_id"], reward["arm"], reward["revenue"], trajectories) == (
        None,
        None,
        7,
        [],
    )


def test_placeholder_ids_replaces_the_list(make_driver):
    driver = make_driver(placeholder_ids=["Nobody"])
    driver.feed(*[event("click", "k", 0, user=user) for user in ("guest", "NOBODY")])
    assert {reward["user_id"] for reward in driver.finish()[0]} == {"guest", None}


def test_an_unreadable_optional_field_is_absent_and_counted(make_driver):
    driver = make_driver()
    driver.feed(impression("i", 0, bid="n/a", pctr=float("nan"), price="9.5"))
    driver.feed(event("click", "k", 1), event("purchase", "o", 2, advertiser_id=[1]))
    driver.feed(event("purchase", "unsure", 3, price="abc"))
    assert totals(driver.finish()[0]) == (0, 9.5, 0)
    assert (driver.counts["money:unreadable_field"], driver.counts["money:cost_unknown"]) == (2, 1)
    assert reasons(driver) == ["malformed"]


def test_a_crowd_is_never_boosted_and_is_in_no_arm(make_driver):
    driver, cache = make_driver(holdout=0), ActionCache()

    def deltas(user):
        for action in driver.read("actions"):
            key = json.dumps([action["user_id"], action["category_id"]])
            cache.put_action(key.encode(), json.dumps(action).encode())
        cache.put_control(*driver.default_plan)
        return {cache.lookup(user, category, "home", T0).delta for category in range(4_000)}

    crowd = next(str(n) for n in range(99) if deltas(str(n)) != {1})
    for start in range(0, 2_000, 500):
        driver.feed(*[impression(n, 0, crowd, category=n) for n in range(start, start + 500)])
    assert deltas(crowd) == deltas("Undefined") == {1}
    assert (cache.arm(crowd), cache.arm("person")) == (None, "treatment")
    driver.feed(without(event("click", "k", 1, crowd, impression_id=7, cost=1), "category_id"))
    rewards, trajectories = driver.finish()
    assert {each["arm"] for each in rewards + trajectories} == {"crowd"}
    assert driver.learn()["trajectories"] == 0


def test_a_crowds_feedback_reads_none_of_its_other_keys(make_driver, monkeypatch):
    driver = make_driver()
    driver.feed(*[impression(n, 0, "0", category=n) for n in range(2_000)])
    monkeypatch.setattr(driver._engine.store, "scan", lambda *_: pytest.fail("quadratic"))
    driver.feed(without(event("click", "k", 1, "0", impression_id=7, cost=1), "category_id"))
    assert totals(driver.read("rewards")) == (1, 0, 0)


@pytest.mark.parametrize(("buyer", "warned"), [("account", True), ("cookie", False)])
def test_orders_under_other_ids_than_ads_are_noticed(make_driver, buyer, warned):
    driver = make_driver()
    driver.feed(*[impression(n, 0, f"cookie{n}") for n in range(30)])
    driver.feed(*[event("purchase", n, 5, f"{buyer}{n}", "other", price=1) for n in range(30)])
    assert ("hardly overlap" in "".join(money_warnings(driver.counts))) == warned


def test_orders_that_name_impressions_their_user_never_saw_are_noticed(make_driver):
    driver = make_driver()
    driver.feed(*[event("purchase", n, 5, f"u{n}", impression_id=n, price=1) for n in range(6)])
    driver.finish()
    assert "never saw" in "".join(money_warnings(driver.counts))


def test_forgetting_an_account_erases_its_devices():
    pipeline, forgotten = Pipeline(load(partitions=1), [0, 1, 1, 1]), Forgotten()
    for user, account in (("phone", "ann"), ("laptop", "ann"), ("tablet", "bob")):
        pipeline.produce(impression("i", 0, user))
        pipeline.produce(event("purchase", "o", 1, user, customer_id=account, price=1))
    pipeline.tick()
    forgotten.take(*forget_record(user_hash("ann"), T0 + 9), 0)
    pipeline.partitions[0].engine.forgotten = forgotten
    pipeline.tick()
    assert sorted(json.loads(key)[0] for key in pipeline.outputs["withdrawn"]) == [
        "laptop",
        "phone",
    ]
    kept = [key[:1] for key in pipeline.stores[0].rows]
    assert (kept.count(RECEIPT), kept.count(ACCOUNT)) == (1, 1)
    for record in pipeline.outputs["erasures"]:
        forgotten.take(*record, 1)
    assert [forgotten.covers(user, T0) for user in ("phone", "tablet")] == [True, False]
