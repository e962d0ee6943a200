"""What managed clusters ask for: OAuth, sessions that expire, and topics without some settings."""

import asyncio
import json
import threading
import time
from base64 import b64encode, urlsafe_b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from pydantic import SecretStr

from disa_client import RedisClient
from streams.broker import LocalBroker, free_port
from streams.errors import DisaError
from streams.kafka import topics
from streams.settings import load
from tests.support.deployment import FORKED, Deployment, Process
from tests.support.logs import impression

pytestmark = pytest.mark.broker

TOKEN_S = 6
_LOGIN = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule"


class Tokens(BaseHTTPRequestHandler):
    """Gives the unsigned tokens that Kafka's own test validator takes."""

    given = 0

    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        known = self.headers["Authorization"] == "Basic " + b64encode(b"disa:hunter2").decode()
        claims = {"sub": "disa", "iat": int(time.time()) - 1, "exp": int(time.time()) + TOKEN_S + 1}
        parts = [
            urlsafe_b64encode(json.dumps(p).encode()).rstrip(b"=")
            for p in ({"alg": "none"}, claims)
        ]
        self.send_response(200 if known and form == b"grant_type=client_credentials" else 401)
        self.end_headers()
        token = b".".join([*parts, b""]).decode()
        self.wfile.write(json.dumps({"access_token": token, "expires_in": TOKEN_S}).encode())
        Tokens.given += 1

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def managed(tmp_path_factory):
    listener = f"SASL_PLAINTEXT://127.0.0.1:{free_port()}"
    login = f'{_LOGIN} required unsecuredLoginStringClaim_sub="broker";'
    properties = {
        "listeners": listener,
        "advertised.listeners": listener,
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": login,
        "connections.max.reauth.ms": "3600000",
        "transaction.max.timeout.ms": "30000",
    }
    with (
        LocalBroker(tmp_path_factory.mktemp("kafka"), properties=properties) as kafka,
        ThreadingHTTPServer(("127.0.0.1", 0), Tokens) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield (
            kafka,
            {
                "broker": listener.partition("://")[2],
                "security_protocol": "SASL_PLAINTEXT",
                "sasl_mechanism": "OAUTHBEARER",
                "sasl_username": "disa",
                "sasl_password": SecretStr("hunter2"),
                "sasl_oauth_token_url": f"http://127.0.0.1:{server.server_port}/token",
            },
        )
        server.shutdown()


def test_a_deployment_outlasts_its_tokens_and_logs_no_error(managed, tmp_path):
    kafka, oauth = managed
    with Deployment(
        kafka.address, tmp_path, FORKED, partitions=1, transaction_timeout_s=20
    ) as site:
        worker = site.start(**oauth)
        site.until(lambda: site.running(worker))
        port, settings = free_port(), site.settings.model_copy(update=oauth)
        monitor = Process(["monitor", "--http-port", port], settings, tmp_path / "m.log", FORKED)
        site.processes.append(monitor)
        for number in range(3 * TOKEN_S):
            site.send(impression("i", 0, number))
            time.sleep(1)
        site.read_at_least("actions", 3 * TOKEN_S)
        assert Tokens.given > 4
        assert "ERROR" not in worker.output() + monitor.output()
        assert "retention_unwatched" not in httpx.get(f"http://127.0.0.1:{port}/metrics").text


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        ({}, "change the setting transaction_timeout_s"),
        ({"sasl_username": "eve"}, "cannot get a token"),
    ],
)
def test_a_refusal_names_the_setting(managed, tmp_path, wrong, words):
    kafka, oauth = managed
    with Deployment(kafka.address, tmp_path, FORKED, partitions=1) as site:
        worker = site.start(**oauth | wrong)
        assert worker.popen.wait(120) == 1
        assert words in worker.output()
        assert "hunter2" not in worker.output()


def test_a_topic_is_made_without_the_settings_that_kafka_refuses(
    managed, tmp_path, monkeypatch, caplog
):
    usual = topics._configuration
    with Deployment(managed[0].address, tmp_path) as site:
        monkeypatch.setattr(topics, "_configuration", lambda *a: usual(*a) | {"segment.bytes": 1})
        asyncio.run(topics.ensure_topics(site.settings, ["changelog"]))
        made = asyncio.run(topics.existing_topics(site.settings, ["changelog"]))["changelog"]
        assert (made.configuration["cleanup.policy"], "segment.bytes" in caplog.text) == (
            "compact",
            True,
        )
        monkeypatch.setattr(topics, "_configuration", lambda *_: {"cleanup.policy": "never"})
        with pytest.raises(DisaError, match=r"refuses the topic .*cleanup.policy=never"):
            asyncio.run(topics.ensure_topics(site.settings, ["models"]))


def test_the_variables_that_kubernetes_sets_for_a_service_are_no_settings(monkeypatch):
    links = {
        "PORT": "tcp://10.0.0.1:9464",
        "SERVICE_HOST": "10.0.0.1",
        "PORT_9464_TCP_PROTO": "tcp",
    }
    for service in ("MONITOR", "HTTP", "REDIS"):
        for name, value in links.items():
            monkeypatch.setenv(f"DISA_{service}_{name}", value)
    assert load().http_port is None
    RedisClient("redis://127.0.0.1:1").close()
