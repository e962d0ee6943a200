"""Whatever the order, batching, repeats and restarts, the results are the sorted log's."""

import random

import pytest

from streams.core import engine, partition
from streams.core.repartition import router
from streams.core.state import keyed
from streams.core.state.store import META, PLAN_LAYOUT
from streams.settings import load
from tests.support import oracle
from tests.support.logs import T0, impression, tangled_log
from tests.support.pipeline import Pipeline

WINDOW, GRACE, CAP = 20_000, 2_000, 17
TIMES = {"window_s": WINDOW / 1000, "grace_s": GRACE / 1000}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """So that short logs reach the cap, and batches and slices are cut often."""
    monkeypatch.setattr(keyed, "MAX_STEPS", CAP)
    monkeypatch.setattr(engine, "MAX_STEPS", CAP)
    monkeypatch.setattr(engine, "MAX_DUE", 2)
    monkeypatch.setattr(engine, "CHUNK_EVENTS", 20)
    monkeypatch.setattr(keyed, "PAGE_STEPS", 4)
    monkeypatch.setattr(keyed, "_MOST_UNINDEXED", 6)
    monkeypatch.setattr(router, "SLICE_EVENTS", 3)
    monkeypatch.setattr(partition, "SLICE_EVENTS", 3)


def make_log(seed):
    rng, requests = random.Random(seed), seed % 2 == 0
    events = tangled_log(rng, 150, requests=requests, window_ms=WINDOW, grace_ms=GRACE)
    return rng, requests, events, oracle.expected(events, WINDOW, GRACE, requests, CAP)


@pytest.mark.parametrize("seed", range(20))
def test_any_shuffle_with_repeats(seed, make_driver):
    rng, requests, events, wanted = make_log(seed)
    arrivals = events + rng.sample(events, 30)
    rng.shuffle(arrivals)
    driver = make_driver(requests=requests, **TIMES)
    driver.feed(*arrivals)
    assert oracle.comparable(*driver.finish()) == wanted
    assert (driver.counts["accepted"], driver.counts["duplicate"]) == (len(events), 30)


@pytest.mark.parametrize("seed", range(50))
def test_a_watermark_as_far_on_as_it_may_be(seed, make_driver):
    rng, requests, events, wanted = make_log(seed)
    events.sort(key=lambda event: event["ts"] + rng.choice([0, 0, GRACE, 4 * GRACE]))
    driver = make_driver(requests=requests, **TIMES)
    for index, event in enumerate(events):
        driver.advance(min(waiting["ts"] for waiting in events[index:]))
        driver.feed(event)
    assert oracle.comparable(*driver.finish()) == wanted
    assert driver.counts["behind"] == 0


@pytest.mark.parametrize("seed", range(40))
def test_partitions_fetches_and_restarts(seed):
    rng, requests, events, wanted = make_log(seed)
    counts = [2 * requests, 3, 2, 1]
    pipeline = Pipeline(load(requests=requests, partitions=2, idle_s=0, **TIMES), counts)
    arrivals = events + rng.sample(events, 30)
    for event in sorted(arrivals, key=lambda event: event["ts"] + rng.randrange(GRACE)):
        pipeline.produce(event, rng.randrange(counts[oracle.RANK[event["type"]]]))
    commits = pipeline.run_roughly(rng)
    assert pipeline.outputs["trajectories"], "the watermark must move during the run"
    pipeline.finish(rng.choice(commits))
    assert (
        oracle.comparable(pipeline.outputs["rewards"], pipeline.outputs["trajectories"]) == wanted
    )
    totals = pipeline.totals
    assert (totals["in"], totals["duplicate"], totals["behind"]) == (len(arrivals), 30, 0)
    assert {key[:1] for store in pipeline.stores for key in store.rows} <= {META, PLAN_LAYOUT}


def test_the_table_stops_growing_under_steady_traffic():
    pipeline = Pipeline(load(partitions=1, idle_s=1, **TIMES), [0, 1, 1, 1])
    sizes = []
    for second in range(400):
        pipeline.produce(impression(f"a{second}", second * 1000, user=f"visitor{second // 3}"))
        pipeline.produce(impression(f"b{second}", second * 1000, user="never leaves"))
        pipeline.tick(1_000)
        sizes.append(sum(len(key) + len(row) for key, row in pipeline.stores[0].rows.items()))
    assert pipeline.watermark > T0 + 390_000
    assert max(sizes[300:]) <= 1.05 * max(sizes[100:200])
