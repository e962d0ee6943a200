"""`disa export kafka`, on the real broker."""

import asyncio
import time
import uuid
from contextlib import suppress
from dataclasses import replace

import numpy as np
import orjson
import pyarrow.parquet as pq
import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient
from typer.testing import CliRunner

from streams.cli.main import app
from streams.errors import DisaError
from streams.export.job import Job, run
from streams.export.topic import newest_model
from streams.export.weights import write_q_network_model
from streams.kafka.topics import ensure_topics
from streams.kafka.writer import Writer
from streams.models.files import read_model
from streams.process.children import Child, environment
from streams.settings import Settings
from streams.trajectories.manifest import Filters, is_export, read_manifest
from streams.trajectories.sources import read_trajectories, trajectory_records
from tests.support.paths import FIXTURES

MODEL = read_model(FIXTURES / "model-v1.json")


@pytest.fixture
def settings(broker):
    prefix = f"export-{uuid.uuid4().hex[:8]}."
    settings = Settings(broker=broker.address, topic_prefix=prefix, partitions=2, requests=True)
    asyncio.run(ensure_topics(settings, ["trajectories", "models", "control", "status"]))
    return settings


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def trajectories(numbers):
    def record(number):
        start_ms = 1_700_000_000_000 + number % 3 * 86_400_000
        steps = [{"ts": start_ms + at, "scenario": "home"} for at in range(2)]
        return orjson.dumps({"v": 1, "id": number, "end": "window", "steps": steps})

    return [record(number) for number in numbers]


def publish(settings, values, role="trajectories", *, transaction=None):
    """`transaction` is None, "commit" or "abort"."""
    count = 2 if role == "trajectories" else 1
    parcels = [
        (settings.topic(role), p, [(b"k", v) for v in values[p::count]]) for p in range(count)
    ]

    async def write():
        async with Writer(settings, transaction and settings.group_id) as writer:
            if transaction is None:
                await writer.write(parcels)
                return
            with suppress(InterruptedError):
                async with writer.transaction():
                    await writer.write(parcels)
                    if transaction == "abort":
                        await writer.abort()
                        raise InterruptedError

    asyncio.run(write())


def export(settings, out, **changes):
    return run(replace(Job("kafka", out, "parquet", Filters()), **changes), settings, print)


def follower(settings, out):
    arguments = ["export", "kafka", "--out", out, "--follow", "--every", "0.05"]
    return Child(arguments, settings, out.with_suffix(".log"))


def wait_for(condition, child=None):
    deadline_s = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline_s, "timed out"
        if child:
            child.check()
        time.sleep(0.001)


def ids(source, settings):
    return sorted(int(record["id"]) for record in trajectory_records(str(source), settings))


def exported(out):
    return read_manifest(out).counts.trajectories if is_export(out) else -1


def test_only_committed_trajectories_are_read_and_a_bad_record_blocks_nothing(
    settings, out, caplog
):
    publish(settings, trajectories(range(100, 110)), transaction="abort")
    publish(settings, [None, b"\xff", b"[]", b'{"id": 1, "steps": [{"ts": "noon"}]}'])
    publish(settings, trajectories(range(10)), transaction="commit")
    wait_for(lambda: len(ids("kafka", settings)) >= 10)  # markers follow the commit's answer
    assert len(read_trajectories(settings.topic("trajectories"), settings)) == 10
    assert "partition 1 offset" in caplog.text
    assert export(settings, out).counts.unreadable == 4
    assert ids(out, settings) == ids("kafka", settings) == list(range(10))


def test_a_second_run_adds_what_is_new_under_the_same_model(settings, out):
    publish(settings, [replace(MODEL, version=4).dumps(), *[b"{cut"] * 9], "models")
    publish(settings, trajectories(range(6)))
    assert export(settings, out).offsets == {0: 3, 1: 3}
    publish(settings, [replace(MODEL, version=5).dumps()], "models")
    publish(settings, trajectories(range(6, 10)))
    for _ in range(2):
        assert export(settings, out).offsets == {0: 5, 1: 5}
    assert ids(out, settings) == list(range(10))
    assert set(pq.read_table(out)["belief_model"].to_pylist()) == {4}
    for changes, cause in [
        ({"format": "jsonl"}, "--format"),
        ({"filters": Filters(arms=("holdout",))}, "filters"),
        ({"model": MODEL}, "--model"),
    ]:
        with pytest.raises(DisaError, match=f"begun with .*{cause}"):
            export(settings, out, **changes)
    export(settings.model_copy(update={"requests": False}), out)  # the model says what a step is
    assert read_manifest(out).settings.requests
    counts = export(settings, out.with_name("h5"), format="d3rlpy").counts
    assert (counts.episodes, counts.transitions) == (10, 20)
    with pytest.raises(DisaError, match="already holds an export"):
        export(settings, out.with_name("h5"), format="d3rlpy")


