import pytest

from streams.core.repartition.inputs import source_id
from streams.core.repartition.queues import EndOffsets
from streams.core.repartition.watermark import NO_WATERMARK
from streams.errors import DisaError
from streams.settings import load
from tests.support.logs import T0, event, impression
from tests.support.pipeline import WALL_MS, Pipeline

GRACE, HOUR = 30_000, 3_600_000
IMPRESSIONS, CLICKS, PURCHASES = (
    source_id(f"ads.{n}") for n in ("impressions", "clicks", "purchases")
)


def make(**settings):
    return Pipeline(load(partitions=1, **settings), [0, 1, 1, 1])


def show(pipeline, ts, after_ms=1_000):
    pipeline.produce(impression(str(ts), ts))
    pipeline.tick(after_ms)


def test_it_is_the_least_progress_less_the_grace_and_never_goes_back():
    pipeline = make()
    show(pipeline, 9_000)
    pipeline.produce(event("click", "k", 5_000))
    pipeline.tick()
    assert pipeline.watermark == NO_WATERMARK
    pipeline.produce(event("purchase", "p", 7_000))
    pipeline.tick()
    assert pipeline.watermark == T0 + 5_000 - GRACE
    pipeline.produce(event("click", "j", -HOUR))
    pipeline.tick()
    pipeline.restart_beliefs()
    assert pipeline.watermark == T0 + 5_000 - GRACE


@pytest.mark.parametrize(("idle_s", "watermark"), [(10, T0 + 11 * HOUR - GRACE), (0, NO_WATERMARK)])
def test_a_silent_partition_stops_holding_it_after_idle_s(idle_s, watermark):
    pipeline = make(idle_s=idle_s)
    for second in range(12):
        assert (pipeline.watermark == NO_WATERMARK) == (second < 10 or not idle_s)
        show(pipeline, second * HOUR)
    assert pipeline.watermark == watermark


def test_with_all_idle_it_moves_at_the_wall_clocks_pace():
    pipeline = make(max_stall_s=0)
    show(pipeline, 0)
    pipeline.tick(10_000)
    assert pipeline.watermark == T0 - GRACE
    pipeline.tick(4 * HOUR)
    assert pipeline.watermark == T0 + 4 * HOUR - GRACE
    assert len(pipeline.outputs["trajectories"]) == 1


def test_an_empty_deployment_has_no_watermark_however_long_it_idles():
    pipeline = make()
    pipeline.tick(20_000)
    pipeline.tick(HOUR)
    assert pipeline.watermark == NO_WATERMARK


def test_it_never_passes_the_wall_clock_and_the_future_does_not_move_it():
    pipeline = make()
    pipeline.tick(20_000)
    show(pipeline, WALL_MS - T0 + 24 * HOUR)
    assert pipeline.watermark == NO_WATERMARK
    assert [letter["reason"] for letter in pipeline.outputs["dead-letters"]] == ["future"]
    show(pipeline, WALL_MS - T0 + 200_000)
    assert pipeline.watermark == pipeline.now_ms - GRACE


def test_the_idleness_of_a_reader_that_died_does_not_outlive_it():
    pipeline = make()
    pipeline.tick(20_000)
    show(pipeline, 0)
    del pipeline.router.queues[CLICKS], pipeline.positions[CLICKS]
    pipeline.produce(event("click", "k", 1_000))
    show(pipeline, 10 * HOUR)
    pipeline.tick(HOUR)
    assert pipeline.watermark == T0 - GRACE
    pipeline.finish()
    assert [reward["step_id"] for reward in pipeline.outputs["rewards"]] == ["0"]


@pytest.mark.parametrize(
    "end_offsets",
    [
        lambda now: EndOffsets(1, 1, now),
        lambda now: EndOffsets(0, 1, now),
        lambda now: EndOffsets(0, 0, now - 9_000),
    ],
    ids=["unread records", "an open transaction", "a stale look"],
)
def test_idle_needs_a_fresh_look_that_shows_nothing_unread(end_offsets):
    pipeline = make()
    pipeline.tick(20_000)
    pipeline.router.queues[CLICKS].end_offsets = end_offsets(pipeline.now_ms)
    flows = {marker.source: marker.flow.name for marker in pipeline.router.markers(pipeline.now_ms)}
    assert flows[PURCHASES] == "IDLE"
    assert flows[CLICKS] != "IDLE"


def test_a_sparse_topic_is_not_let_far_ahead_of_a_backlog():
    pipeline = make()
    for hour in range(72):
        pipeline.produce(event("purchase", str(hour), hour * HOUR, user=str(hour)))
        for minute in range(60):
            pipeline.produce(impression("i", hour * HOUR + minute * 60_000, f"{hour}:{minute}"))
    for source, limit in ((PURCHASES, 100), (CLICKS, 100), (IMPRESSIONS, 120)):
        pipeline.fetch(source, limit)
    assert pipeline.route() == {IMPRESSIONS: 120, CLICKS: 0, PURCHASES: 3}


