"""What each format stored keeps opening. The fixtures are never written again."""

import json
from collections import deque

import pytest
from msgspec import msgpack

from disa.causal.ledger import Ledger
from disa.causal.verdict import judge
from disa.config import LearnConfig
from disa.lineage import Lineage
from disa.model import Model
from disa.steps import Trajectories
from disa_client.control import ControlState
from disa_client.redis_format import read_deal, read_serving
from streams.client import ActionCache
from streams.core.plans import PlanLayout
from streams.core.repartition.inputs import Inputs
from streams.core.result import Result
from streams.core.state.rows import STATE_FORMAT, Waiting
from streams.core.state.store import KEY_STATE, META, PAGE, PLAN_LAYOUT, TIMER, WAITING, MemoryStore
from streams.core.upgrade import read_bundle, read_checkpoint
from streams.errors import DisaError
from streams.messages.forgotten import Forgotten
from streams.messages.inputs import KIND_NAMES
from streams.messages.outputs import FileSource
from streams.models.files import read_model
from streams.ops.health.cluster import Cluster
from streams.ops.health.mode import Rollout
from streams.ops.health.report import make_report
from streams.serde.events import parse
from streams.settings import load
from streams.trajectories.sources import trajectory_records
from tests.support import oracle, shop
from tests.support.paths import FIXTURES
from tests.support.pipeline import open_partition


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


def but_for_credit_by_item(results, events):
    """Older formats kept no items, so such feedback counts once but may go to another step."""
    by_item = [e for e in events if "item_id" in e and "impression_id" not in e]
    names = {f"{e['type']}:{e['id']}" + f":{e.get('line_id')}" * ("line_id" in e) for e in by_item}
    rewards = [reward[:3] if reward[2] in names else reward for reward in results[0]]
    return rewards, [(*t[:2], [step[:3] for step in t[2]]) for t in results[1]]


@pytest.mark.parametrize("table", ["state-v1", "state-v2", "refunds-v2"])
def test_money_from_before_the_upgrade_is_not_counted_again(table):
    stored, store = msgpack.decode((FIXTURES / f"{table}.msgpack").read_bytes()), MemoryStore()
    store.write(stored["rows"])
    partition = open_partition(load(**stored["settings"]), store, catalog=shop.CATALOG)
    store.write(partition.process(deque()).changes)
    paid = {(reward["user_id"], reward["id"]) for reward in stored["outputs"]["rewards"]}
    money = [e for e in stored["events"] if e["type"] in ("click", "purchase", "refund")]
    copies = [parse(e["type"], json.dumps(e).encode(), 2**60, FileSource("f", 1)) for e in money]
    copies = [e for e in copies if (e.user_id, f"{KIND_NAMES[e.kind]}:{e.id}") in paid]
    partition.engine.process(copies, 2**60, result := Result())
    assert result.counts["duplicate"] + result.counts["refused:late"] == len(copies) > 0


@pytest.mark.parametrize(
    ("table", "model"),
    [
        ("state-v1", "model-v1"),
        ("state-v1-impressions", "model-v1-impressions"),
        ("state-v1-impressions", None),
        ("state-v2", "model-v2"),
        ("sources-v2", None),
        ("refunds-v2", None),
        ("state-v3", None),
        ("state-v3-flat", None),
    ],
)
@pytest.mark.parametrize("restarted", [False, True])
def test_a_table_and_its_bundles_finish_the_log(table, model, restarted):
    stored = msgpack.decode((FIXTURES / f"{table}.msgpack").read_bytes())
    store, settings, outputs = MemoryStore(), load(**stored["settings"]), stored["outputs"]
    store.write(stored["rows"])
    opened = settings, store, model and read_model(FIXTURES / f"{model}.json"), shop.CATALOG
    if restarted:  # just after the upgrade was written
        store.write(open_partition(*opened).process(deque()).changes)
    finish(open_partition(*opened), store, stored)
    rules = settings.window_ms, settings.grace_ms, settings.requests
    wanted = oracle.expected(stored["events"], *rules, catalog=shop.CATALOG)
    found = oracle.comparable(outputs["rewards"], outputs["trajectories"])
    if any("item_id" in event for event in stored["events"]):
        found, wanted = (but_for_credit_by_item(each, stored["events"]) for each in (found, wanted))
    assert found == wanted
    assert read_checkpoint(store.rows[META]).format == STATE_FORMAT
    if "plans" in stored:
        logged = [[step["next_plan"] for step in t["steps"]] for t in outputs["trajectories"]]
        assert logged[0] == stored["plans"][0]


