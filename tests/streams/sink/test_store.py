"""The scripts on a real server, in the orders in which sinks can meet."""

import asyncio
import json

import pytest

from benchmarks.redis_server import RedisServer
from disa_client.lookup import Serving
from disa_client.wall_clock import now_ms
from streams.broker import free_port
from streams.client import RedisClient
from streams.errors import DisaError
from streams.settings import load
from streams.sink.store import StaleError, Store, Write
from tests.streams.client.test_lookup_cases import blocks
from tests.streams.rollout.secure_broker import make_certificate
from tests.support.commands import disa

pytestmark = pytest.mark.slow

LIVE, OFF = (Serving(mode, 100) for mode in ("live", "off"))
SOON = now_ms() + 3_600_000


@pytest.fixture
def run():
    with asyncio.Runner() as runner:
        yield runner.run


def put(first, value, partition=0):
    return [Write(partition, first, first + 1, [b"k\n%d\n%b\n" % (SOON, value)])]


async def joined(url, source="topics", **settings):
    store, cursor = Store(load(redis_url=url, **settings)), 0
    await store.check()
    while not (state := await store.join(source, 2)).cleared:
        cursor = await store.clear(state.epoch, cursor)
    return store, state.epoch


def test_a_late_write_never_replaces_a_newer_one(redis, run):
    (frozen, epoch), (other, _) = run(joined(redis.url)), run(joined(redis.url))
    assert run(other.write(epoch, put(0, b"old") + put(1, b"new"))) == [1, 2]
    assert run(frozen.write(epoch, put(0, b"old"))) == [2]
    assert run(frozen.write(epoch, put(3, b"after a gap"))) == [2]
    assert redis.client.get("disa:action:k") == b"new"
    redis.client.flushall()
    run(joined(redis.url))
    with pytest.raises(StaleError):
        run(frozen.write(epoch, put(0, b"from before the flush")))
    assert not redis.client.exists("disa:action:k")


def test_serving_lasts_as_long_as_the_least_that_is_vouched_for(redis, run):
    def vouch(offset, serving, share):
        run(store.vouch(epoch, 2, (offset, SOON + 9, serving), share))
        value = redis.client.get("disa:serving")
        return value and json.loads(value)["mode"]

    store, epoch = run(joined(redis.url))
    assert vouch(1, LIVE, {0: (0, SOON)}) is None
    assert vouch(1, LIVE, {1: (0, now_ms() - 1)}) is None
    assert vouch(1, LIVE, {1: (0, SOON - 1_800_000)}) == "live"
    assert 0 < redis.client.pttl("disa:serving") <= 1_800_000
    assert vouch(2, OFF, {}) == "off"
    assert vouch(1, LIVE, {0: (0, SOON)}) == "off"  # from a sink that is behind
    with pytest.raises(StaleError):
        vouch(2, OFF, {0: (5, SOON)})
    run(store.withdraw(epoch, [0]))
    assert not redis.client.exists("disa:serving")
    assert vouch(2, OFF, {1: (0, SOON)}) is None


def test_another_deployment_waits_and_then_deletes_only_the_old_actions(redis, run):
    store, epoch = run(joined(redis.url))
    run(store.vouch(epoch, 0, (0, SOON, LIVE), {}))
    kept = {b"cart:1", b"shop.disa:action:1"}
    redis.client.mset(dict.fromkeys([*kept, *(f"disa:action:{n}" for n in range(2_000))], 1))
    with pytest.raises(DisaError, match="another deployment's sinks"):
        run(joined(redis.url, "other topics"))
    assert redis.client.exists("disa:serving")
    run(store.leave())
    run(joined(redis.url, "other topics"))
    assert set(redis.client.keys()) == kept | {b"disa:sink"}


def test_a_full_redis_takes_nothing_and_says_so(redis, run):
    store, epoch = run(joined(redis.url))
    redis.client.config_set("maxmemory", 1)
    with pytest.raises(DisaError, match="maxmemory"):
        run(store.write(epoch, put(0, b"x")))
    redis.client.config_set("maxmemory", 0)
    assert run(store.join("topics", 2)).share == {0: 0, 1: 0}


def test_a_cluster_is_refused(tmp_path, run):
    options = "--cluster-enabled", "yes", "--cluster-port", free_port()
    with RedisServer(tmp_path, *options) as node, pytest.raises(DisaError, match="is a cluster"):
        run(joined(node.url))


def test_tls_and_the_documented_acls(tmp_path, run, monkeypatch, caplog):
    signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    make_certificate(tmp_path, "ca", "-addext", "keyUsage=keyCertSign")
    make_certificate(tmp_path, "own", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    port = free_port()
    tls = "--tls-ca-cert-file ca.crt --tls-cert-file own.crt --tls-key-file own.key"
    files = {"ca": "ca.crt", "cert": "own.crt", "key": "own.key"}
    for name, file in files.items():
        monkeypatch.setenv(f"DISA_REDIS_{name.upper()}_FILE", str(tmp_path / file))
    (tmp_path / "password").write_text("hunter2\n")
    with RedisServer(tmp_path, "--tls-port", port, *tls.split()) as server:
        for line in blocks("serving.md", "text")[0].replace("PASSWORD", "hunter2").splitlines():
            server.client.execute_command("ACL", "SETUSER", *line.split()[1:])
        url = f"rediss://sink@127.0.0.1:{port}/1"
        store, epoch = run(joined(url, redis_password_file=tmp_path / "password"))
        assert run(store.write(epoch, put(0, b"x") + put(1, b""))) == [1, 2]
        run(store.withdraw(epoch, [0]))
        assert run(store.vouch(epoch, 1, (0, SOON, LIVE), {0: (2, SOON)})) > 0
        assert not run(store.has_evicted())
        for password, connected in [("hunter2", True), ("hunter3", False)]:
            with RedisClient(url.replace("sink", f"ad-server:{password}"), timeout_s=60) as client:
                assert client.connected == connected

        refused = disa("sink", "--redis", url.replace("sink", "sink:hunter3"), status=1)
        assert f"rediss://127.0.0.1:{port}/1 failed: invalid username-password" in refused.stderr
        assert "hunter" not in refused.stderr + refused.stdout + caplog.text
        with pytest.raises(DisaError, match="Hostname mismatch"):
            run(joined(url.replace("127.0.0.1", "localhost")))
        monkeypatch.delenv("DISA_REDIS_CA_FILE")
        with pytest.raises(DisaError, match="certificate verify failed"):
            run(joined(url))
