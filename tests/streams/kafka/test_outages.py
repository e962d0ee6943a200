"""A Kafka with its usual defaults, whose logs are cut back, and which throttles and refuses."""

import asyncio
import json
import os
import random
import subprocess
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest
from confluent_kafka.admin import NewTopic

from disa_client import Client
from disa_client.kafka.reader import Reader
from disa_client.wall_clock import now_ms
from streams.broker import LocalBroker, free_port
from streams.broker.jvm import find_java
from streams.kafka.topics import delete_topics, ensure_topics
from streams.messages.forgotten import forget_record, user_hash
from tests.support.deployment import FORKED, Deployment, Process
from tests.support.logs import T0, impression
from tests.support.shop import write_config

pytestmark = pytest.mark.broker


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    kafka = LocalBroker(
        tmp_path_factory.mktemp("kafka"), properties={"auto.create.topics.enable": "true"}
    )
    kafka.start()
    yield kafka
    kafka.kill()


@pytest.fixture
def site(kafka, tmp_path):
    with Deployment(kafka.address, tmp_path, FORKED, partitions=1) as site:
        yield site


def users(site):
    return sorted({action["user_id"] for action in site.read("actions")})


def send_one_by_one(site, names):
    site.producer = site.make_producer()  # the old one's sequence numbers may be gone
    for name in names:
        site.send(impression("i", 0, name))


def cut_back(kafka, topic, offset):
    """As an unclean election would leave it."""
    kafka.kill()
    folder = kafka.directory / "data" / f"{topic}-0"
    (segment,) = folder.glob("*.log")
    data, at = segment.read_bytes(), 0
    while at < len(data) and int.from_bytes(data[at : at + 8]) < offset:
        at += 12 + int.from_bytes(data[at + 8 : at + 12])
    os.truncate(segment, at)
    kafka.start()


@pytest.mark.parametrize("worker_is", ["frozen", "killed"])
def test_an_input_that_is_cut_back_is_read_on_from_there(kafka, site, worker_is):
    worker, topic = site.start(), site.settings.topic("impressions")
    site.until(lambda: site.running(worker))
    old, new = [f"a{n}" for n in range(10)], [f"b{n}" for n in range(8)]
    send_one_by_one(site, old)
    site.until(lambda: users(site) == old)

    async def follow():
        async with Reader(site.settings, [(topic, 0)]) as reader:
            read = [m async for some in reader.read_to({(topic, 0): 10}) for m in some]
            process = psutil.Process(worker.popen.pid)
            process.suspend() if worker_is == "frozen" else worker.kill()
            cut_back(kafka, topic, 5)
            send_one_by_one(site, new)
            while len(read) < 18:
                read += await reader.poll(1)
            return [json.loads(message.value)["user_id"] for message in read], process

    read, process = asyncio.run(asyncio.wait_for(follow(), 170))
    assert read == old + new
    if worker_is == "frozen":
        process.resume()
    else:
        worker = site.start()
    site.until(lambda: users(site) == old + new)
    site.until(lambda: site.status(worker).get("lost"))
    assert f"{topic}[0] was cut back by 5 offsets" in site.disa("status", status=1)


def test_a_deleted_topic_is_never_made_by_asking_for_it(kafka, tmp_path):
    source = [{"topic": "shop", "kind": "impression"}]
    with Deployment(kafka.address, tmp_path, FORKED, partitions=1, source=source) as site:
        prefix = site.settings.topic_prefix
        site.admin.create_topics([NewTopic(prefix + "shop", 3, 1)])[prefix + "shop"].result()
        worker = site.start()
        site.producer.produce(prefix + "shop", json.dumps(impression("i", 0)))
        site.read_at_least("actions", 1)
        site.producer = None  # it would make the topic itself
        with Client(write_config(tmp_path / "c.toml", topic_prefix=prefix), kafka.address):
            site.admin.delete_topics([prefix + "shop"])[prefix + "shop"].result()
            assert worker.popen.wait(120) == 1
            assert f"has no topic {prefix}shop" in worker.output()
            asyncio.run(delete_topics(site.settings, ["control"]))
            time.sleep(4)
            assert (
                not {prefix + "shop", prefix + "disa.control"}
                & site.admin.list_topics().topics.keys()
            )


def test_a_deleted_flat_input_is_made_again(site):
    worker = site.start()
    site.until(lambda: site.running(worker))
    site.send(impression("i", 0, "a"))
    site.read_at_least("actions", 1)
    site.producer = None
    asyncio.run(delete_topics(site.settings, ["impressions"]))
    site.until(lambda: site.totals(worker)["renewed_topics"])
    send_one_by_one(site, ["b"])
    site.until(lambda: users(site) == ["a", "b"])


