"""The deployment files against the code. `deploy/check.sh` runs their own validators."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest
import yaml
from typer.main import get_command

from disa_client.kafka.connection import client_options
from streams.cli.main import app
from streams.ops.health.finding import Kind
from streams.ops.telemetry.metrics import METRICS
from streams.settings import load
from tests.support.paths import ROOT

DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
OURS = {name: service for name, service in COMPOSE.items() if "disa" in service["image"]}
WORKLOADS = {
    role: next(yaml.safe_load_all((DEPLOY / f"kubernetes/{role}.yaml").read_text()))
    for role in ("worker", "learner", "sink", "monitor")
}
GROUPS = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
ALERTS = {rule["alert"]: rule["expr"] for group in GROUPS for rule in group["rules"]}
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
QUERIES = [*ALERTS.values(), *(target["expr"] for panel in PANELS for target in panel["targets"])]


def parse_command(arguments):
    """The options, as the real command would read them."""
    name, *options = arguments
    return get_command(app).commands[name].make_context(name, options).params


def settings_from(environment, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return load()


def test_every_metric_label_and_value_in_a_query_exists():
    specs = [spec for role in METRICS.values() for spec in role]
    labels = {series: {*spec.labels, "instance", "le"} for spec in specs for series in spec.series}
    page = (ROOT / "docs/metrics.md").read_text()
    for query in QUERIES:
        names = re.findall(r"disa_\w+", query)
        assert names, query
        assert set(names) <= labels.keys(), query
        matched = re.findall(r'(\w+)!?="(\w+)"', query)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert {*grouped, *dict(matched)} <= set().union(*map(labels.get, names)), query
        assert all(f"`{value}`" in page for _, value in matched), query


def test_each_kind_of_finding_has_an_alert_that_gives_a_cure():
    rules = [rule for group in GROUPS for rule in group["rules"] if "disa_finding" in rule["expr"]]
    assert [re.search(r'kind="(\w+)"', rule["expr"])[1] for rule in rules] == list(get_args(Kind))
    assert all(rule["annotations"].keys() == {"summary", "description"} for rule in rules)


def test_the_runbook_has_every_alert():
    page = (ROOT / "docs/deployment.md").read_text()
    assert set(re.findall(r"`(Disa[A-Z]\w+)`", page)) == ALERTS.keys()


@pytest.mark.parametrize("name", OURS)
def test_a_compose_service_starts_in_shadow(name, monkeypatch):
    assert settings_from(OURS[name]["environment"], monkeypatch).mode == "shadow"
    assert parse_command(OURS[name]["command"])


def test_compose_publishes_on_loopback_and_scrapes_every_process():
    ports = [port for service in COMPOSE.values() for port in service.get("ports", [])]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}
    (job,) = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())["scrape_configs"]
    served = [f"{name}:{s['command'][-1]}" for name, s in OURS.items() if "healthcheck" in s]
    assert job["static_configs"][0]["targets"] == served
    sources = [v.partition(":")[0] for s in COMPOSE.values() for v in s.get("volumes", [])]
    assert len(set(sources)) == len(sources)
    assert all((DEPLOY / source).exists() for source in sources if source.startswith("."))


@pytest.mark.parametrize("role", WORKLOADS)
def test_a_pod_starts_in_shadow_as_the_image_s_user(role, monkeypatch):
    pod = WORKLOADS[role]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    lines = (DEPLOY / "kubernetes/settings.env").read_text().splitlines()
    environment = dict(line.split("=", 1) for line in lines)
    environment |= {variable["name"]: "someone" for variable in container["env"]}
    settings = settings_from(environment | {"DISA_SASL_PASSWORD": "x"}, monkeypatch)
    assert (settings.mode, settings.http_host) == ("shadow", "0.0.0.0")
    assert "ssl_context" in client_options(settings.model_copy(update={"ssl_ca_file": None}))
    mounts = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    assert {settings.ssl_ca_file.parent, settings.sasl_password_file.parent} <= mounts
    options = parse_command(container["args"])
    assert options.get("http_port", options.get("port")) == container["ports"][0]["containerPort"]
    assert Path(options.get("data_dir", "/tmp")) in mounts
    assert pod["enableServiceLinks"] is False
    user = re.search(r"^USER (\d+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)[1]
    assert pod["securityContext"]["runAsUser"] == int(user) != 0


def test_there_is_one_learner_and_workers_keep_their_volumes():
    learner = WORKLOADS["learner"]["spec"]
    assert (learner["replicas"], learner["strategy"]["type"]) == (1, "Recreate")
    assert WORKLOADS["worker"]["spec"]["volumeClaimTemplates"][0]["metadata"]["name"] == "data"


def test_the_image_copies_exactly_what_the_build_context_admits():
    copies = re.findall(r"^COPY ([^-].*) \S+$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    admitted = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert sorted(" ".join(copies).split()) == sorted(admitted)
    assert all((ROOT / path).exists() for path in admitted)
