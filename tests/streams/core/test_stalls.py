"""One topic's producer stalls, under the default settings, while the others flow."""

import pytest

from streams.settings import load
from tests.support import oracle
from tests.support.logs import T0, event, impression
from tests.support.pipeline import WALL_MS, Pipeline

STEP_MS, START = 5_000, WALL_MS - T0


def traffic(step):
    ts, user = START + step * STEP_MS, f"u{step}"
    named = {"impression_id": "i"} if step % 2 else {}
    return [
        impression("i", ts, user),
        event("click", "c", ts + 1, user, **named),
        event("purchase", "p", ts + 2, user),
    ]


@pytest.mark.parametrize("kind", ["impression", "click", "purchase"])
@pytest.mark.parametrize("minutes", [2, 19])
def test_the_results_are_those_of_the_sorted_log(kind, minutes):
    pipeline, events, held = Pipeline(load(partitions=1), [0, 3, 2, 1]), [], []
    stall = range(10, 10 + minutes * 60_000 // STEP_MS)
    for step in range(stall.stop + 30):
        events += traffic(step)
        held += traffic(step)
        for one in [one for one in held if one["type"] != kind or step not in stall]:
            pipeline.produce(one, step % 2 if one["type"] != "purchase" else 0)
            held.remove(one)
        pipeline.tick(STEP_MS)
    pipeline.finish()
    found = oracle.comparable(pipeline.outputs["rewards"], pipeline.outputs["trajectories"])
    assert found == oracle.expected(events, 10_800_000, 30_000, requests=False)
    assert pipeline.totals["behind"] == 0


def test_a_quiet_topic_delays_no_named_reward_and_the_rest_only_so_long():
    pipeline = Pipeline(load(partitions=1), [0, 1, 1, 1])
    pipeline.produce(traffic(0)[2])
    for step in range(1, 300):
        for one in traffic(step)[:2]:
            pipeline.produce(one)
        pipeline.tick(STEP_MS)
        assert f"u{step}" in {r["user_id"] for r in pipeline.outputs["rewards"]} or step % 2 == 0
    assert pipeline.watermark == pytest.approx(pipeline.now_ms - 1_230_000, abs=2 * STEP_MS)


def test_unattributed_and_behind_events_are_counted_by_cause(make_driver):
    driver = make_driver()
    driver.feed(impression("i", 240_000), event("click", "early", 0, impression_id="i"))
    driver.feed(event("click", "lost", 0, impression_id="other"), event("click", "alone", 0, "v"))
    driver.advance(T0 + 300_000)
    driver.feed(impression("j", 250_000))
    causes = {name: count for name, count in driver.counts.items() if "_as:" in name}
    assert causes == {
        "unattributed_as:before_impression": 1,
        "unattributed_as:unknown_impression": 1,
        "unattributed_as:no_impression": 1,
        "behind_as:impression": 1,
    }
