import json
import random
import time
from itertools import pairwise

import numpy as np

from tests.support.deployment import Deployment
from tests.support.logs import T0


def feed(site, rng, count):
    for _ in range(count):
        keen = rng.random() < 0.3
        steps = [
            {
                "ts": T0 + number * (5_000 if keen else 400_000),
                "scenario": rng.choice(["home", "feed"]),
                "clicks": int(rng.random() < (0.5 if keen else 0.05)),
            }
            for number in range(rng.randint(1, 6))
        ]
        record = {"v": 1, "id": str(rng.getrandbits(60)), "end": "window", "steps": steps}
        site.write("trajectories", json.dumps(record), partition=0)
    site.send()


def test_rounds_survive_kills_and_a_second_learner(broker, tmp_path):
    settings = {"learn_every_s": 0.05, "first_fit_trajectories": 500, "sample_trajectories": 1_000}
    rng = random.Random(0)
    with Deployment(broker.address, tmp_path, **settings) as site:
        site.create(trajectories=1)
        site.write("trajectories", b"not a trajectory")

        def feed_until(condition):
            site.until(lambda: feed(site, rng, 50) or time.sleep(0.2) or condition())

        def models_beyond(count):
            return lambda: len(site.records("models")) > count

        for _ in range(2):
            learner = site.start("learner")
            feed_until(models_beyond(len(site.records("models")) + 1))
            feed(site, rng, 50)
            time.sleep(rng.random() / 5)
            learner.kill()

        first = site.start("learner", "first")
        feed_until(models_beyond(len(site.records("models")) + 1))
        second = site.start("learner", "second")
        feed_until(lambda: not first.alive)
        assert first.popen.returncode == 1
        assert "another process has taken over" in first.output()

        def all_learned():
            return site.read("models")[-1]["lineage"]["offsets"] == {
                "0": len(site.records("trajectories"))
            }

        def dropped():
            return site.status(second).get("rounds", {}).get("dropped", 0)

        while not all_learned():  # a round that is dropped publishes no offsets
            before = dropped()
            feed(site, rng, 1)
            site.until(lambda before=before: all_learned() or dropped() > before)
        assert second.stop() == 0
        before = len(site.read("models"))
        restarted = site.start("learner", "third")
        site.until(lambda: site.status(restarted).get("sample"))
        assert site.status(restarted)["rounds"] == {}
        models = site.read("models")

    assert [model["version"] for model in models] == list(range(1, before + 1))
    for older, newer in pairwise(models):
        assert older["lineage"]["offsets"]["0"] < newer["lineage"]["offsets"]["0"]
        moved = np.subtract(newer["estimator"]["transition"], older["estimator"]["transition"])
        if newer["info"]["round"]["outcome"] != "fitted":  # a better fresh fit is adopted whole
            assert 0 < np.abs(moved).max() <= 0.01
    assert "blended" in [model["info"]["round"]["outcome"] for model in models]
