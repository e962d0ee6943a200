import json
import logging
import re
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streams.errors import DisaError
from streams.messages.status import SinkStatus
from streams.ops.monitor.state import MonitorState
from streams.ops.monitor.view import monitor_samples
from streams.ops.telemetry.endpoints import service_routes
from streams.ops.telemetry.http import Response, Server
from streams.ops.telemetry.metrics import exposition, metric_names
from streams.ops.telemetry.probes import stalled, unready
from streams.ops.telemetry.samples import learner_samples, sink_samples, worker_samples
from streams.process.service import JsonFormatter
from streams.settings import Settings
from tests.streams.ops.records import (
    HOSTILE,
    NOW,
    aiming,
    learner,
    message,
    partition,
    reward,
    worker,
)
from tests.support.paths import FIXTURES, ROOT

SETTINGS = Settings(
    mode="live",
    ramp=100,
    spend_target="none",
)


def scraped(role, samples):
    families = text_string_to_metric_families(exposition(role, samples).decode())
    return [sample for family in families for sample in family.samples]


def monitor_scrape(scenarios):
    observer = MonitorState(Settings(spend_target=1), NOW)
    observer.take("models", [message((FIXTURES / "model-v2.json").read_bytes())], NOW)
    paid = [
        reward(SETTINGS, f"u{n}", 1.0, n % 2, scenarios[n % len(scenarios)]) for n in range(200)
    ]
    observer.take("rewards", paid, NOW)
    observer.take("status", [message(worker(spend=aiming(1)))], NOW)
    observer.take_backlog([], "it is not allowed")
    return scraped("monitor", monitor_samples(observer.view(NOW)))


def test_every_named_metric_is_served_and_documented():
    status = worker(
        partitions=[partition(totals={"state:0": 1, "unattributed_as:x": 1})], lost={"a[0]": 1}
    )
    last_round = {"log_likelihood": {"new": -1.5, "live": None}}
    served = scraped("worker", worker_samples(status, NOW)) + monitor_scrape(["home"])
    served += scraped("learner", learner_samples(learner(last_round=last_round)))
    served += scraped("sink", sink_samples(SinkStatus(1, "s1", NOW, "serving", "redis://r:1/0")))
    ours = {name for name in metric_names() if name.startswith("disa_")}
    assert {sample.name for sample in served if sample.name.startswith("disa_")} == ours
    page = (ROOT / "docs/metrics.md").read_text()
    documented = set(re.findall(r"^\| `(disa_\w+)`", page, re.MULTILINE))
    assert documented == {re.sub("_(bucket|sum|count)$", "", name) for name in ours}


def test_a_partition_in_recovery_reports_no_totals():
    status = worker(partitions=[partition(0, totals={"in": 7}), partition(1, recovered=False)])
    samples = scraped("worker", worker_samples(status, NOW))
    assert [(s.labels, s.value) for s in samples if s.name == "disa_events_in_total"] == [
        ({"partition": "0"}, 7)
    ]


def test_scenarios_stay_text_and_are_bounded():
    samples = monitor_scrape(HOSTILE + [f"s{number}" for number in range(100)])
    costs = [sample for sample in samples if sample.name == "disa_cost_total"]
    names = {sample.labels["scenario"] for sample in costs}
    assert names >= {*HOSTILE, "(other)"}
    assert (len(names), sum(sample.value for sample in costs)) == (33, 200)


@pytest.mark.parametrize(
    ("status", "healthy", "ready"),
    [
        (None, True, False),
        (worker(state="joining", progress_ms=NOW - 60_000), True, False),
        (worker(state="recovering"), True, False),
        (worker(), True, True),
        (worker(progress_ms=NOW - 46_000), False, False),
        (learner(state="learning"), True, True),
        (learner(NOW - 46_000), False, False),
    ],
)
def test_probes(status, healthy, ready):
    assert (stalled(status, SETTINGS, NOW) is None) == healthy
    assert (unready(status, SETTINGS, NOW) is None) == ready


def ask(url, method="GET"):
    try:
        with build_opener(ProxyHandler({})).open(Request(url, method=method), timeout=30) as answer:
            return answer.status, answer.read()
    except HTTPError as error:
        return error.code, error.read()


def test_the_server_is_on_loopback_and_read_only():
    with Server(SETTINGS.http_host, 0, service_routes("worker", lambda: None, SETTINGS)) as server:
        assert server.server_address[0] == "127.0.0.1"
        assert ask(server.url + "/healthz?probe=1") == (200, b"ok\n")
        assert ask(server.url + "/readyz") == (503, b"starting\n")
        assert ask(server.url + "/metrics", "HEAD") == (200, b"")
        assert ask(server.url + "/table/")[0] == 404
        assert {ask(server.url + "/metrics", m)[0] for m in ("POST", "PUT", "DELETE")} == {405}


def test_a_port_in_use_is_named():
    with Server("127.0.0.1", 0, {"/": lambda: Response(b"")}) as server:
        port = server.server_address[1]
        with pytest.raises(DisaError, match=f"port {port}: .*in use"):
            Server("127.0.0.1", port, {})


def test_a_json_log_entry_is_one_line_whatever_it_holds():
    try:
        raise ValueError("cause")
    except ValueError:
        record = logging.LogRecord("a", logging.ERROR, "", 0, "%s", (HOSTILE[2],), sys.exc_info())
    line = JsonFormatter().format(record)
    entry = json.loads(line)
    assert line.isprintable()
    assert (entry["level"], entry["message"]) == ("error", HOSTILE[2])
    assert entry["exception"].endswith("ValueError: cause")