def test_outside_weights_are_published(settings, out, tmp_path):
    publish(settings, [MODEL.dumps()], "models")
    publish(settings, trajectories(range(50)))
    width = len(export(settings, out).observation)
    write_q_network_model(out, [(np.zeros((3, width)), [1, 2, 3])], tmp_path / "mine.json")
    arguments = ["models", "publish", str(tmp_path / "mine.json")]
    assert "is live" in CliRunner().invoke(app, arguments, env=environment(settings)).output
    policy = asyncio.run(newest_model(settings)).policy
    seen = np.eye(3), np.zeros((3, width - 3))
    np.testing.assert_allclose(policy.q_values(*seen), [[1, 2, 3]] * 3, atol=1e-4)
    assert policy.greedy(*seen).tolist() == [1] * 3  # the log holds no other δ than 1


def test_the_newest_model_is_the_newest_that_workers_take(settings, model_file):
    no_requests = read_model(model_file(requests=False))
    refused = [replace(no_requests, version=2).dumps(), replace(MODEL, version=3).dumps()[:-50]]
    publish(settings, [replace(MODEL, version=1).dumps(), *refused], "models")
    assert asyncio.run(newest_model(settings)).version == 1
    publish(settings, [replace(MODEL, version=4).dumps()], "models")
    assert asyncio.run(newest_model(settings)).version == 4


def test_a_gap_in_the_topic_is_never_passed_over(settings, out):
    publish(settings, trajectories(range(4)))
    manifest = export(settings, out)
    publish(settings, trajectories(range(4, 10)))
    admin = AdminClient({"bootstrap.servers": settings.broker})
    before = TopicPartition(settings.topic("trajectories"), 1, 3)
    for future in admin.delete_records([before]).values():
        future.result(120)
    with pytest.raises(DisaError, match=r"offset 2 in .* partition 1 is gone"):
        export(settings, out)
    manifest.offsets = {0: 99, 1: 3}
    (out / "_manifest.json").write_bytes(manifest.dumps())
    with pytest.raises(DisaError, match="past its end"):
        export(settings, out)
    assert ids(out, settings) == list(range(4))


def test_follow_takes_up_the_first_model_and_stops_cleanly(settings, out):
    with follower(settings, out) as child:
        wait_for(lambda: exported(out) == 0, child)
        publish(settings, trajectories(range(2)))
        wait_for(lambda: exported(out) == 2, child)
        publish(settings, [MODEL.dumps()], "models")
        wait_for((out / "_model.json").exists, child)
        publish(settings, trajectories(range(2, 4)))
        wait_for(lambda: exported(out) == 4, child)
    assert child.process.returncode == 0
    rows = pq.read_table(out).to_pylist()
    has_belief = {row["trajectory_id"]: row["belief"] is not None for row in rows}
    assert has_belief == {"0": False, "1": False, "2": True, "3": True}


def test_follow_survives_kill_9_with_nothing_missing_repeated_or_half_written(settings, out):
    publish(settings, [MODEL.dumps()], "models")
    total, seen = 0, {}

    def files():
        """What a reader finds is whole, and never changes or goes."""
        for path in out.rglob("*.parquet"):
            if path not in seen:
                seen[path] = path.read_bytes()
                assert pq.ParquetFile(path).read().num_rows
        return len(seen)

    def staged():
        return any((out / "_disa-staging").glob("*parquet*"))

    moments = {
        "while writing": lambda _: staged(),
        "once committed": lambda before: exported(out) > before[0],
        "while moving files": lambda before: files() > before[1],
    }
    for moment in [*moments.values(), moments["while writing"]]:
        before = max(exported(out), 0), files()
        publish(settings, trajectories(range(total, total + 1500)), transaction="commit")
        total += 1500
        with follower(settings, out) as child:
            # On a busy machine the moment may pass unseen; the kill then comes just after it.
            wait_for(lambda: moment(before) or exported(out) >= total, child)  # noqa: B023
            child.process.kill()
        files()
    with follower(settings, out) as child:
        wait_for(lambda: files() and exported(out) >= total, child)
    assert ids(out, settings) == list(range(total))
    rows = pq.read_table(out)
    assert sorted(map(int, rows["trajectory_id"].to_pylist())) == sorted([*range(total)] * 2)
    assert {path: path.read_bytes() for path in seen} == seen
    assert list((out / "_disa-staging").iterdir()) == []
