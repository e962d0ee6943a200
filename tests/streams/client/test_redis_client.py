import json
import signal

import pytest

from benchmarks.redis_server import until
from disa_client.redis_connection import redis_target
from streams.client import RedisClient
from streams.errors import DisaError
from streams.settings import load
from tests.support.paths import FIXTURES

STORED = [json.loads(line) for line in (FIXTURES / "redis-v1.jsonl").read_bytes().splitlines()]
T = 1_760_000_000_000
SERVED = (10, "9f3c1a7e52d0b644")


def fill(redis):
    for record in STORED:
        redis.client.set(record["key"], record["value"])


@pytest.mark.slow
def test_values_of_version_1_are_read_with_one_mget_a_call(redis):
    fill(redis)
    candidates = [{"category_id": c, "bid": bid} for c, bid in [(8, 3), ("c7", 1), ("c7", 0.1)]]
    with RedisClient(redis.url, timeout_s=60) as client:
        assert client.lookup("u1", "c7", "home", T) == SERVED
        ads = client.rank("u1", candidates, "home", T)
    assert [(ad["bid"], ad["delta"]) for ad in ads] == [(1, 10), (3, 2), (0.1, 10)]
    assert ads[1]["action_id"].startswith("default-")
    assert redis.client.info("commandstats")["cmdstat_mget"]["calls"] == 2


@pytest.mark.slow
def test_every_failure_gives_one_until_it_is_over(redis, caplog):
    def lookup():
        return client.lookup("u1", "c7", "home", T)

    fill(redis)
    with RedisClient(redis.url, timeout_s=0.1) as client:
        until(lambda: lookup() == SERVED and client.connected)
        redis.process.send_signal(signal.SIGSTOP)
        before = client.failures
        assert {lookup() for _ in range(200)} == {(1, None)}
        assert (client.failures - before, client.connected) == (200, False)
        redis.process.send_signal(signal.SIGCONT)
        until(lambda: lookup() == SERVED)
        assert redis.client.info("commandstats")["cmdstat_mget"]["calls"] < 100

        redis.kill()
        ads = client.rank("u1", [{"category_id": "c7"}], "home", T)
        assert ads == [{"category_id": "c7", "delta": 1, "action_id": None}]
        redis.start()
        fill(redis)
        until(lambda: lookup() == SERVED)

        assert client.lookup("\ud800", "c7", "home", T) == (1, None)
        redis.client.set('disa:action:["u1","c7"]', b"\xff")
        until(lambda: lookup() == (1, None) and client.invalid)
    assert f"δ is 1, as Redis at {redis.url}/0 failed" in caplog.text


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("hunter2", "write redis://HOST"),
        ("http://:hunter2@localhost", "write redis://HOST"),
        ("redis://:hunter2", "write redis://HOST"),
        ("redis://:hunter2/x@localhost", "percent-encoded"),
        ("redis://hunter2:1/x@localhost", "percent-encoded"),
        ("redis://hunter2:1#x@localhost", "percent-encoded"),
        ("redis://:[hunter2@localhost", "percent-encoded"),
        ("redis://localhost/hunter2", "write redis://HOST"),
        ("redis://localhost?password=hunter2", "takes no options"),
        (None, "no Redis is named"),
    ],
)
def test_a_bad_url_is_an_error_that_does_not_repeat_it(url, cause):
    with pytest.raises(DisaError, match=cause) as error:
        RedisClient(url)
    assert "hunter2" not in str(error.value)
    assert error.value.__cause__ is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('redis_url = "redis://:hunter2@localhost"', "does not belong"),
        ('redis_password = "hunter2"', "does not belong"),
        ('redis_url = "redis://localhost"\nredis_password_file = "hunter2"', "redis_password_file"),
        ('redis_url = "redis://localhost"\nredis_ca_file = "ca.crt"', "must begin rediss://"),
        ('redis_url = "rediss://localhost"\nredis_ca_file = "absent"', "cannot load redis_ca_file"),
        ('redis_url = "rediss://localhost"\nredis_key_file = "k"', "needs the setting redis_cert"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, cause):
    (tmp_path / "disa.toml").write_text(text)
    with pytest.raises(DisaError, match=cause) as error:
        RedisClient(config=tmp_path / "disa.toml")
    assert "hunter2" not in str(error.value)


def test_the_password_is_decoded_and_never_shown():
    settings = load(redis_url="redis://ann:hunter%2F2@[::1]/3")
    target = redis_target(settings, 1)
    assert (target.address, target.options["password"]) == ("redis://[::1]:6379/3", "hunter/2")
    assert "hunter" not in f"{settings!r} {target!r} {target.explain(OSError('AUTH hunter/2'))}"
