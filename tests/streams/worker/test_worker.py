"""The faults that need a scene of their own. The random ones are in test_faults.py."""

import json
import shutil
import signal
import time

import pytest

from streams.core.state.store import META, PLAN_LAYOUT, RECEIPT
from streams.core.upgrade import read_checkpoint
from streams.kafka.topics import MAX_RECORD_BYTES
from tests.support import oracle
from tests.support.deployment import Deployment
from tests.support.logs import T0, event, impression

HOUR = 3_600_000


@pytest.fixture
def deploy(broker, tmp_path):
    made = []

    def make(inputs=(1, 1, 1), **settings):
        made.append(Deployment(broker.address, tmp_path, **settings))
        made[-1].create(**dict(zip(("impressions", "clicks", "purchases"), inputs, strict=True)))
        return made[-1]

    yield make
    for deployment in made:
        deployment.__exit__()


def table_rows(deployment):
    rows = {(r.partition(), r.key()): r.value() for r in deployment.records("changelog")}
    return {key: value for key, value in rows.items() if value is not None}


def test_a_restart_with_a_wiped_folder_repeats_nothing_and_seals_everything(deploy):
    site = deploy()
    story = [
        impression("i", 0, "u0"),
        event("click", "k", 1, "u0", impression_id="i"),
        event("purchase", "p", 2, "u0", impression_id="i"),
    ]
    site.send(*story, *[impression("i", 0, f"u{number}") for number in range(1, 100)])
    worker = site.start()
    site.until(lambda: site.totals(worker)["accepted"] == 102)
    worker.kill()
    shutil.rmtree(site.folder / "worker")
    worker = site.start()
    site.send(*story)
    site.until(lambda: site.totals(worker)["duplicate"] == 3)
    assert site.totals(worker)["actions"] == len(site.read("actions"))

    # The purchases topic is fully read and silent from here on.
    site.send(event("click", "much later", 9 * HOUR, "other"))
    trajectories = site.read_at_least("trajectories", 100)
    site.send(impression("i", 0, "u0"), impression("next", 20 * HOUR, "third"))
    assert [letter["reason"] for letter in site.read_at_least("dead-letters", 1)] == ["late"]
    site.until(lambda: site.totals(worker)["keys"] == 1)
    assert worker.stop() == 0

    assert len(site.read("trajectories")) == len({t["id"] for t in trajectories}) == 100
    assert sorted(reward["reward"] for reward in site.read("rewards")) == [-2, 0, 250]
    assert sum(step["reward"] for t in trajectories for step in t["steps"]) == 248
    rows = table_rows(site).items()
    about_users = [key + row for (_, key), row in rows if key[:1] not in (META, PLAN_LAYOUT)]
    receipts = [row for row in about_users if row[:1] == RECEIPT]  # hashes, one for each sum
    assert [len(row) for row in receipts] == [37] * 3
    about_users = [row for row in about_users if row not in receipts]
    assert about_users
    assert all(b'"third"' in row and b'"u' not in row for row in about_users)


def test_silence_closes_the_windows_at_the_wall_clocks_pace(deploy):
    site = deploy(inputs=(3, 1, 1), window_s=2, grace_s=0.5)
    for partition in range(3):
        site.send(impression("i", partition, f"u{partition}"), partition=partition)
    site.start()
    assert sorted(t["user_id"] for t in site.read_at_least("trajectories", 3)) == ["u0", "u1", "u2"]
    site.until(lambda: {key[:1] for _, key in table_rows(site)} == {META, PLAN_LAYOUT})


def test_bad_records_and_bad_models_stop_nothing(deploy, model_file):
    site = deploy()
    good = json.dumps(impression("i", 0))
    tomorrow = impression("t", int(time.time() * 1000) - T0 + 24 * HOUR)
    bad = [good.replace(str(T0), '"abc"'), None, b"\xff\xfe", "[1]", good.replace(str(T0), "1e999")]
    for value in [*bad, json.dumps(tomorrow), "x" * 900_000]:
        site.write("impressions", value)
    site.send(*[impression("i", 0, f"u{number}") for number in range(10)])
    worker = site.start()
    letters = sorted(site.read_at_least("dead-letters", 7), key=lambda x: x["source"]["offset"])
    assert [letter["reason"] for letter in letters] == ["malformed"] * 5 + ["future", "too_large"]
    assert {action["model"] for action in site.read_at_least("actions", 10)} == {None}

    model = model_file(requests=False).read_bytes()
    newer = json.dumps(json.loads(model) | {"v": 99, "version": 9})
    with_nan = json.loads(model) | {"version": 8}
    with_nan["estimator"]["initial"][0] = float("nan")
    for value in (model, model[:-50], json.dumps(with_nan), newer):
        site.write("models", value, key="1")
    site.send()
    site.until(lambda: site.status(worker).get("refused_models") == 3)
    site.send(event("click", "k", 5, "u3"))
    newest = max(site.read_at_least("actions", 11), key=lambda action: action["model"] or 0)
    assert (newest["user_id"], newest["model"], len(newest["belief"])) == ("u3", 1, 3)
    assert worker.output().count("refused the model") == 3


