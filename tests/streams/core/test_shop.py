"""Order lines, refunds, paid impressions and missing categories, against the brute-force rules."""

import json
import random

import pytest

from streams.core.repartition import router
from streams.core.state.store import META, PLAN_LAYOUT, WAITING
from streams.errors import DisaError
from streams.messages.forgotten import Forgotten, forget_record, user_hash
from streams.messages.money_warnings import CONFLICT, PRICE_TAKEN, QUANTITY_UNUSED
from streams.settings import load
from tests.support import oracle, shop
from tests.support.logs import T0, event, impression
from tests.support.pipeline import Pipeline
from tests.support.shop import GRACE, TIMES, WINDOW


def vague(kind, name, ts, **fields):
    return {k: v for k, v in event(kind, name, ts, **fields).items() if k != "category_id"}


@pytest.fixture
def shop_driver(make_driver, tmp_path):
    return lambda **more: make_driver(catalog=shop.write_catalog(tmp_path), **TIMES | more)


@pytest.mark.parametrize("seed", range(6))
def test_any_shuffle_with_repeats(seed, shop_driver):
    rng, requests = random.Random(seed), seed % 2 == 0
    events = shop.shop_log(rng, 100, requests=requests)
    arrivals = events + rng.sample(events, 30)
    rng.shuffle(arrivals)
    driver = shop_driver(requests=requests)
    driver.feed(*arrivals)
    rewards, trajectories = driver.finish()
    assert oracle.comparable(rewards, trajectories) == shop.wanted(events, requests)
    assert {reward["kind"] for reward in rewards} == {"impression", "click", "purchase", "refund"}
    assert len({reward["key"] for reward in rewards}) == len(rewards)
    assert (driver.counts["in"], driver.counts[CONFLICT]) == (len(arrivals), 0)


@pytest.mark.parametrize("seed", range(10))
def test_a_watermark_as_far_on_as_it_may_be(seed, shop_driver):
    rng, requests = random.Random(seed), seed % 2 == 0
    events = shop.shop_log(rng, 100, requests=requests)
    arrivals = events + rng.sample(events, 20)
    arrivals.sort(key=lambda event: event["ts"] + rng.choice([0, 0, GRACE, 4 * GRACE]))
    driver = shop_driver(requests=requests)
    for index, arrival in enumerate(arrivals):
        driver.advance(min(waiting["ts"] for waiting in arrivals[index:]))
        driver.feed(arrival)
    assert oracle.comparable(*driver.finish()) == shop.wanted(events, requests)
    assert driver.counts["behind"] == 0


