"""The world around the workers fails: it is right, or it is said, or δ is 1."""

import asyncio
import json
import os
import re
import signal
import time

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from disa_client.liveness import Liveness
from disa_client.wall_clock import now_ms
from streams.client import Client
from streams.core.state.store import META
from streams.errors import DisaError
from streams.ops.health.findings import findings
from streams.ops.health.status import read_report
from streams.worker.faust_bridge.assignor import even_out
from tests.support.deployment import FORKED, Deployment
from tests.support.logs import T0, event, impression
from tests.support.plans import MODEL

HOUR = 3_600_000


@pytest.fixture
def deploy(broker, tmp_path):
    made = []

    def make(**settings):
        made.append(Deployment(broker.address, tmp_path, FORKED, **settings))
        made[-1].create(impressions=1, clicks=1, purchases=1)
        return made[-1]

    yield make
    for deployment in made:
        deployment.__exit__()


def crowd(first, last, ts=0, **fields):
    return [impression("i", ts, f"u{number}", **fields) for number in range(first, last)]


def nearing_retention(site):
    """The lag, and what status warns of."""
    report = asyncio.run(read_report(site.settings))
    return report.lag, {f.subject: f.amount for f in findings(report) if f.kind == "near_retention"}


def test_records_deleted_unread_are_foreseen_and_a_problem_until_acknowledged(deploy):
    site = deploy()
    site.send(*crowd(0, 100))
    worker = site.start()
    site.until(lambda: site.totals(worker)["accepted"] == 100)
    assert worker.stop() == 0
    site.send(*crowd(100, 2_200))
    topic = site.settings.topic("impressions")
    assert nearing_retention(site) == (2_100, {})
    site.configure("impressions", "retention.ms", 100 * HOUR)
    for _ in range(50):
        site.write("clicks", "{}", timestamp=int(time.time() * 1000) - 60 * HOUR)
    site.send()
    assert nearing_retention(site) == (2_150, {})
    site.configure("clicks", "retention.ms", 100 * HOUR)
    site.until(lambda: nearing_retention(site) == (2_150, {site.settings.topic("clicks"): 50}))
    for deleted in site.admin.delete_records([TopicPartition(topic, 0, 1_600)]).values():
        deleted.result()
    for _ in range(2):  # also after a restart
        worker = site.start()
        site.until(lambda: site.totals(site.processes[-1])["accepted"] == 700)
        site.until(lambda: site.status(site.processes[-1])["lost"] == {f"{topic}[0]": 1_500})
        assert f"deleted 1,500 offsets of {topic}[0]" in site.disa("status", status=1)
        assert worker.stop() == 0
    worker = site.start()
    site.until(lambda: site.status(worker).get("lost"))
    assert "loss of 1,500 offsets" in site.disa("acknowledge")
    assert "deleted" not in site.disa("status")


@pytest.mark.parametrize("running", [True, False])
def test_an_input_topic_that_is_made_again_is_read_from_its_start(deploy, running):
    site = deploy()
    site.send(*crowd(0, 300))
    worker = site.start()
    site.until(lambda: site.totals(worker)["accepted"] == 300)
    worker.popen.send_signal(signal.SIGSTOP if running else signal.SIGTERM)
    running or worker.popen.wait(30)
    for deleted in site.admin.delete_topics([site.settings.topic("impressions")]).values():
        deleted.result()
    site.create(impressions=1)
    site.producer = site.make_producer()
    site.send(*crowd(300, 900))
    if running:
        worker.popen.send_signal(signal.SIGCONT)
    else:
        worker = site.start()
    site.until(lambda: site.totals(worker)["accepted"] == 900)


def test_a_partition_that_is_added_holds_the_watermark_until_it_is_read(deploy):
    site = deploy(idle_s=0)
    worker = site.start()
    site.until(lambda: site.running(worker))
    topic = site.settings.topic("impressions")
    for added in site.admin.create_partitions([NewPartitions(topic, 2)]).values():
        added.result()
    site.producer = site.make_producer()
    site.send(*crowd(0, 50), partition=1)
    site.send(*[event("click", "c", 1, f"u{number}") for number in range(50)])
    later = [event(kind, "later", HOUR, "other") for kind in ("impression", "click", "purchase")]
    site.send(*later)
    site.until(lambda: site.totals(worker)["accepted"] == 103)
    site.send(later[0] | {"id": "too"}, partition=1)
    assert [reward["attributed"] for reward in site.read_at_least("rewards", 50)] == [True] * 50


