"""An ad system made of confluent-kafka and `streams.client`, against two real workers."""

import json
import re
import runpy
import time
import uuid

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from disa_client.wall_clock import now_ms
from streams.client import Client
from streams.treatment import Treatment
from tests.streams.rollout.harness import MODEL, PATIENCE_S, Site, validator
from tests.support.paths import ROOT

AD = {"category_id": "shoes", "item_id": 1, "bid": 2.0, "price": 100.0, "pctr": 0.1}
SECONDS = 10
"""What "within seconds" may come to on a busy machine."""


@pytest.fixture(scope="module")
def site(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with Site(broker.address, folder, requests=True, grace_s=1, idle_s=1) as site:
        site.run("topics", "--create")
        site.run("models", "publish", MODEL)
        site.start("worker")
        site.start("worker")
        site.wait_for_workers(2)
        yield site


@pytest.fixture(autouse=True)
def _live(site):
    site.send("control", [{"v": 1, "setting": "ramp", "value": 100}], key=b"ramp")
    site.send("control", [{"v": 1, "setting": "mode", "value": "live"}], key=b"mode")
    site.wait(lambda: {(w["mode"], w["ramp"]) for w in site.statuses("worker")} == {("live", 100)})


def journey(user, ts):
    """One auction that ends in a purchase, by role."""
    key = {"user_id": user, "category_id": "shoes", "ts": ts}
    return {
        "requests": {"id": "r", "ts": ts, "user_id": user, "scenario": "home", "candidates": [AD]},
        "impressions": key | AD | {"id": "i", "request_id": "r", "scenario": "home"},
        "clicks": key | {"id": "c", "impression_id": "i"},
        "purchases": key | {"id": "p", "impression_id": "i", "price": 80},
    }


def produce(site, producer, user, ts):
    for role, event in journey(user, ts).items():
        validator(role[:-1]).validate(event)
        padded = event | {"padding": "x" * 2_000}  # librdkafka compresses only where it pays
        producer.produce(site.settings.topic(role), json.dumps(padded), key=user)
    assert producer.flush(PATIENCE_S) == 0


def money(site, user):
    return sorted((r["cost"], r["revenue"]) for r in site.read("rewards") if r["user_id"] == user)


def visit(site, users):
    """Sends a request for each, and returns the actions that follow."""
    ts = now_ms()
    site.send("requests", [journey(u, ts)["requests"] | {"id": uuid.uuid4().hex} for u in users])

    def actions():
        found = {a["user_id"]: a for a in site.read("actions") if a["ts"] == ts}
        return found.keys() >= set(users) and found

    return site.wait(actions)


def test_every_compression_is_read(site, broker):
    for number, codec in enumerate(["gzip", "snappy", "lz4", "zstd"], start=1):
        options = {"bootstrap.servers": broker.address, "compression.type": codec}
        produce(site, Producer(options), codec, now_ms())
        site.wait(lambda codec=codec: len(money(site, codec)) == 2)
        assert money(site, codec) == [(0, 80), (2, 0)]
        assert number in stored_codecs(broker, site.settings.topic("clicks"))


def stored_codecs(broker, topic):
    """The compression bits of each record batch in the broker's own files."""
    for segment in broker.directory.glob(f"data/{topic}-*/*.log"):
        data, at = segment.read_bytes(), 0
        while at < len(data):
            yield data[at + 22] & 7
            at += 12 + int.from_bytes(data[at + 8 : at + 12])


def test_only_a_transaction_that_commits_counts(site, broker):
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": uuid.uuid4().hex})
    producer.init_transactions(PATIENCE_S)
    producer.begin_transaction()
    produce(site, producer, "shopper", now_ms())
    producer.abort_transaction(PATIENCE_S)
    producer.begin_transaction()
    for role, event in journey("shopper", now_ms()).items():  # the same ids, with other money
        other = event | {"cost": 3, "price": 50}
        producer.produce(site.settings.topic(role), json.dumps(other), key="shopper")
    producer.commit_transaction(PATIENCE_S)
    site.wait(lambda: len(money(site, "shopper")) == 2)
    assert money(site, "shopper") == [(0, 50), (3, 0)]


def test_the_mode_and_the_ramp_reach_workers_and_cached_actions(site):
    users = [f"user-{n}" for n in range(200)]
    actions, at_ms = visit(site, users), now_ms()
    planned = {u: a["plan"]["home"][0] for u, a in actions.items() if a["plan"]["home"][0] != 1}
    assert len(planned) > 50
    orders = [(("shadow",), 0), (("live", "--ramp", 20), 20), (("--ramp", 60), 60), (("off",), 0)]
    with Client(site.config) as client:

        def served():
            deltas = {user: client.lookup(user, "shoes", "home", at_ms).delta for user in users}
            return {user: delta for user, delta in deltas.items() if delta != 1}

        assert served() == planned  # warm as soon as it has started
        treated = []
        for arguments, percent in orders:
            arms = Treatment.of(
                site.settings.model_copy(update={"ramp": percent}), offline=True
            ).arms
            wanted = {user: d for user, d in planned.items() if arms.of(user) == "treatment"}
            started = time.monotonic()
            assert "Workers that confirm it: 2 of 2." in site.run("mode", *arguments)
            site.wait(lambda wanted=wanted: served() == wanted)
            assert time.monotonic() - started < SECONDS
            treated.append(set(served()))
    assert set() < treated[1] < treated[2] < set(planned)
    assert re.match(r"mode: off, since .*\nramp: 60%, since ", site.run("mode"))


def test_shadow_records_what_it_would_have_served(site):
    site.run("mode", "shadow")
    actions = visit(site, [f"shadow-{n}" for n in range(40)]).values()
    assert {d for a in actions for row in a["plan"].values() for d in [a["delta"], *row]} == {1}
    assert any(action.get("shadow_delta", 1) != 1 for action in actions)
    assert all(action["belief"] for action in actions)


def test_a_rollback_reaches_every_worker(site):
    model = json.loads(MODEL.read_text()) | {"policy": None}
    (site.folder / "bare.json").write_text(json.dumps(model))
    users = [f"rollback-{n}" for n in range(20)]
    before = visit(site, users)
    assert "2 of 2" in site.run("models", "publish", site.folder / "bare.json")
    assert {action["model"] for action in visit(site, users).values()} == {2}
    assert "2 of 2" in site.run("models", "rollback")
    assert {action["model"] for action in visit(site, users).values()} == {3}
    assert {action["model"] for action in before.values()} == {1}


def test_the_examples_on_the_integration_page_run(site, tmp_path, monkeypatch):
    page = (ROOT / "docs/integration.md").read_text()
    monkeypatch.chdir(site.folder)
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    code = code.replace("127.0.0.1:9092", site.settings.broker)
    code = re.sub(r'"(ads\.\w+)"', rf'"{site.settings.topic_prefix}\1"', code)
    (tmp_path / "page.py").write_text(code)
    examples = runpy.run_path(tmp_path / "page.py")
    look_up = examples["look_up"]
    site.wait(lambda: len(money(site, "u1")) == 2)
    assert money(site, "u1") == [(0, 80), (2, 0)]

    actions = visit(site, [f"page-{n}" for n in range(30)])
    with Client(site.config) as client:
        for user, action in actions.items():
            for scenario in ("home", "feed", "unheard of"):
                for at_ms in [action["ts"] + gap for gap in (0, 60_000, 900_000, 10**8)]:
                    ours = client.lookup(user, "shoes", scenario, at_ms)
                    if at_ms > action["expires_at"]:  # the page's look-up leaves out the deal
                        ours = (1, None)
                    assert look_up(action, "live", 100, scenario, at_ms) == ours

    options = {"bootstrap.servers": site.settings.broker, "group.id": "unused"}
    consumer, taken = Consumer(options | {"enable.partition.eof": True}), []
    topics = map(site.settings.topic, ["actions", "dead-letters"])  # the second is empty
    consumer.assign([TopicPartition(t, p, OFFSET_BEGINNING) for t in topics for p in range(2)])
    examples["catch_up"](consumer, lambda record: taken.append(json.loads(record.value())))
    consumer.close()
    assert all(action in taken for action in actions.values())


def test_real_traffic_fits_the_schemas(broker, tmp_path, site):
    """A second, short-lived deployment seals trajectories; the first has the richer actions."""
    with Site(
        broker.address, tmp_path, requests=True, window_s=2, grace_s=0.5, idle_s=0.5
    ) as brief:
        brief.run("topics", "--create")
        brief.run("models", "publish", MODEL)
        for user in range(10):
            produce(brief, brief.producer, str(user), now_ms())
        brief.send("clicks", [b"\xff", None, journey("stranger", now_ms())["clicks"]])
        brief.start("worker")
        brief.wait(lambda: len(brief.read("trajectories")) == 10)
        brief.wait(lambda: len(brief.read("dead-letters")) == 2 and money(brief, "stranger"))
        visit(site, ["schema"])
        names = {"trajectories": "trajectory", "control": "control", "status": "status"}
        for role in ["actions", "rewards", "dead-letters", "models", *names]:
            messages = site.wait(lambda role=role: site.read(role) + brief.read(role))
            schema = validator(names.get(role, role[:-1]))
            for message in messages:
                schema.validate(message)
                assert role == "status" or message.keys() <= schema.schema["properties"].keys()
