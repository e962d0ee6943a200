"""A real worker, sinks and Valkey. The tests share them, and the last two end the deployment."""

import asyncio
import json
import signal
from urllib.request import ProxyHandler, build_opener

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from benchmarks.redis_server import RedisServer
from disa_client.redis_format import Keys
from disa_client.wall_clock import now_ms
from streams.broker import free_port
from streams.client import Client, RedisClient
from streams.kafka.topics import delete_topics
from streams.sink.service import TRUSTED_MS
from tests.streams.client.test_integration import visit
from tests.streams.rollout.harness import MODEL, PATIENCE_S, Site, validator

PROMISED_MS = 30_000
ABSENT = -2


class Fleet(Site):
    def open(self):
        self.run("topics", "--create")
        self.run("models", "publish", MODEL)
        self.redis = self.enter_context(RedisServer(self.folder / "redis"))
        self.keys, self.port = Keys(self.settings.topic_prefix), free_port()
        self.redis.client.execute_command("ACL", "SETUSER", "ann", "on", ">hunter2", "~*", "+@all")
        self.worker, self.sink = (
            self.start("worker"),
            self.start_sink("--http-port", str(self.port)),
        )
        self.client = self.enter_context(RedisClient(self.redis.url, self.config, timeout_s=60))
        self.wait(self.serving)

    def start_sink(self, *arguments):
        url = self.redis.url.replace("//", "//ann:hunter2@")
        return self.start("sink", "--redis", url, *arguments)

    def serving(self):
        return self.redis.client.get(self.keys.serving)

    def stored(self):
        """The id of each key's action in Redis, and whether it was served at that instant."""
        names = self.redis.client.keys(self.keys.action_prefix + "*")
        serving, *values = self.redis.client.mget([self.keys.serving, *names])
        return {a["user_id"]: a["id"] for a in map(json.loads, filter(None, values))}, bool(serving)

    def newest(self):
        return {action["user_id"]: action["id"] for action in self.read("actions")}

    def wait_in_step(self):
        self.wait(lambda: self.stored() == (self.newest(), True))

    def http(self, path):
        url = f"http://127.0.0.1:{self.port}{path}"
        return build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_S).read().decode()

    def shares(self):
        return sorted(sink["partitions"] for sink in self.statuses("sink"))


@pytest.fixture(scope="module")
def fleet(broker, tmp_path_factory):
    with Fleet(broker.address, tmp_path_factory.mktemp("fleet"), requests=True) as fleet:
        fleet.open()
        yield fleet


def test_after_an_eviction_nothing_is_served_until_redis_is_whole(broker, tmp_path):
    with Fleet(broker.address, tmp_path, requests=True) as fleet:
        fleet.open()
        visit(fleet, [f"user-{n}" for n in range(2_000)])
        fleet.wait_in_step()
        redis = fleet.redis.client
        epoch = redis.hget(fleet.keys.sink, "epoch")
        redis.config_set("maxmemory-policy", "volatile-lru")
        redis.config_set("maxmemory", redis.info()["used_memory"] - 200_000)
        fleet.wait(lambda: redis.info()["evicted_keys"])
        redis.config_set("maxmemory", 10**9)
        fleet.wait(lambda: redis.hget(fleet.keys.sink, "epoch") != epoch)
        fleet.wait_in_step()
        fleet.start_sink()
        fleet.wait(lambda: "volatile-lru" in str(fleet.statuses("sink")))


USERS = [*(f"user-{n}" for n in range(60)), 'Zoë "<&>"\\\u2028\n{x}']


def boosted(client, at_ms):
    deltas = {user: client.lookup(user, "shoes", "home", at_ms).delta for user in USERS}
    return {user: delta for user, delta in deltas.items() if delta != 1}


def test_redis_holds_each_action_under_its_kafka_key_and_serves_as_the_cache_does(fleet):
    actions = visit(fleet, USERS)
    fleet.wait_in_step()
    assert json.loads(fleet.serving()).items() > {"v": 1, "mode": "live", "ramp": 100}.items()
    with Client(fleet.config) as cache:
        for user, action in actions.items():
            key = fleet.keys.action(user, "shoes")
            assert json.loads(fleet.redis.client.get(key)).items() <= action.items()
            assert fleet.redis.client.pttl(key) <= action["expires_at"] - action["ts"]
            for gap_ms in (0, 60_000, 900_000, 10**8):
                asked = user, "shoes", "home", action["ts"] + gap_ms
                assert fleet.client.lookup(*asked) == cache.lookup(*asked)
    assert len(boosted(fleet.client, now_ms())) > 10


def test_it_shows_in_metrics_and_status_without_its_password(fleet):
    fleet.wait(lambda: "disa_sink_serving 1.0" in fleet.http("/metrics"))
    assert fleet.http("/healthz") == fleet.http("/readyz") == "ok\n"
    (status,) = fleet.wait(lambda: [s for s in fleet.statuses("sink") if s["state"] == "serving"])
    validator("status").validate(status)
    printed = fleet.run("status")
    assert f"{fleet.redis.url}/0 is serving, with 1 sink(s)" in printed
    shown = printed, fleet.http("/metrics"), fleet.sink.log.read_text(), str(fleet.read("status"))
    assert "hunter2" not in "".join(shown)


