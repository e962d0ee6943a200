from dataclasses import dataclass

import pytest

from streams.messages.outputs import encode
from streams.messages.status import MonitorStatus, Spend
from streams.ops.health.cluster import Cluster
from streams.ops.health.findings import findings
from streams.ops.health.mode import Rollout
from streams.ops.health.report import Report, make_report
from streams.ops.health.status import is_healthy, report_lines
from streams.settings import Settings
from tests.streams.ops.records import HOSTILE, NOW, clicks, control, learner, partition, worker

MINUTE = range(NOW - 60_000, NOW + 1, 2_000)


@dataclass
class Outcome:
    cluster: Cluster
    report: Report
    healthy: bool
    text: str


def status_of(statuses, orders=()):
    cluster, rollout = Cluster(), Rollout(Settings())
    for status in [learner(), MonitorStatus(1, "m1", NOW, "running", Spend(1.5, None)), *statuses]:
        cluster.take(encode(status))
    for order in orders:
        rollout.take(order, NOW)
    report = make_report(cluster, rollout, NOW)
    found = findings(report)
    return Outcome(cluster, report, is_healthy(found), "\n".join(report_lines(report, found)))


def busy(ts):
    return {"in": (ts - MINUTE[0]) // 10}


@pytest.mark.parametrize(
    ("totals", "source", "changes", "state", "healthy", "words"),
    [
        (busy, clicks(), {}, "flowing", True, "ads.clicks[0]"),
        (None, clicks(0, "idle", 90_000), {}, "quiet", True, "quiet"),
        (None, clicks(0, "current", 90_000), {"watermark": 5}, "quiet", True, "quiet"),
        (busy, clicks(0, "current", 90_000), {"watermark": 5}, "held", True, "stands still"),
        (None, clicks(7, "current", 90_000), {"watermark": 5}, "stuck", False, "transaction"),
        (
            busy,
            clicks(),
            {"watermark": 5, "held_by_heard_ms": 1},
            "stuck",
            False,
            "no worker reads",
        ),
        (None, clicks(), {"recovered": False}, "recovering", False, "still recovering"),
    ],
)
def test_quiet_is_told_from_stuck(totals, source, changes, state, healthy, words):
    outcome = status_of(
        worker(ts, inputs=[source], partitions=[partition(0, ts, totals and totals(ts), **changes)])
        for ts in MINUTE
    )
    assert (outcome.report.partitions[0].state, outcome.healthy) == (state, healthy)
    assert words in outcome.text
    assert (outcome.report.inputs[0].state == "blocked") == bool(source.lag)
    assert ("warning" in outcome.text) == (state == "held")


def test_a_dead_worker_is_a_problem_until_its_partition_is_taken_over():
    dead = worker(NOW - 20_000, "w2", partitions=[partition(1)])
    alone = status_of([dead, worker()])
    assert not alone.healthy
    assert "Partition 1: no worker has taken over" in alone.text
    taken = status_of([dead, worker(partitions=[partition(0), partition(1)])])
    assert taken.healthy
    assert "The worker w2 last reported 20 s ago" in taken.text


@pytest.mark.parametrize(
    ("statuses", "words"),
    [
        ([], "No worker reports"),
        ([worker(state="stopped", partitions=[])], "No worker reports"),
        ([worker(state="joining", partitions=[])], "No worker has been given a partition"),
        ([worker(progress_ms=NOW - 50_000)], "w1 has stopped making progress"),
        (
            [worker(), MonitorStatus(1, "m2", NOW, "running", Spend(1.5, None, 2, 1.8))],
            "Spend alert",
        ),
    ],
)
def test_problems(statuses, words):
    outcome = status_of(statuses)
    assert not outcome.healthy
    assert words in outcome.text


def test_a_trip_stays_a_problem_until_the_mode_is_set_again():
    trip = control("mode", "shadow", reason="spend guard: too dear")
    assert "spend guard: too dear" in status_of([worker()], [trip]).text
    assert not status_of([worker()], [trip, control("ramp", 5)]).healthy
    assert status_of([worker()], [trip, control("mode", "shadow")]).healthy


def test_totals_and_rates_survive_a_move_to_another_worker():
    outcome = status_of(
        worker(ts, "w1" if ts < NOW - 4_000 else "w2", partitions=[partition(0, ts, busy(ts))])
        for ts in MINUTE
    )
    assert outcome.report.totals["in"] == outcome.report.last_minute["in"] == 6_000
    assert {point.events for point in list(outcome.cluster.timeline)[1:]} == {100}
    assert outcome.report.partitions[0].worker == "w2"


@pytest.mark.parametrize(("fresh", "warned"), [(0, True), (1, False)])
def test_it_warns_when_the_ad_system_stops_reporting_applied_actions(fresh, warned):
    before = {"served:fresh": 500}
    after = {"served:fresh": 500 + fresh, "served:unreported": 90, "refused:late": 2}
    outcome = status_of(
        worker(ts, partitions=[partition(0, ts, totals)])
        for ts, totals in ((NOW - 9_000, before), (NOW, after))
    )
    assert ("reports no applied actions" in outcome.text) == warned
    assert outcome.report.dead_letters == {"late": 2}
    assert outcome.healthy


def test_latency_is_that_of_the_last_minute():
    slow, since = [0] * 13 + [1_000], [0, 0, 0, 99, 1] + [0] * 8 + [1_000]
    outcome = status_of([worker(NOW - 5_000, latency_counts=slow), worker(latency_counts=since)])
    assert outcome.report.latency_p99_s == 0.1


def test_text_from_topics_cannot_steer_the_terminal():
    trip = control("mode", "shadow", reason="spend guard: " + "".join(HOSTILE))
    text = status_of([worker(name=name) for name in HOSTILE], [trip]).text
    assert text.replace("\n", "").isprintable()
    assert r"\x1b[2J[bold]\u202e" in text