def test_no_oddity_in_an_envelope_stops_a_partition(deploy):
    site, users = deploy(), []
    oddities = [
        {"timestamp": -1},
        {"headers": [(b"\xff\xfe", b"\xff"), ("", None)]},
        {"key": b"\xff", "timestamp": 1},
        {"key": b"", "headers": [("same", b"1")] * 300},
        {},
    ]
    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        producer = site.make_producer(
            **{"compression.type": codec, "transactional.id": site.settings.group_id + codec}
        )
        producer.init_transactions()
        for end in (producer.abort_transaction, producer.commit_transaction):
            producer.begin_transaction()
            for options in oddities:
                users.append(user := f"u{len(users)}")
                value = json.dumps(impression("i", 0, user))
                producer.produce(site.settings.topic("impressions"), value, **options)
            producer.flush()
            end()
    worker = site.start()
    site.until(lambda: site.running(worker))
    for role in ("control", "models", "status"):
        for options in oddities:
            site.write(role, None, **options | {"key": b"\xff"})
    site.send(impression("i", 0, "last"))
    committed = [user for number, user in enumerate(users) if number % 10 >= 5]
    assert {a["user_id"] for a in site.read_at_least("actions", 26)} == {*committed, "last"}
    site.until(lambda: site.totals(worker)["in"] == 26)
    assert site.totals(worker)["accepted"] == 26
    assert site.status(worker)["latency_counts"][-1] == 0
    assert "Healthy." in site.disa("status")


def test_a_flood_of_long_ids_stays_within_the_record_limit(deploy):
    site = deploy()
    flood = [impression(f"{n:\x01>256}", n, scenario="\x02" * 256) for n in range(2_500)]
    site.send(*flood, impression("i", 0, "calm"), impression("end", 9 * HOUR, "last"))
    site.start()
    trajectories = site.read_at_least("trajectories", 5)
    assert sorted(len(t["steps"]) for t in trajectories) == [1, 500, 500, 500, 500]
    assert {letter["reason"] for letter in site.read_at_least("dead-letters", 500)} == {
        "key_overflow"
    }
    assert max(len(r.value()) for r in site.records("trajectories")) < MAX_RECORD_BYTES


def test_clicks_that_pile_up_behind_a_dead_reader_are_not_late(deploy):
    site = deploy(inputs=(2, 2, 2), session_timeout_s=10)
    workers = [site.start("worker", name) for name in "ab"]
    site.until(lambda: site.running(*workers) and all(site.status(w)["inputs"] for w in workers))
    dead, survivor = workers
    site.until(lambda: {source["flow"] for source in site.status(dead)["inputs"]} == {"idle"})
    theirs = site.status(dead)["inputs"][0]["partition"]
    dead.kill()
    events = []
    for hour in range(12):
        shown = [impression(f"i{hour}", hour * HOUR, f"u{number}") for number in range(8)]
        clicks = [event("click", s["id"], s["ts"] - T0 + 5, s["user_id"]) for s in shown]
        site.send(*shown, partition=1 - theirs)
        site.send(*clicks, partition=theirs)
        events += shown + clicks
        time.sleep(0.2)
    site.until(lambda: site.totals(survivor)["in"] == len(events))
    site.send(impression("end", 99 * HOUR, "last"))
    found = site.read_at_least("rewards", 96), site.read_at_least("trajectories", 8)
    assert oracle.comparable(*found) == oracle.expected(events, 3 * HOUR, 30_000, requests=False)
    assert site.totals(survivor)["behind"] == 0


@pytest.mark.parametrize("workers", [1, 2])
def test_a_cold_start_on_days_of_backlog_holds_only_hours_of_it(deploy, workers):
    site, count, step_ms = deploy(inputs=(2, 2, 2)), 24_000, 36_000  # ten days
    shown = [impression("i", number * step_ms, f"u{number}") for number in range(count)]
    bought = [event("purchase", "p", s["ts"] - T0 + 9, s["user_id"]) for s in shown[::8]]
    site.send(*shown, impression("end", 999 * HOUR, "last"), partition=0)
    site.send(*bought, partition=1)
    for name in "ab"[:workers]:
        site.start("worker", name)
    site.read_at_least("trajectories", count)
    assert {reward["attributed"] for reward in site.read_at_least("rewards", len(bought))} == {True}
    assert site.read("dead-letters") == []
    checkpoints = [read_checkpoint(r.value()) for r in site.records("changelog") if r.key() == META]
    peak = 2 * max(checkpoint.totals.get("keys", 0) for checkpoint in checkpoints)
    assert peak < len(bought) / 2, "purchases were let far ahead, or nothing was sealed on the way"


def test_a_setting_that_does_not_fit_the_state_is_refused(deploy):
    site = deploy()
    site.send(impression("i", 0))
    worker = site.start()
    site.read_at_least("actions", 1)
    worker.popen.send_signal(signal.SIGINT)
    assert worker.popen.wait(60) == 0
    for name, value in {"partitions": 3, "requests": True}.items():
        worker = site.start("worker", name, **{name: value})
        assert worker.popen.wait(120) == 1
        assert f"the setting is {value!r}. Set {name} back" in worker.output()


def test_a_changelog_that_would_expire_is_refused(deploy):
    site = deploy()
    site.create(changelog=2)
    worker = site.start()
    assert worker.popen.wait(120) == 1
    assert "set cleanup.policy=compact" in worker.output()


def test_another_deployments_folder_is_rebuilt_not_mixed_in(deploy):
    for user in ("first", "second"):
        site = deploy(partitions=1)
        site.send(impression("i", 0, user))
        worker = site.start()
        site.read_at_least("actions", 1)
        if user == "first":
            assert worker.stop() == 0
    site.send(impression("end", 9 * HOUR, "last"))
    site.until(lambda: site.totals(worker)["trajectories"])
    assert [t["user_id"] for t in site.read_at_least("trajectories", 1)] == ["second"]
    assert "another deployment" in worker.output()
