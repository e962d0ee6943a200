"""What the commands decide before they reach Kafka."""

import shlex
import subprocess

import pytest

from disa_client.kafka.connection import client_options
from streams.errors import DisaError
from streams.kafka.topics import all_roles, wanted_topic
from streams.provisioning.acls import acls_by_role
from streams.provisioning.topics import topic_faults
from streams.settings import Settings
from tests.streams.rollout.harness import disa
from tests.streams.rollout.secure_broker import make_certificate
from tests.support.paths import ROOT


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["mode", "live", "--ramp", "101"], "ramp"),
        (["mode", "live", "--ramp", "nan"], "ramp"),
        (["mode", "off", "--reason", "a\nb"], "--reason"),
        (["mode", "off", "--broker", "kafka:port"], "HOST:PORT"),
        (["topics", "--create", "--commands"], "not both"),
        (["acls", "nobody"], "name a role: worker"),
        (["acls", "--principal", "User:a"], "name a role"),
        (["acls", "worker", "--principal", "a"], "User:"),
    ],
)
def test_bad_arguments_are_named(arguments, cause):
    with pytest.raises(DisaError, match=cause):
        disa(*arguments)


def test_a_principal_stays_one_word_of_the_shell():
    principal = "User:CN=a b,O=$(c);'d'"
    for line in disa("acls", "learner", "--principal", principal).splitlines():
        assert f"--allow-principal={principal}" in shlex.split(line)


def test_the_security_page_says_what_each_role_runs():
    page = (ROOT / "docs/security.md").read_text()
    roles = "".join(line.split("|")[1] for line in page.splitlines() if line.startswith("| `"))
    assert [role for role in acls_by_role(Settings()) if f"`{role}`" not in roles] == []


def test_only_a_replay_may_create_or_delete():
    for role, acls in acls_by_role(Settings()).items():
        reading_and_writing = {"Read", "Write", "Describe", "DescribeConfigs"}
        assert role == "replay" or {acl.operation for acl in acls} <= reading_and_writing


def test_topics_are_replicated_three_times_unless_told(monkeypatch):
    for line in disa("topics", "--commands").splitlines():
        assert {"--replication-factor=3", "--config=min.insync.replicas=2"} <= set(line.split())
    monkeypatch.setenv("DISA_REPLICATION_FACTOR", "2")
    monkeypatch.setenv("DISA_RETENTION_S", "60")
    (line,) = [line for line in disa("topics", "--commands").splitlines() if "rewards" in line]
    assert {"--replication-factor=2", "--config=retention.ms=60000"} <= set(line.split())


@pytest.mark.parametrize(
    ("role", "partitions", "changes", "fault"),
    [
        ("models", 1, {"cleanup.policy": "delete"}, "cleanup.policy = compact"),
        ("control", 1, {"cleanup.policy": "compact,delete"}, "cleanup.policy = compact"),
        ("changelog", 3, {}, "partitions = 8"),
        ("trajectories", 8, {"max.message.bytes": "1048588"}, "max.message.bytes"),
        ("actions", 8, {"retention.ms": "60000"}, "retention.ms"),
    ],
)
def test_a_topic_that_could_lose_data_is_found(role, partitions, changes, fault):
    wanted = wanted_topic(Settings(), role, 3)
    found = wanted._replace(partitions=partitions, configuration=wanted.configuration | changes)
    (text,) = topic_faults(Settings(), role, found)
    assert fault in text


def test_a_topic_may_keep_more_than_is_needed():
    for role in all_roles(Settings()):
        wanted = wanted_topic(Settings(), role, 3)
        found = wanted._replace(configuration=wanted.configuration | {"retention.ms": "-1"})
        assert not list(topic_faults(Settings(), role, found))


def test_unusable_secrets_are_named_and_never_repeated(tmp_path):
    make_certificate(tmp_path, "own")
    locking = ["openssl", "pkey", "-in", "own.key", "-aes256", "-passout", "pass:hunter2"]
    subprocess.run([*locking, "-out", "locked.key"], cwd=tmp_path, check=True)
    (tmp_path / "latin").write_bytes(b"hunter2\xff")
    for values, cause in [
        ({}, "DISA_SASL_PASSWORD"),
        ({"sasl_password_file": "hunter2"}, "No such file"),
        ({"sasl_password_file": tmp_path / "latin"}, "not UTF-8"),
        ({"broker": "me:hunter2@kafka:9092"}, "HOST:PORT"),
        ({"ssl_ca_file": tmp_path / "latin"}, "ssl_ca_file"),
        ({"ssl_key_file": tmp_path / "own.key"}, "needs the setting ssl_cert_file"),
        ({"ssl_cert_file": tmp_path / "own.crt", "ssl_key_file": tmp_path / "locked.key"}, "encr"),
    ]:
        with pytest.raises(DisaError, match=cause) as raised:
            client_options(Settings(security_protocol="SASL_SSL", sasl_username="me", **values))
        assert "hunter2" not in str(raised.value)