def test_feedback_that_waited_through_the_upgrade_still_names_its_place():
    stored, store = msgpack.decode((FIXTURES / "refunds-v2.msgpack").read_bytes()), MemoryStore()
    store.write(stored["rows"])
    partition = open_partition(load(**stored["settings"]), store)
    store.write(partition.process(deque()).changes)
    origins = [msgpack.decode(row, type=Waiting).origin for _, row in store.scan(WAITING)]
    topics = {partition.inputs.place(*origin).topic for origin in origins}
    assert topics
    assert topics <= {"ads.clicks", "ads.purchases", "shop"}


def test_a_model_of_format_2_keeps_its_lineage_and_its_frontier():
    model = read_model(FIXTURES / "model-v2-requests.json")
    assert model.lineage == Lineage("rollback", 1, "a bad feed", {"0": 70}, {"0": 40}, "5f", "a1")
    assert (model.frontier.objective.spend_target, "source" in model.info) == (1, False)
    assert Model.loads(model.dumps()).dumps() == model.dumps()


def test_control_messages_of_version_1_are_read():
    control, forgotten = ControlState(), Forgotten()
    for line in (FIXTURES / "control-v1.jsonl").read_text().splitlines():
        key, value = (text.encode() for text in json.loads(line).values())
        control.take(key, value)
        forgotten.take_control(key, value, 0)
    assert (control.get("ramp"), control.get("spend_control").spend.factor) == (25, 1.25)
    assert forgotten.covers("u42", 1_760_000_000_000)


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
@pytest.mark.parametrize("name", ["export-v1-plans", "export-v2"])
def test_an_export_with_plans_is_read(name, form):
    folder = FIXTURES / name
    exported, wanted = (list(trajectory_records(str(f), load())) for f in (folder / form, folder))
    assert exported == wanted
    assert all(record["plan_layout"] for record in exported)


def test_a_ledger_of_format_1_gives_its_verdict():
    ledger = Ledger.loads((FIXTURES / "ledger-v1.npz").read_bytes())
    (period,) = ledger.periods()
    assert (ledger.counted, period.totals.sum()) == (5_249, pytest.approx(1_711_839.908))
    config = LearnConfig.for_recipe("censored", spend_target=1)
    assert judge(ledger, config, has_plans=False).evidence.proven


def test_a_stored_deal_gives_a_key_the_strategy_that_it_had():
    cache, control = ActionCache(), ControlState()
    for line in (FIXTURES / "control-v1-deal.jsonl").read_text().splitlines():
        record = [text.encode() for text in json.loads(line).values()]
        cache.put_control(*record)
        control.take(*record)
    assert [cache.lookup("u1", category, "home", 0).delta for category in "017"] == [10, 0.1, 0.1]
    assert control.get("stages")[0].experiment == control.deal.experiment
    lines = (FIXTURES / "redis-v1-deal.jsonl").read_text().splitlines()
    serving, deal = (json.loads(line)["value"].encode() for line in lines)
    assert (read_serving(serving).mode, read_deal(deal)) == ("live", control.deal)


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
    store.write({META: msgpack.encode({"format": 9})})
    with pytest.raises(DisaError, match="format 9"):
        open_partition(load(), store)
    with pytest.raises(DisaError, match="format 9"):
        read_bundle(msgpack.encode([9, *msgpack.decode(stored["bundles"][0])[1:]]), Inputs(load()))


@pytest.mark.parametrize("sort", [KEY_STATE, PAGE, TIMER, PLAN_LAYOUT, META])
def test_a_row_that_cannot_be_decoded_names_the_cure(stored, sort):
    store = MemoryStore()
    store.write({key: row[:-2] if key[:1] == sort else row for key, row in stored["rows"].items()})
    with pytest.raises(DisaError, match=r"a row that no worker wrote.*data folder"):
        finish(open_partition(load(**stored["settings"]), store), store, stored)


def test_a_layout_of_format_1_keeps_the_id_that_its_actions_were_hashed_with(stored):
    ((key, row),) = [each for each in stored["rows"].items() if each[0][:1] == PLAN_LAYOUT]
    assert msgpack.decode(row, type=PlanLayout).id_bytes == key[1:]
