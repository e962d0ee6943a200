"""Every role under TLS and SASL, with only the ACLs of `disa acls` and no right to make topics."""

import json
import subprocess
import sys
import traceback
from contextlib import suppress
from urllib.request import urlopen

import pytest
from confluent_kafka import Producer

from disa_client.wall_clock import now_ms
from streams.broker import free_port
from streams.client import Client
from streams.errors import DisaError
from streams.provisioning.acls import acls_by_role
from streams.settings import Settings, load
from tests.streams.rollout.harness import MODEL, PATIENCE_S, Site, disa, validator, write_config
from tests.streams.rollout.secure_broker import SecureBroker

pytestmark = pytest.mark.broker

ROLES = list(acls_by_role(Settings()))
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with SecureBroker(tmp_path_factory.mktemp("secure"), ROLES) as running:
        running.add_scram_users()
        yield running


@pytest.fixture(scope="module")
def site(kafka):
    quick = {"window_s": 2, "grace_s": 0.5, "idle_s": 0.5, "learn_every_s": 0.5}
    with Site(kafka.address, kafka.folder, requests=True, replication_factor=1, **quick) as site:
        script = [site.run("acls", role, "--principal", f"User:{role}") for role in ROLES]
        kafka.run_script("".join([*script, site.run("topics", "--commands")]))

        def is_ready():
            with suppress(DisaError):
                return site.run("topics")

        site.wait(is_ready)  # the broker takes changes in order, and the topics came last
        yield site


@pytest.fixture(scope="module")
def login(kafka, site):
    """Gives the config file of a role."""

    def config(role, protocol="SASL_SSL", **changes):
        secret = kafka.folder / f"{role}.password"
        secret.write_text(kafka.passwords[role] + "\n")
        values = site.values | {
            "broker": kafka.addresses[protocol],
            "security_protocol": protocol,
            "ssl_ca_file": str(kafka.folder / "ca.crt"),
            "sasl_mechanism": "SCRAM-SHA-512",
            "sasl_username": role,
            "sasl_password_file": str(secret),
        }
        return write_config(kafka.folder / f"{role}.toml", values | changes)

    return config


def ad_server_producer(kafka):
    return Producer(
        {
            "bootstrap.servers": kafka.addresses["SASL_SSL"],
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(kafka.folder / "ca.crt"),
            "sasl.mechanism": "PLAIN",
            "sasl.username": "ad-server",
            "sasl.password": kafka.passwords["ad-server"],
            "enable.idempotence": True,
        }
    )


def event(user):
    return {"id": user, "ts": now_ms(), "user_id": user, "category_id": "c", "bid": 1, "price": 9}


def test_the_whole_system_runs_with_each_role_s_acls_alone(kafka, site, login, tmp_path, redis):
    printed = []

    def run(role, *arguments):
        printed.append(disa(*arguments, "--config", login(role)))
        return printed[-1]

    def start(role, mechanism, *command):
        secret = {"sasl_password": kafka.passwords[role], "sasl_password_file": "absent"}
        settings = load(login(role, sasl_mechanism=mechanism), **secret)  # through the environment
        return site.start(*command, settings=settings)

    port = free_port()
    run("operator", "topics")
    run("operator", "models", "publish", MODEL)
    start("worker", "SCRAM-SHA-512", "worker")
    start("learner", "SCRAM-SHA-256", "learner")
    start("monitor", "PLAIN", "dashboard", "--port", str(port))
    start("sink", "SCRAM-SHA-512", "sink", "--redis", redis.url)
    site.wait_for_workers(1)
    site.wait(lambda: [s for s in site.statuses("sink") if s["state"] == "serving"])

    with Client(login("ad-server")) as client:
        producer = ad_server_producer(kafka)
        for user in map(str, range(30)):
            for role in ("impressions", "clicks"):
                producer.produce(site.settings.topic(role), json.dumps(event(user)))
        producer.produce(site.settings.topic("purchases"), "not JSON")

        def has_action():  # an action lasts one short window, so the user keeps coming back
            visit = event("regular") | {"id": now_ms()}
            for role in ("impressions", "clicks"):  # like the others, or the learner sees a drift
                producer.produce(site.settings.topic(role), json.dumps(visit))
            assert producer.flush(PATIENCE_S) == 0
            return client.lookup("regular", "c", "home", now_ms()).action_id

        site.wait(has_action)
    site.wait(lambda: len(site.read("trajectories")) > 30 and len(site.read("models")) > 1)
    site.wait(lambda: site.statuses("monitor"))

    assert len(run("viewer", "tail", "rewards", "--no-follow").splitlines()) >= 30
    status = json.loads(run("viewer", "status", "--json"))
    assert status["healthy"]
    assert "retention_unwatched" not in [finding.get("kind") for finding in status["findings"]]
    assert json.loads(run("viewer", "lift", "--json"))
    assert "learner" in run("viewer", "models", "list")
    run("viewer", "export", "kafka", "--out", tmp_path / "export", "--format", "jsonl")
    run("viewer", "train", "kafka", "--out", tmp_path / "model.json")
    assert "1 of 1" in run("operator", "mode", "shadow")
    assert "mode: shadow" in run("viewer", "mode")
    assert "1 of 1" in run("operator", "models", "rollback", 1)
    for command in ("show", "pin", "unpin", "refit"):
        run("operator", "models", command)
    (letter,) = site.wait(lambda: site.read("dead-letters"))
    (tmp_path / "mended").write_text(json.dumps(letter | {"event": event("mended")}))
    run("operator", "resend", tmp_path / "mended")
    (tmp_path / "log.jsonl").write_text(json.dumps(event("logged") | {"type": "click"}))
    run("operator", "send", tmp_path / "log.jsonl")
    site.wait(
        lambda: {"mended", "logged"} <= {reward["user_id"] for reward in site.read("rewards")}
    )

    for path in ("", "metrics", "healthz"):
        with urlopen(f"http://127.0.0.1:{port}/{path}") as page:
            printed.append(page.read().decode())
    for status in site.read("status"):
        validator("status").validate(status)
    for child in list(site.children):
        site.stop(child)
        assert child.process.returncode == 0
        printed.append(child.log.read_text())
        assert "Authoriz" not in printed[-1]
    everything = "".join(printed) + json.dumps(site.read("status"))
    assert not [password for password in kafka.passwords.values() if password in everything]