def test_a_flipped_byte_is_noticed_and_a_long_rebuild_outlasts_a_rebalance(deploy):
    """Set REBUILD_HOLD_S to make the rebuild last longer."""

    def members():
        (group,) = site.admin.describe_consumer_groups([site.settings.group_id]).values()
        return [member.member_id for member in group.result().members]

    def holds():
        return [
            tuple(map(int, each)) for each in re.findall(r"held at (\d+) to (\d+)", worker.output())
        ]

    site = deploy(partitions=1)
    site.send(*crowd(0, 2_000))
    worker = site.start()
    site.until(lambda: site.totals(worker)["accepted"] == 2_000)
    assert worker.stop() == 0
    table = max((site.folder / "worker").rglob("*.sst"), key=lambda path: path.stat().st_size)
    content = bytearray(table.read_bytes())
    content[len(content) * 9 // 10] ^= 1
    table.write_bytes(content)
    (site.folder / "hold").touch()
    worker = site.start(module="tests.streams.worker.slow_rebuild")
    site.send(event("click", "later", 9 * HOUR, "other"))
    site.until(holds)
    member, held_ms = members(), time.time() * 1000
    time.sleep(float(os.environ.get("REBUILD_HOLD_S", "0")))
    for added in site.admin.create_partitions(
        [NewPartitions(site.settings.topic("clicks"), 2)]
    ).values():
        added.result()
    site.until(lambda: len(holds()) == 2, "for a rebalance")
    assert holds()[1][0] == holds()[0][1]
    site.until(
        lambda: site.status(worker)["ts"] > held_ms + 1_000 * site.settings.session_timeout_s
    )
    assert (site.status(worker)["state"], members()) == ("recovering", member)
    (site.folder / "hold").unlink()
    assert len(site.read_at_least("trajectories", 2_000)) == 2_000
    assert "is damaged: Corruption" in worker.output()
    assert worker.stop() == 0


def test_a_rollback_replaces_cached_actions_and_a_client_stops_with_the_workers(
    deploy, tmp_path, monkeypatch
):
    def boosted():
        newest = {action["user_id"]: action for action in site.read("actions")}
        return sum(
            10 in action["plan"]["home"]
            for action in newest.values()
            if action["belief"] and "home" in action["plan"]
        )

    site, now = deploy(holdout=0, exploration=0), int(time.time() * 1000) - T0
    idle = tmp_path / "idle.json"
    idle.write_text(json.dumps(json.loads(MODEL.read_bytes()) | {"plan_set": None}))
    worker = site.start()
    site.until(lambda: site.running(worker))
    site.disa("models", "publish", idle)
    site.disa("models", "publish", MODEL)
    site.send(*crowd(0, 200, now, scenario="home", bid=0.5))
    site.until(lambda: boosted() == 200)
    site.disa("models", "rollback")
    site.until(lambda: boosted() == 0)
    site.disa("models", "publish", MODEL)
    site.until(lambda: boosted() == 200)
    site.disa("mode", "shadow")
    site.until(lambda: boosted() == 0)
    site.disa("mode", "live")
    site.until(lambda: boosted() == 200)

    monkeypatch.setenv("DISA_TOPIC_PREFIX", site.settings.topic_prefix)
    with Client(broker=site.settings.broker, max_silence_s=6) as client:
        site.until(lambda: client.lookup("u0", "c", "home", T0 + now).delta == 10)
        worker.kill()
        site.until(lambda: client.lookup("u0", "c", "home", T0 + now).delta == 1)


def test_a_session_timeout_that_the_broker_refuses_is_named(deploy):
    worker = deploy().start(session_timeout_s=300)
    assert worker.popen.wait(30) == 1
    assert "session_timeout_s is outside" in worker.output()


def test_a_mistyped_prefix_is_an_error_and_creates_nothing(broker, tmp_path, monkeypatch):
    with Deployment(broker.address, tmp_path) as site:
        for command in (["mode", "off"], ["models", "list"], ["monitor", "--http-port", 0]):
            assert "no deployment is there" in site.disa(*command, status=1)
        monkeypatch.setenv("DISA_TOPIC_PREFIX", site.settings.topic_prefix)
        with pytest.raises(DisaError, match="no deployment is there"):
            Client(broker=broker.address).start()
        topics = site.admin.list_topics(timeout=10).topics
        assert not [name for name in topics if name.startswith(site.settings.topic_prefix)]


@pytest.mark.parametrize("workers", range(4, 10))
def test_partitions_are_spread_evenly_and_move_little(workers):
    members = {f"w{n}": {"events": list(range(8))[2 * n : 2 * n + 2]} for n in range(workers)}
    before = {name: set(assigned["events"]) for name, assigned in members.items()}
    even_out(members)
    shares = {name: assigned["events"] for name, assigned in members.items()}
    assert sorted(sum(shares.values(), start=[])) == list(range(8))  # noqa: RUF017
    assert max(map(len, shares.values())) - min(map(len, shares.values())) <= 1
    assert sum(len(set(shares[name]) - before[name]) for name in shares) == min(
        max(workers - 4, 0), 4
    )


@pytest.mark.parametrize("rejecting", ["changelog", "events"])
def test_a_worker_in_a_loop_of_crashes_never_vouches_for_its_actions(deploy, rejecting):
    site = deploy()
    site.send(*crowd(0, 100))
    worker = site.start()
    site.until(lambda: site.totals(worker)["accepted"] == 100 and vouched_ms(site))
    site.configure(rejecting, "max.message.bytes", 100)
    site.send(*crowd(100, 200))
    assert worker.popen.wait(60) == 1
    crashed_ms = now_ms()
    assert site.start(module="tests.streams.worker.slow_crash").popen.wait(60) == 1
    reports = [status for status in site.read("status") if status["ts"] > crashed_ms]
    assert any(p["recovered"] for status in reports for p in status["partitions"])
    assert vouched_ms(site) <= crashed_ms


def vouched_ms(site):
    workers = Liveness()
    for record in site.records("status"):
        workers.take(record.value(), now_ms())
    return workers.sound_ms


def test_a_table_that_is_behind_the_groups_offsets_is_a_problem(deploy):
    site = deploy(partitions=1)
    site.send(*crowd(0, 10))
    worker = site.start()
    site.until(lambda: site.totals(worker)["accepted"] == 10)
    older = next(r.value() for r in reversed(site.records("changelog")) if r.key() == META)
    site.send(*crowd(10, 20))
    site.until(lambda: site.totals(worker)["accepted"] == 20)
    assert worker.stop() == 0
    site.write("changelog", older, key=META)  # as if Kafka had lost what came after it
    site.send(*crowd(20, 30))
    worker = site.start()
    missed = site.until(lambda: site.totals(worker)["missed_bundles"])
    events = f"{site.settings.topic('events')}[0]"
    assert site.status(worker)["lost"] == {events: missed}
    assert f"{missed} offsets of {events}" in site.disa("status", status=1)