@pytest.mark.parametrize("batched", [False, True])
def test_records_that_inflate_to_gigabytes_are_dead_letters(site, batched):
    worker = site.start()
    site.until(lambda: site.running(worker))
    count, size = (60, 60_000_000) if not batched else (3_000, 270_000)
    roomy = {
        "message.max.bytes": 10**9,
        "batch.size": 10**9 if batched else 1,
        "linger.ms": 3_000 * batched,
    }
    site.producer = site.make_producer(**roomy, **{"compression.type": "zstd"})
    for number in range(count):
        site.write("impressions", json.dumps(impression(number, 0)).encode() + b" " * size)
        if not batched:  # or they would overfill the producer's queue
            site.producer.flush()
    site.send(impression("i", 0, "next"))
    site.until(
        lambda: site.totals(worker)["refused:too_large"] == count and users(site) == ["next"]
    )
    status = Path(f"/proc/{worker.popen.pid}/status").read_text()
    assert int(status.split("VmHWM:")[1].split()[0]) < 1_000_000


def test_the_monitor_outlasts_an_outage_and_says_so(site, tmp_path):
    port = free_port()
    away = site.settings.model_copy(update={"broker": f"127.0.0.1:{free_port()}"})
    monitor = Process(["monitor", "--http-port", port], away, tmp_path / "monitor.log", FORKED)
    site.processes.append(monitor)

    def get(path):
        try:
            return 200, build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}").read()
        except OSError as error:
            return error.code if isinstance(error, HTTPError) else None, b""

    site.until(lambda: b'kind="kafka_silent"' in get("/metrics")[1])
    assert (get("/healthz")[0], get("/readyz")[0], monitor.alive) == (200, 503, True)


def test_what_was_in_the_log_is_erased_however_it_is_dated(site):
    asyncio.run(ensure_topics(site.settings, ["impressions", "control", "purchases"]))
    ahead = now_ms() + 60_000 - T0
    site.write("purchases", b'{"user_id": "ann", "email": "ann@example.com", "id": ')
    site.write("purchases", b'{"user_id": "bob", "id": ')
    site.send(
        impression("i", ahead, "ann"), impression("i", ahead, "bob"), impression("i", 0, "old")
    )
    key, value = forget_record(user_hash("old"), now_ms())  # as release 0.1 wrote it
    site.write("control", value, key=key)
    site.disa("forget", "ann")
    site.send(impression("later", ahead, "ann", category="new"))
    worker = site.start()
    site.until(lambda: site.totals(worker)["in"] + site.totals(worker)["skipped:forgotten"] == 6)
    keys = {
        (action["user_id"], action["category_id"]) for action in site.read_at_least("actions", 2)
    }
    assert keys == {("bob", "c"), ("ann", "new")}
    assert ["bob" in letter["text"] for letter in site.read_at_least("dead-letters", 1)] == [True]
    site.until(lambda: {r.key(): r.value() for r in site.records("control")}[key] is None)
    assert not any(b"%016x" % user_hash("ann") in r.key() for r in site.records("control"))
    assert key + b":moved" in [record.key() for record in site.records("erasures")]


def test_a_record_whose_schema_is_forbidden_holds_until_it_is_passed_over(
    kafka, registry, tmp_path
):
    source = [{"topic": "shop", "kind": "impression", "format": "avro"}]
    given = {"partitions": 1, "source": source, "schema_registry_url": registry.url}
    registry.answer = lambda *_: (403, {"error_code": 403, "message": "Forbidden"})
    with Deployment(kafka.address, tmp_path, FORKED, **given) as site:
        topic = site.settings.topic_prefix + "shop"
        site.admin.create_topics([NewTopic(topic, 1, 1)])[topic].result()
        for value in (b"\0\0\0\0\7abc", json.dumps(impression("i", 0))):
            site.producer.produce(topic, value)
        worker = site.start()
        site.until(lambda: "403 Forbidden" in str(site.status(worker)))
        assert f"`disa skip {topic} 0 0`" in site.disa("status", status=1)
        site.disa("skip", topic, 0, 0)
        site.read_at_least("actions", 1)
        assert site.read_at_least("dead-letters", 1)[0]["reason"] == "passed_over"


def test_under_a_quota_the_worker_slows_down(kafka, tmp_path):
    """It comes last, as the quota stays."""
    command = [find_java(), "-cp", kafka.classpath, "kafka.admin.ConfigCommand"]
    command += ["--bootstrap-server", kafka.address, "--alter", "--client", "disa"]
    subprocess.run(
        [*command, "--add-config", "producer_byte_rate=40000"], check=True, capture_output=True
    )
    rng, count = random.Random(0), 4_000
    with Deployment(kafka.address, tmp_path, FORKED, partitions=4, compression="gzip") as site:
        site.create(impressions=2)
        site.send(
            *[impression(rng.randbytes(16).hex(), n, rng.randbytes(24).hex()) for n in range(count)]
        )
        worker = site.start()
        while len(site.records("actions")) < count:
            site.read_at_least("actions", len(site.records("actions")) + 1)
        assert (worker.alive, len(users(site))) == (True, count)