def test_a_replay_needs_rights_to_its_own_topics_only(kafka, login, tmp_path):
    (tmp_path / "log.jsonl").write_text(json.dumps(event("u") | {"type": "impression"}))
    where = ["--broker", kafka.addresses["SASL_SSL"], "--config", login("replay")]
    disa("replay", tmp_path / "log.jsonl", "--out", tmp_path / "run", "--no-learn", *where)
    assert json.loads((tmp_path / "run/summary.json").read_text())["trajectories"] == 1


@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [
        *(("SASL_SSL", name) for name in MECHANISMS),
        ("SASL_PLAINTEXT", "SCRAM-SHA-256"),
        ("SSL", ""),
    ],
)
def test_the_client_connects_every_way(kafka, login, protocol, mechanism):
    stem = kafka.folder / "ad-server"
    own = {"ssl_cert_file": f"{stem}.crt", "ssl_key_file": f"{stem}.key"}
    how = {"sasl_mechanism": mechanism} if mechanism else own
    # The worker of an earlier test may have stopped some time ago.
    with Client(login("ad-server", protocol, **how), max_silence_s=3_600) as client:
        assert client.connected


def test_a_role_cannot_do_another_s_work(site, login):
    before = site.run("mode").splitlines()[0]
    for role, command, cause in [
        ("viewer", ["mode", "live"], "may not write to any topic.*disa acls"),
        ("ad-server", ["mode", "live"], "TopicAuthorizationFailed"),
        ("viewer", ["models", "publish", MODEL], "TransactionalIdAuthorizationFailed"),
        ("monitor", ["models", "publish", MODEL], "may not read .*disa.erasures"),
        ("ad-server", ["models", "list"], "disa.models that this user may see"),
    ]:
        with pytest.raises(DisaError, match=cause):
            disa(*command, "--config", login(role))
    assert site.run("mode").splitlines()[0] == before


def test_a_worker_names_the_topic_that_it_may_not_make(login, tmp_path):
    config = login("worker", topic_clicks="other.clicks")
    command = [
        sys.executable,
        "-m",
        "streams",
        "worker",
        "--config",
        config,
        "--data-dir",
        tmp_path,
    ]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    assert ended.returncode == 1
    assert "other.clicks is missing or hidden, and cannot be made" in ended.stderr


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_is_named_but_not_shown(login, monkeypatch, caplog, mechanism):
    monkeypatch.setenv("DISA_SASL_PASSWORD", password := "not-the-password")
    with pytest.raises(DisaError, match="refused the name or password") as raised:
        disa("mode", "--config", login("operator", sasl_mechanism=mechanism))
    assert password not in caplog.text + "".join(traceback.format_exception(raised.value))


def test_other_failures_to_connect_name_their_cause(kafka, login):
    by_name = kafka.addresses["SASL_SSL"].replace("127.0.0.1", "localhost")
    for protocol, changes, cause in [
        ("SASL_SSL", {"ssl_ca_file": str(kafka.folder / "stranger.crt")}, "not trusted"),
        ("SASL_SSL", {"broker": by_name}, "Hostname mismatch"),
        ("SASL_SSL", {"security_protocol": "PLAINTEXT"}, "security_protocol"),
        ("SASL_PLAINTEXT", {"sasl_mechanism": "PLAIN"}, "does not offer"),
        ("SSL", {}, "ssl_cert_file"),
    ]:
        with pytest.raises(DisaError, match=cause):
            Client(login("ad-server", protocol, **changes)).start()
