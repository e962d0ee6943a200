"""What each format stored keeps opening. The fixtures are never written again."""

import json
from collections import deque

import pytest
from msgspec import msgpack

from disa.steps import Trajectories
from streams.client import ActionCache
from streams.core.partition import Partition
from streams.core.plans import PlanLayout
from streams.core.repartition.bundles import decode_bundle
from streams.core.state.store import KEY_STATE, META, PAGE, PLAN_LAYOUT, TIMER, WAITING, MemoryStore
from streams.errors import DisaError
from streams.models.files import read_model
from streams.ops.health.cluster import Cluster
from streams.ops.health.mode import Rollout
from streams.ops.health.report import make_report
from streams.settings import load
from tests.support import oracle, shop
from tests.support.paths import FIXTURES


@pytest.fixture
def stored():
    """A table in the middle of a log, the bundles that end the log, and the outputs so far."""
    return msgpack.decode((FIXTURES / "state-v1.msgpack").read_bytes())


def finish(partition, store, stored):
    inbox = deque(enumerate(stored["bundles"]))
    while inbox or partition.engine.unfinished:
        batch = partition.process(inbox)
        store.write(batch.changes)
        for name, published in stored["outputs"].items():
            published += [json.loads(value) for _, value in batch.records[name]]


def test_a_table_and_bundles_of_format_1_finish_the_log(stored):
    assert {key[:1] for key in stored["rows"]} == {KEY_STATE, PAGE, TIMER, PLAN_LAYOUT, META}
    store, settings = MemoryStore(), load(**stored["settings"])
    store.write(stored["rows"])
    partition = Partition(settings, store, "unused")
    partition.engine.serve(settings, read_model(FIXTURES / "model-v1.json"))
    outputs = stored["outputs"]
    finish(partition, store, stored)
    wanted = oracle.expected(stored["events"], settings.window_ms, settings.grace_ms, True)
    assert oracle.comparable(outputs["rewards"], outputs["trajectories"]) == wanted
    assert any(step["next_delta"] for step in outputs["trajectories"][-1]["steps"])


def test_a_table_and_bundles_of_a_source_finish_the_log():
    stored = msgpack.decode((FIXTURES / "sources-v2.msgpack").read_bytes())
    assert WAITING in {key[:1] for key in stored["rows"]}
    store, outputs = MemoryStore(), stored["outputs"]
    store.write(stored["rows"])
    partition = Partition(load(**stored["settings"]), store, "unused", None, shop.CATALOG)
    finish(partition, store, stored)
    found = oracle.comparable(outputs["rewards"], outputs["trajectories"])
    assert found == shop.wanted(stored["events"])


def test_messages_of_version_1_are_read():
    lines = (FIXTURES / "messages-v1.jsonl").read_text().splitlines()
    records = {record["topic"]: record for record in map(json.loads, lines)}
    assert len(Trajectories.from_records([records["trajectories"]["value"]])) == 1
    cache, action = ActionCache(), records["actions"]["value"]
    cache.put_action(records["actions"]["key"].encode(), json.dumps(action).encode())
    asked = action["user_id"], action["category_id"], "new", action["ts"]
    assert cache.lookup(*asked) == (action["plan"]["*"][0], action["id"])
    cache.put_control(b"mode", json.dumps(records["control"]["value"]).encode())
    assert cache.lookup(*asked).delta == 1 != action["plan"]["*"][0]


def test_status_messages_of_version_1_are_read():
    cluster = Cluster()
    for line in (FIXTURES / "status-v1.jsonl").read_bytes().splitlines():
        cluster.take(line)
    report = make_report(cluster, Rollout(load()), cluster.processes["w1"].ts)
    assert (cluster.unreadable, len(report.processes)) == (0, 3)
    assert (report.totals["in"], report.dead_letters) == (12, {"late": 1})
    assert (report.last_round, report.spend.ratio) == ("skipped. Too few trajectories.", 1.2)


def test_a_newer_format_is_refused(stored):
    store = MemoryStore()
    store.write({META: msgpack.encode({"format": 3})})
    with pytest.raises(DisaError, match="format 3"):
        Partition(load(), store, "unused")
    with pytest.raises(DisaError, match="format 3"):
        decode_bundle(msgpack.encode([3, *msgpack.decode(stored["bundles"][0])[1:]]))


@pytest.mark.parametrize("sort", [KEY_STATE, PAGE, TIMER, PLAN_LAYOUT, META])
def test_a_row_that_cannot_be_decoded_names_the_cure(stored, sort):
    store = MemoryStore()
    store.write({key: row[:-2] if key[:1] == sort else row for key, row in stored["rows"].items()})
    with pytest.raises(DisaError, match=r"a row that no worker wrote.*data folder"):
        finish(Partition(load(**stored["settings"]), store, "unused"), store, stored)


def test_a_layout_of_format_1_keeps_the_id_that_its_actions_were_hashed_with(stored):
    ((key, row),) = [each for each in stored["rows"].items() if each[0][:1] == PLAN_LAYOUT]
    assert msgpack.decode(row, type=PlanLayout).id_bytes == key[1:]