def test_a_slice_fills_its_allowance_although_some_topics_are_sparse():
    pipeline = make()
    for kind in ("click", "purchase"):
        pipeline.produce(event(kind, "k", 0))
    for number in range(3_000):
        pipeline.produce(impression(str(number), number))
    for source in pipeline.inputs:
        pipeline.fetch(source)
    pipeline.see_ends()
    (entries,) = pipeline.router.next_slice(2**62, pipeline.now_ms, most=1_000).values()
    assert len(entries) == pytest.approx(1_000, abs=3)


def test_a_backlog_waits_for_an_empty_partition_to_become_idle():
    pipeline = make()
    for minute in range(2_000):
        pipeline.produce(impression("i", minute * 60_000, str(minute)))
    pipeline.tick()
    assert pipeline.totals["accepted"] == 181
    pipeline.tick(10_000)
    assert (pipeline.totals["accepted"], pipeline.totals["keys"]) == (2_000, 182)


def test_a_busy_key_does_not_overflow_on_a_backlog():
    pipeline = make()
    for number in range(6_000):
        pipeline.produce(impression(str(number), number * 15_000))
    pipeline.finish()
    assert pipeline.outputs["dead-letters"] == []
    assert [len(t["steps"]) for t in pipeline.outputs["trajectories"]] == [500] * 12


@pytest.mark.parametrize("back_after_ms", range(3 * HOUR + 4 * GRACE, 6 * HOUR, HOUR // 2))
def test_steps_that_would_be_sealed_by_now_count_for_nothing_on_a_backlog(back_after_ms):
    """The key is nearly full, and comes back with the same ids."""
    pipeline = make()
    edge = -T0 % (3 * HOUR)
    own = [impression(str(n), edge - 950 + n) for n in range(1_900)]
    own += [impression(str(n), edge + back_after_ms + n) for n in range(150)]
    others = [impression("i", edge + n * 15_000, str(n)) for n in range(2_000)]
    for shown in sorted(own + others, key=lambda e: e["ts"]):
        pipeline.produce(shown)
    pipeline.finish()
    assert pipeline.totals["accepted"] == len(own + others)


@pytest.mark.parametrize("place", [600, 699])
def test_a_misdated_record_in_a_backlog_makes_no_other_late(place):
    pipeline = make()
    for minute in range(2_880):
        pipeline.produce(impression("i", minute * 60_000, str(minute)))
        ahead = 24 * HOUR * (minute == place)
        pipeline.produce(event("click", "k", minute * 60_000 + ahead, str(minute)))
    for _ in range(200):
        for source in pipeline.inputs:
            pipeline.fetch(source, 100 if source == IMPRESSIONS else 20)
        pipeline.route()
        pipeline.believe()
        pipeline.now_ms += 1_000
    pipeline.finish(pipeline.positions)
    assert (pipeline.totals["accepted"], pipeline.totals["behind"]) == (5_760, 0)
    assert pipeline.totals["attributed:click"] == 2_879


def test_a_clock_that_was_ahead_for_a_moment_does_no_lasting_harm():
    pipeline = make()
    show(pipeline, 0)
    pipeline.now_ms += 24 * HOUR
    pipeline.produce(impression("busy", 1))
    pipeline.tick()
    pipeline.now_ms -= 24 * HOUR
    for hour in range(1, 20):
        show(pipeline, hour * HOUR)
    assert pipeline.watermark == T0 + 19 * HOUR - GRACE


@pytest.mark.parametrize("wrong", [{"requests": True}, {"topic_clicks": "a.typo"}])
def test_a_worker_started_with_other_inputs_neither_sticks_it_nor_loses_events(wrong):
    pipeline = make()
    show(pipeline, 0)
    right = pipeline.settings, pipeline.topics
    pipeline.settings = load(partitions=1, **wrong)
    counts = [8, 1, 1, 1] if "requests" in wrong else [0, 1, 8, 1]
    pipeline.topics, before = Pipeline(pipeline.settings, counts).topics, pipeline.positions
    read = {source for topic in pipeline.topics for source in topic.sources}
    pipeline.restart_ingest({source: at for source, at in before.items() if source in read})
    show(pipeline, 1)
    with pytest.raises(DisaError, match=f"Set {next(iter(wrong))} back"):
        pipeline.restart_beliefs()
    pipeline.settings, pipeline.topics = right
    pipeline.restart_ingest(before | pipeline.positions)
    pipeline.tick(20_000)
    pipeline.tick(4 * HOUR)
    assert [len(t["steps"]) for t in pipeline.outputs["trajectories"]] == [2]
