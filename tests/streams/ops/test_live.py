"""The ops commands, run as a user runs them, against one real worker."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from streams.process.children import environment
from streams.treatment import Treatment
from tests.support.deployment import FORKED, PATIENCE_S, Deployment, Process

SECRET = "never-to-be-seen"
DISA = [sys.executable, "-m", "streams"]


@pytest.fixture(scope="module")
def site(own_broker, tmp_path_factory):
    settings = {"holdout": 0.5, "spend_ceiling_ratio": 2, "stall_s": 24, "sasl_password": SECRET}
    with Deployment(own_broker.address, tmp_path_factory.mktemp("ops"), **settings) as site:
        site.worker = site.start("worker", "worker", "--http-port", 0, "--log-format", "json")
        site.url = ready(site, site.worker)
        yield site


def ready(site, process):
    def url():
        words = process.output().replace('"', " ").split()
        return next((word for word in words if word.startswith("http://127.0.0.1:")), None)

    address = site.until(url, "for the address")
    site.until(lambda: get(address + "/readyz")[0] == 200, "until ready")
    return address


def get(url):
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=PATIENCE_S) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def metrics(url):
    sums = Counter()
    for family in text_string_to_metric_families(get(url + "/metrics")[1]):
        for sample in family.samples:
            sums[sample.name] += sample.value
    return sums


def disa(site, *words, stdin=""):
    options = {"env": environment(site.settings), "timeout": PATIENCE_S, "text": True}
    return subprocess.run([*DISA, *words], input=stdin, capture_output=True, check=False, **options)


def visit(name, user, **click):
    common = {"id": name, "ts": round(time.time() * 1000), "user_id": user, "category_id": "hats"}
    shown = common | {"type": "impression", "bid": 1, "scenario": "home"}
    return shown, common | {"type": "click", "impression_id": name} | click


def test_a_dead_letter_is_counted_found_mended_and_sent_again(site):
    before, (shown, click) = metrics(site.url), visit("mend", "ann", cost="abc")
    site.send(shown, shown, click)
    site.until(lambda: (metrics(site.url) - before)["disa_events_in_total"] == 3)
    grown = metrics(site.url) - before
    assert [grown[f"disa_events_{n}_total"] for n in ("accepted", "duplicate", "refused")] == [
        1
    ] * 3
    assert grown["disa_latency_seconds_count"] == 3

    letters = disa(site, "tail", "dead-letters", "--no-follow", "--user", "ann").stdout
    assert json.loads(letters)["reason"] == "malformed"
    mended = letters.replace(r"\"abc\"", "2.5")
    refused = disa(site, "resend", "-", stdin=mended + letters)
    assert refused.returncode == 1
    assert "line 2: would be refused as malformed" in refused.stderr
    sent = disa(site, "resend", "-", "--skip-unmended", stdin=mended * 2 + letters)
    assert sent.stdout == "Sent 2; skipped 1.\n"
    site.until(lambda: (metrics(site.url) - before)["disa_events_in_total"] == 5)

    story = disa(site, "tail", "--user", "ann", "--since", "1h", "--no-follow")
    lines = [json.loads(line) for line in story.stdout.splitlines()]
    topics = Counter(line["topic"] for line in lines)
    assert [topics[name] for name in ("impressions", "clicks", "dead-letters")] == [2, 3, 1]
    assert [line["message"]["cost"] for line in lines if line["topic"] == "rewards"] == [2.5]
    assert "cost 2.50" in story.stderr


def test_on_a_terminal_tail_follows_in_words_until_interrupted(site):
    screen, terminal = pty.openpty()
    os.set_blocking(screen, False)
    seen, user = bytearray(), "eve\x1b[2J"

    def shows(words):
        with suppress(OSError):
            seen.extend(os.read(screen, 65_536))
        return words.encode() in seen

    command = [*DISA, "tail", "rewards", "--user", user, "--since", "1h"]
    tail = subprocess.Popen(command, env=environment(site.settings), stdout=terminal)
    try:
        site.until(lambda: shows("Total: rewards 0"))
        site.send(*visit("tail", user), *visit("other", "bob"))
        site.until(lambda: shows("Total: rewards 1, cost 1.00"))
        tail.send_signal(signal.SIGINT)
        assert tail.wait(PATIENCE_S) == 0
    finally:
        tail.kill()
        os.close(screen)
        os.close(terminal)
    assert r"eve\x1b[2J / hats  click in home at δ=1  cost 1.00" in seen.decode()
    assert b"\x1b[2J" not in seen


def test_the_guard_drops_an_overspending_policy_to_shadow(site):
    def modes():
        return [each["value"] for each in site.read("control") if each["setting"] == "mode"]

    arms, users = (
        Treatment.of(site.settings, offline=True).arms,
        [f"u{number}" for number in range(1_000)],
    )
    monitor = Process(
        ["dashboard", "--port", 0], site.settings, site.folder / "page.log", "streams"
    )
    site.processes.append(monitor)
    url = ready(site, monitor)
    site.send(*[event for user in users for event in visit("even", user)])
    site.until(lambda: metrics(url)["disa_cost_total"] >= len(users))
    assert metrics(url)["disa_spend_ratio"] == pytest.approx(1, abs=0.2)
    site.until(lambda: site.status(monitor))
    healthy = disa(site, "status")
    assert (healthy.returncode, modes()) == (0, []), healthy.stdout
    assert "times the holdout per user" in healthy.stdout
    lift = json.loads(disa(site, "lift", "--json").stdout)
    assert lift["cost"]["low"] < 0 < lift["cost"]["high"]
    assert lift["cost"]["holdout"] == pytest.approx(1, abs=0.1)

    treated = [user for user in users if arms.of(user) == "treatment"]
    site.send(*[event for user in treated for event in visit("dear", user, cost=4)])
    site.until(lambda: site.status(site.worker)["mode"] == "shadow", "for the guard")
    site.until(lambda: metrics(url)["disa_spend_tripped"] == 1)
    unhealthy = disa(site, "status", "--json")
    assert unhealthy.returncode == 1
    assert "the ceiling is 2" in json.loads(unhealthy.stdout)["tripped"]
    assert set(modes()) == {"shadow"}

    assert disa(site, "mode", "live").returncode == 0
    site.until(lambda: json.loads(get(url + "/view.json")[1])["report"]["mode"] == "live")
    assert metrics(url)["disa_spend_tripped"] == metrics(url)["disa_spend_alert"] == 0
    said = [get(url + path)[1] for path in ("/", "/view.json", "/metrics")]
    assert monitor.stop() == 0
    assert SECRET not in "".join([*said, monitor.output(), site.worker.output(), healthy.stdout])
    assert modes()[-1] == "live"


def test_the_learner_serves_probes_and_metrics(site):
    learner = site.start("learner", "learner", "--http-port", 0)
    assert "disa_learner_rounds_total" in metrics(ready(site, learner))
    assert learner.stop() == 0


def test_looking_at_the_wrong_place_is_an_error_and_creates_nothing(broker, tmp_path):
    with Deployment(broker.address, tmp_path) as empty:
        result = disa(empty, "status")
        assert result.returncode == 1
        assert f"has no topic {empty.settings.topic('status')}" in result.stderr
        topics = empty.admin.list_topics(timeout=PATIENCE_S).topics
        assert not any(name.startswith(empty.settings.topic_prefix) for name in topics)


def test_healthz_fails_while_kafka_is_frozen_and_the_log_is_json(site, own_broker):
    os.kill(own_broker.pid, signal.SIGSTOP)
    try:
        site.until(lambda: get(site.url + "/healthz")[0] == 503)
        assert get(site.url + "/readyz")[0] == 503
    finally:
        os.kill(own_broker.pid, signal.SIGCONT)
    site.until(lambda: get(site.url + "/healthz")[0] == 200)
    entries = [json.loads(line) for line in site.worker.output().splitlines()]
    assert "running, with model None" in [entry["message"] for entry in entries]


def test_the_page_shows_the_true_lag_and_an_outage_and_recovers(site, own_broker, browser):
    brief = site.settings.model_copy(update={"stall_s": 5})
    monitor = Process(["dashboard", "--port", 0], brief, site.folder / "outage.log", FORKED)
    site.processes.append(monitor)
    page = browser.new_page()
    page.goto(ready(site, monitor))
    assert site.worker.stop() == 0
    site.send(*[visit("unread", f"u{number}")[0] for number in range(77)])
    expect(page.locator("#lag")).to_contain_text("all inputs 77")
    expect(page.locator("#rates")).to_contain_text("events 0")

    own_broker.kill()
    killed_s = time.monotonic()
    expect(page.locator("#health")).to_have_text("Kafka does not answer")
    print(f"the outage showed after {time.monotonic() - killed_s:.1f} s")
    page.reload()
    expect(page.locator("#findings")).to_contain_text("these figures are old")
    site.until(lambda: "keeps trying" in monitor.output(), "for the monitor's patience to end")
    own_broker.start()
    site.worker = site.start(module=FORKED)
    expect(page.locator("#health")).to_have_text("Healthy", timeout=1_000 * PATIENCE_S)
    expect(page.locator("#lag")).to_contain_text("all inputs 0")
    assert monitor.stop() == 0
    assert "Traceback" not in monitor.output()
