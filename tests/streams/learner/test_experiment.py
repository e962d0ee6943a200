"""The experiment on real Kafka and Redis: its deal, and a ledger that outlasts its learner."""

import json
import random
import time

import numpy as np

from disa.causal.ledger import Ledger
from disa_client.control import ControlState
from streams.client import Client, RedisClient
from streams.learner.bookkeeper import Bookkeeper
from streams.stages import Stages
from tests.support.deployment import FORKED, Deployment, Process
from tests.support.logs import T0, event, impression
from tests.support.paths import FIXTURES
from tests.support.shop import write_config


def control_of(site):
    control = ControlState()
    for record in site.records("control"):
        control.take(record.key(), record.value())
    return control


def stored_ledger(site):
    parts = {record.key(): record.value() for record in site.records("ledger")}
    return Ledger.loads(parts[b"0"]) if parts else Ledger()


def test_the_deal_reaches_every_client_and_status_misses_it_in_an_ad_server(
    broker, redis, tmp_path
):
    with Deployment(broker.address, tmp_path, FORKED, redis_url=redis.url) as site:
        site.disa("topics", "--create")
        old = json.loads((FIXTURES / "control-v1.jsonl").read_text().splitlines()[0])
        site.write("control", old["value"], key=old["key"])
        site.send()
        worker = site.start()
        site.processes.append(Process(["sink"], site.settings, tmp_path / "sink.log", FORKED))
        site.until(lambda: control_of(site).get("stages"), "for the experiment")
        assert "default_plan" not in control_of(site).in_force
        config = write_config(tmp_path / "disa.toml", topic_prefix=site.settings.topic_prefix)

        def choices(client):
            return [client.lookup(n, "c", "home", int(time.time() * 1000)) for n in range(200)]

        with Client(config, broker.address) as ours, RedisClient(redis.url, config) as theirs:
            site.until(lambda: len(set(choices(ours))) == 4 and choices(theirs) == choices(ours))
            now = int(time.time() * 1000) - T0
            site.send(*[impression("i", now, user=f"u{n}") for n in range(100)])
            site.until(lambda: site.totals(worker)["default:missed"] > 20)
            printed = site.disa("status")
            assert "does not apply default plans" in printed
            assert "Forecast      Nothing is served yet" in printed
            site.disa("mode", "shadow")
            site.until(lambda: {c.delta for c in choices(ours) + choices(theirs)} == {1})
        site.until(lambda: control_of(site).get("stages")[-1].experiment.ramp == 0)


def test_the_ledger_survives_killed_learners_exactly(broker, tmp_path):
    settings = {"learn_every_s": 0.2, "grace_s": 0, "window_s": 2, "first_fit_trajectories": 10**6}
    with Deployment(broker.address, tmp_path, FORKED, holdout=0, **settings) as site:
        site.start()
        site.until(lambda: control_of(site).get("stages"), "for the experiment")
        rng = random.Random(0)
        for life in range(5):
            learner, counted = site.start("learner"), stored_ledger(site).counted
            sent = 0
            while stored_ledger(site).counted == counted or sent < 3:
                now, users = int(time.time() * 1000) - T0, [f"{life}-{sent}-{n}" for n in range(40)]
                for user in users:
                    key = user, rng.choice("abc")
                    site.write("impressions", json.dumps(impression("i", now, *key)))
                    site.write(
                        "clicks", json.dumps(event("click", "k", now, *key, impression_id="i"))
                    )
                site.send(*[event("purchase", "p", now, u, price=rng.randint(5, 9)) for u in users])
                sent += 1
                time.sleep(rng.uniform(0, 0.3))
            learner.kill()
        site.start("learner")
        count = len(site.records("purchases"))
        site.read_at_least("rewards", 2 * count)
        site.read_at_least("trajectories", count)
        books, stages = Bookkeeper(), Stages(control_of(site).get("stages"))
        books.take_rewards([record.value() for record in site.records("rewards")], stages)
        books.take_trajectories([record.value() for record in site.records("trajectories")], stages)
        books.settle()
        (wanted,) = books.ledger.periods()

        def is_exact():
            ledger = stored_ledger(site)
            if ledger.counted < count:
                return False
            rows = [0, *(ledger.categories[name] for name in books.ledger.categories)]
            return np.allclose(ledger.periods()[0].totals[rows], wanted.totals, rtol=1e-12, atol=0)

        assert books.ledger.counted == count
        site.until(is_exact, "for the ledger to equal the topics")
