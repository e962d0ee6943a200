import os
from dataclasses import replace
from functools import cache

import pytest

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def model_file(tmp_path_factory):
    """Gives the path of a small model with a policy, trained on the reference world."""
    from disa.learn import LearnConfig, fit_estimator, train_policy
    from disa.study.play import log_trajectories
    from disa.study.world import REFERENCE

    @cache
    def make(recipe="funnel", requests=True, seed=0):
        data = log_trajectories(REFERENCE, 2_000, seed, requests=requests, exploration=0.6)
        config = LearnConfig(recipe=recipe, requests=requests, policy_steps=150)
        model = fit_estimator(None, data, config, seed).model
        model = replace(model, policy=train_policy(model, data, config, seed).policy)
        assert model.policy is not None
        path = tmp_path_factory.mktemp("model") / "model.json"
        path.write_bytes(model.dumps())
        return path

    return make


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real Kafka for the whole run. Tests share it, so each names its own topics."""
    from streams.broker import LocalBroker

    with LocalBroker(tmp_path_factory.mktemp("kafka")) as running:
        yield running