@pytest.mark.parametrize("seed", range(6))
def test_a_sources_topic_through_fetches_and_restarts(seed, monkeypatch):
    monkeypatch.setattr(router, "SLICE_EVENTS", 3)
    rng = random.Random(seed)
    events = shop.shop_log(rng, 100)
    settings = load(partitions=2, idle_s=1, source=shop.sources(topic="shop"), **TIMES)
    pipeline = Pipeline(settings, [0, 0, 0, 0, 0, 3], shop.CATALOG)
    records = shop.nested(events)
    records += rng.sample(records, 20)
    records.sort(key=lambda record: record["head"]["at_us"] // 1000 + rng.randrange(GRACE))
    for record in records:
        pipeline.write("shop", json.dumps(record).encode(), rng.randrange(3))
        pipeline.write("shop", rng.choice([None, b'{"what": "VIEW"}']), rng.randrange(3))
    commits = pipeline.run_roughly(rng, crashes=0.2)
    outputs = pipeline.outputs
    assert outputs["trajectories"], "the watermark must move during the run"
    pipeline.finish(rng.choice(commits))
    assert oracle.comparable(outputs["rewards"], outputs["trajectories"]) == shop.wanted(events)
    totals = pipeline.totals
    assert totals["skipped:untaken"] + totals["skipped:tombstone"] == len(records)
    assert totals["behind"] == 0
    assert {key[:1] for store in pipeline.stores for key in store.rows} <= {META, PLAN_LAYOUT}


def test_an_order_counts_all_its_lines_and_a_sale_its_own_price(make_driver):
    driver = make_driver()
    lines = [{"price": 80}, {"unit_price": 25, "quantity": 2}, {"unit_price": 60}]
    order = [event("purchase", "o", 9, line_id=n, **line) for n, line in enumerate(lines)]
    driver.feed(impression("i", 0, price=80), *order, event("purchase", "s", 9, unit_price=5))
    rewards, (trajectory,) = driver.finish()
    paid = {"purchase:o:0": 80, "purchase:o:1": 50, "purchase:o:2": 60, "purchase:s": 5}
    assert {reward["id"]: reward["revenue"] for reward in rewards} == paid
    assert trajectory["steps"][0]["revenue"] == 195
    assert not [name for name in driver.counts if name.startswith("money:")]


def test_money_that_may_be_wrong_is_counted(make_driver):
    driver = make_driver(**TIMES)
    first = event("purchase", "o", 9, item_id="x", price=80)
    driver.feed(impression("i", 0), first, first, first | {"item_id": "y"})
    driver.feed(event("purchase", "bare", 9), event("purchase", "q", 9, price=5, quantity=3))
    driver.advance(T0 + WINDOW)
    driver.feed(first | {"price": 30})
    counts = driver.counts
    assert (counts["duplicate"], counts[CONFLICT]) == (1, 1)
    assert (counts[PRICE_TAKEN], counts[QUANTITY_UNUSED]) == (1, 1)


def test_a_paid_impression_makes_its_click_free(make_driver):
    driver = make_driver()
    driver.feed(impression("i", 0, impression_cost=0.5, delta=10))
    assert [(r["id"], r["reward"]) for r in driver.read("rewards")] == [("impression:i", -0.6)]
    driver.feed(event("click", "c", 5))
    (click,), (trajectory,) = driver.finish()
    assert (click["cost"], trajectory["steps"][0]["cost"]) == (0, 0.5)


def test_a_refund_needs_its_money_and_is_published_at_once(make_driver):
    driver = make_driver()
    driver.feed(vague("refund", "r", 0, price=7), vague("refund", "s", 0))
    (reward,), (letter,) = driver.read("rewards"), driver.read("dead-letters")
    money = [reward[name] for name in ("refunded", "revenue", "cost", "reward", "category_id")]
    assert money == [7, 0, 0, 0, None]
    assert "price is missing" in letter["detail"]


def test_one_click_id_in_two_categories_has_two_keys(make_driver):
    driver = make_driver()
    driver.feed(event("click", "c", 0, category="a"), event("click", "c", 0, category="b"))
    first, second = driver.finish()[0]
    assert first["id"] == second["id"] == "click:c"
    assert first["key"] != second["key"]


def test_a_click_that_comes_first_moves_the_action_with_its_impression(make_driver):
    driver = make_driver()
    driver.feed(vague("click", "c", 5, impression_id="i"))
    driver.feed(impression("i", 0, user="another"))
    assert driver.read("rewards") == []
    driver.feed(impression("i", 0))
    (reward,) = driver.read("rewards")
    assert (reward["category_id"], reward["step_id"], reward["cost"]) == ("c", "i", 2)


@pytest.mark.parametrize("impression_first", [True, False])
def test_a_repeat_behind_the_watermark_is_not_paid_again(make_driver, impression_first):
    """Its impression has been forgotten by then, or has come only after the first was published."""
    driver = make_driver(**TIMES)
    shown = impression("i", 0 if impression_first else WINDOW)
    click = vague("click", "c", WINDOW, impression_id="i", cost=1)
    driver.feed(*[shown] * impression_first, click)
    driver.advance(T0 + WINDOW + 5 * GRACE)
    driver.feed(*[shown] * (not impression_first), click)
    assert [reward["cost"] for reward in driver.finish()[0]] == [1]


def test_an_impression_of_an_unlisted_item_is_a_dead_letter(shop_driver):
    driver = shop_driver()
    driver.feed(vague("impression", "i", 0, item_id="x"), vague("impression", "j", 0))
    details = sorted(letter["detail"] for letter in driver.read("dead-letters"))
    assert ["does not list item 'x'" in details[0], "or an item_id" in details[1]] == [True, True]


def flat_pipeline(**settings):
    return Pipeline(load(partitions=1, recipe="funnel", **TIMES | settings), [0, 1, 1, 1])


def test_the_sources_topics_are_bound_to_the_state():
    pipeline = flat_pipeline()
    pipeline.produce(impression("i", 0))
    pipeline.tick()
    pipeline.settings = load(partitions=1, source=[{"topic": "shop", "kind": "click"}])
    with pytest.raises(DisaError, match=r"topics of sources.*'shop'"):
        pipeline.restart_beliefs()


def test_forgetting_leaves_no_row_that_names_the_user_and_spares_the_others():
    pipeline, forgotten = flat_pipeline(), Forgotten()
    users = ('gone"', 'gone"2')
    log = [impression(f"{u}{n}", n, user=u, category=f"c{n % 2}") for u in users for n in range(40)]
    log += [vague("click", "w", 50, user=user, impression_id="never") for user in users]
    for each in log:
        pipeline.produce(each)
        pipeline.tick()
    rows = pipeline.stores[0].rows

    def naming():
        return {key[:1] for key, row in rows.items() if b'gone\\""' in key + row}

    assert naming() == {b"k", b"p", b"t", WAITING}
    record = forget_record(user_hash(users[0]), T0 + 100)
    assert b"gone" not in b"".join(record)
    forgotten.take(*record, 0)
    for _ in range(2):  # a restart erases nothing that came after the request
        pipeline.restart_beliefs()
        pipeline.partitions[0].engine.forgotten = forgotten
        pipeline.tick()
        if not pipeline.totals["skipped:forgotten"]:
            assert naming() == set()
            later = impression("later", 101, user=users[0])
            for each in (impression("in flight", 99, user=users[0]), later):
                pipeline.produce(each)
            pipeline.tick()
    assert [json.loads(key)[1] for key in pipeline.outputs["withdrawn"]] == ["c0", "c1"]
    pipeline.finish()
    kept = [each for each in log if each["user_id"] == users[1]] + [later]
    outputs = pipeline.outputs
    assert oracle.comparable(outputs["rewards"], outputs["trajectories"]) == shop.wanted(kept)
    assert (pipeline.totals["keys"], pipeline.totals["skipped:forgotten"]) == (0, 1)