def test_the_ramp_the_mode_and_a_rollback_act_on_what_is_stored(fleet):
    def order(setting, value):
        fleet.send("control", [{"v": 1, "setting": setting, "value": value}], key=setting.encode())
        fleet.wait(lambda: json.loads(fleet.serving() or "{}").get(setting) == value)

    actions, at_ms = visit(fleet, USERS), now_ms()
    fleet.wait_in_step()
    before = boosted(fleet.client, at_ms)
    order("ramp", 50)
    inside = {user for user in before if actions[user]["ramp_bucket"] < 5_000}
    assert set() < boosted(fleet.client, at_ms).keys() == inside < before.keys()
    order("mode", "off")
    assert not boosted(fleet.client, at_ms)
    order("mode", "live")
    fleet.run("models", "publish", MODEL)
    fleet.run("models", "rollback")
    fleet.wait(lambda: {a["user_id"] for a in fleet.read("actions") if a["model"] == 3} >= {*USERS})
    fleet.wait_in_step()


def test_a_flushed_redis_is_not_served_until_it_is_full_again(fleet):
    visit(fleet, USERS)
    fleet.wait_in_step()
    fleet.redis.client.flushall()
    fleet.wait(fleet.serving)
    assert fleet.stored() == (fleet.newest(), True)


def test_a_failover_to_a_replica_that_was_behind(fleet):
    def follows(replica, primary):
        primary.client.config_set("repl-diskless-sync-delay", 0)
        replica.client.execute_command("REPLICAOF", "127.0.0.1", primary.port)
        fleet.wait(lambda: replica.client.info("replication")["master_link_status"] == "up")

    with RedisServer(fleet.folder / "replica") as replica:
        follows(replica, fleet.redis)
        replica.client.execute_command("REPLICAOF", "NO", "ONE")
        visit(fleet, USERS)
        fleet.wait_in_step()
        follows(fleet.redis, replica)  # the sink's address now has the old data, read-only
        fleet.wait(lambda: "read only" in fleet.sink.log.read_text().replace("-", " "))
        assert fleet.stored()[0] != fleet.newest()
        assert fleet.redis.client.pttl(fleet.keys.serving) < PROMISED_MS
        fleet.redis.client.execute_command("REPLICAOF", "NO", "ONE")
    fleet.wait_in_step()


def test_a_restart_from_an_old_snapshot(fleet):
    fleet.redis.client.save()
    visit(fleet, USERS)
    fleet.wait_in_step()
    fleet.redis.kill()
    fleet.redis.start()
    fleet.redis.client.execute_command("ACL", "SETUSER", "ann", "on", ">hunter2", "~*", "+@all")
    fleet.wait_in_step()


def test_a_redis_that_loses_writes_between_two_calls_is_mended(fleet):
    fleet.wait_in_step()
    lost = fleet.redis.client.pipeline()
    lost.delete(*fleet.redis.client.keys(fleet.keys.action_prefix + "*"))
    lost.hdel(fleet.keys.sink, "offset:0", "offset:1").execute()
    fleet.wait(lambda: "Redis has lost writes" in fleet.sink.log.read_text())
    fleet.wait_in_step()


def test_sinks_share_the_partitions_and_take_over_from_a_frozen_one(fleet):
    second = fleet.start_sink()
    fleet.wait(lambda: fleet.shares() == [[0], [1]])
    second.process.send_signal(signal.SIGSTOP)
    try:
        visit(fleet, USERS)
        fleet.wait_in_step()
    finally:
        second.process.send_signal(signal.SIGCONT)
    visit(fleet, USERS)
    fleet.wait_in_step()
    fleet.stop(second)
    assert second.process.returncode == 0
    fleet.wait(lambda: fleet.shares() == [[0, 1]])


def test_an_action_whose_successor_kafka_has_deleted_is_not_served(fleet, broker):
    fleet.sink.process.send_signal(signal.SIGSTOP)
    try:
        for _ in range(2):  # a fetch that was under way may still bring the first
            visit(fleet, USERS)
        admin = AdminClient({"bootstrap.servers": broker.address})
        everything = [TopicPartition(fleet.settings.topic("actions"), p, -1) for p in range(2)]
        for deleted in admin.delete_records(everything).values():
            deleted.result(PATIENCE_S)
    finally:
        fleet.sink.process.send_signal(signal.SIGCONT)
    fleet.wait(lambda: fleet.stored() == ({}, True))


def test_serving_is_not_renewed_once_the_workers_are_dead(fleet):
    def vouched_ms():
        return int(fleet.redis.client.hget(fleet.keys.sink, "until:control"))

    visit(fleet, USERS)
    fleet.wait_in_step()
    fleet.children.remove(fleet.worker)
    fleet.worker.process.kill()
    fleet.worker.process.wait()
    limit_ms = now_ms() + TRUSTED_MS
    fleet.wait(lambda: vouched_ms() > limit_ms + 2_000)  # the sink itself goes on
    asked_ms, left_ms = now_ms(), fleet.redis.client.pttl(fleet.keys.serving)
    assert left_ms == ABSENT or 0 <= left_ms <= limit_ms - asked_ms + 10
    assert TRUSTED_MS < PROMISED_MS


def test_the_actions_of_a_topic_that_was_made_again_are_deleted(fleet):
    assert fleet.stored()[0]
    asyncio.run(delete_topics(fleet.settings, ["actions"]))
    fleet.wait(lambda: fleet.settings.topic("actions") not in fleet.producer.list_topics().topics)
    fleet.run("topics", "--create")
    fleet.wait(lambda: fleet.stored() == ({}, False))
