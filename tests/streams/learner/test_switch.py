"""From the funnel recipe to the censored one, with a target and a default plan, on real Kafka."""

import json
import subprocess
import sys
import time
from itertools import count

from streams.client import Client
from streams.process.children import environment
from tests.support.deployment import Deployment
from tests.support.logs import T0, event, impression
from tests.support.plans import MODEL


def test_a_published_model_switches_an_old_deployment(broker, tmp_path, model_file, monkeypatch):
    def disa(*arguments):
        command = [sys.executable, "-m", "streams", *map(str, arguments)]
        run = subprocess.run(
            command, env=environment(site.settings), capture_output=True, check=False
        )
        return (run.stdout + run.stderr).decode()

    def next_action(number):
        site.send(impression(f"i{number}", now + number))
        return site.read_at_least("actions", number + 1)[-1]

    def values(setting):
        return [each["value"] for each in site.read("control") if each["setting"] == setting]

    now, users = int(time.time() * 1000) - T0, count()
    with Deployment(broker.address, tmp_path, holdout=0.5) as site:
        old = site.start("worker", recipe="funnel")
        site.until(lambda: site.running(old))
        assert "Model 1 is live" in disa("models", "publish", model_file(requests=False))
        assert len(next_action(0)["belief"]) == 3
        assert old.stop() == 0

        worker = site.start("worker", spend_window_s=60, spend_period_s=6)
        site.until(lambda: site.running(worker))
        assert len(next_action(1)["belief"]) == 3
        assert "Model 2 is live" in disa("models", "publish", MODEL)
        assert len(next_action(2)["belief"]) == 6

        site.until(lambda: any(d["strategies"][-1]["plan"] for d in values("deal")))
        monkeypatch.setenv("DISA_TOPIC_PREFIX", site.settings.topic_prefix)
        with Client(broker=broker.address) as client:
            deltas = [client.lookup(f"new{n}", "c", "home", 0).delta for n in range(200)]
        assert 60 < deltas.count(10) < 120

        def periods():
            for user in (f"u{next(users)}" for _ in range(20)):
                click = event("click", "c", now + 9, user, impression_id="i")
                site.send(impression("i", now + 8, user), click)
            states = values("spend_control")
            return states and sum(p["measured"] for p in states[-1]["spend"]["periods"]) > 200

        site.until(periods)
        assert "for a target of 1; the multiplier is" in disa("status")
        assert json.loads(disa("status", "--json"))["spend"]["target"]["multiplier"] > 0
