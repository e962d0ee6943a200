"""What status says of the inputs, and a guard that no few users can blind or trip."""

import pytest

from streams.kafka.backlog import Unread
from streams.messages.outputs import encode
from streams.messages.status import InputStatus
from streams.ops.health.cluster import Cluster
from streams.ops.health.findings import findings
from streams.ops.health.mode import Rollout
from streams.ops.health.report import make_report
from streams.ops.monitor.state import MonitorState
from streams.ops.monitor.view import monitor_samples
from streams.settings import Settings
from streams.treatment import Treatment
from tests.streams.ops.records import NOW, clicks, message, partition, reward, worker


def said(*statuses):
    cluster = Cluster()
    for status in statuses:
        cluster.take(encode(status))
    found = findings(make_report(cluster, Rollout(Settings()), NOW))
    return "\n".join(f"{finding.level}: {finding.text}" for finding in found)


def grown(**totals):
    return worker(NOW - 9_000, partitions=[partition(0, NOW - 9_000)]), worker(
        partitions=[partition(totals=totals)]
    )


def test_a_stalled_topic_is_named_only_while_others_flow():
    stalled = InputStatus("ads.impressions", 0, 0, NOW - 60_000, "idle", 60_000)
    text = said(worker(inputs=[stalled, clicks()]))
    assert "ads.impressions has been silent for 60 s" in text
    assert "exact for 1,200 s" in text
    assert "silent for" not in said(worker(inputs=[stalled, clicks(silent_ms=60_000)]))


def test_a_fast_clock_is_named_and_so_is_what_it_does():
    fast = InputStatus("ads.impressions", 0, 0, NOW + 240_000, "current", 0)
    assert "skew: the events of ads.impressions are dated 240 s ahead" in said(
        worker(inputs=[fast])
    )
    text = said(*grown(**{"in": 9, "accepted": 9, "unattributed_as:before_impression": 4}))
    assert "4 clicks and purchases were unattributed, dated over grace_s before" in text


def test_it_is_a_problem_if_every_record_is_refused():
    assert "problem: All of the last 5 records" in said(*grown(**{"in": 5, "refused:malformed": 5}))
    assert "All of" not in said(*grown(**{"in": 50, "accepted": 1, "refused:malformed": 49}))


def test_findings_become_a_metric_with_what_and_how_much():
    state, fast = (
        MonitorState(Settings(), NOW),
        InputStatus("ads.clicks", 0, 0, NOW + 240_000, "current", 0),
    )
    statuses = (
        worker(inputs=[fast], lost={"ads.clicks[0]": 1_500}),
        worker(name="w2", state="stopped", cause="the disk is full"),
    )
    state.take("status", [message(status) for status in statuses], NOW)
    state.take_backlog(
        [Unread("ads.clicks", 0, True, 90, 70), Unread("ads.impressions", 0, True, 5, None)]
    )
    view = state.view(NOW)
    assert {
        labels: value for name, labels, value in monitor_samples(view) if name == "disa_finding"
    } == {
        ("lost", "ads.clicks[0]"): 1_500,
        ("near_retention", "ads.clicks"): 70,
        ("retention_unwatched", ""): 1,
        ("skew", "ads.clicks"): 240,
        ("gave_up", ""): 1,
    }
    assert "Worker w2 could not go on: the disk is full" in [each.text for each in view.findings]


@pytest.mark.parametrize("bots_in", ["treatment", "holdout"])
@pytest.mark.parametrize(("ratio", "trips"), [(4, True), (1, False)])
def test_no_few_users_blind_the_guard_or_trip_it(bots_in, ratio, trips):
    settings = Settings(spend_ceiling_ratio=2)
    arms, state, users = (
        Treatment.of(settings, offline=True).arms,
        MonitorState(settings, NOW),
        [f"u{n}" for n in range(3_000)],
    )
    paid = [reward(settings, user, ratio if arms.of(user) == "treatment" else 1) for user in users]
    bots = [user for user in users if arms.of(user) == bots_in][:3]
    state.take("rewards", paid + [reward(settings, bot, 1) for bot in bots] * 1_500, NOW)
    assert state.view(NOW).spend.over_ceiling == trips


def test_a_topic_that_stalled_before_a_rebalance_is_named_and_an_empty_one_is_not():
    for offset in (0, 900):
        silent = InputStatus("ads.impressions", 0, 0, None, "idle", 60_000, offset=offset)
        assert ("silent for" in said(worker(inputs=[silent, clicks()]))) == bool(offset)
