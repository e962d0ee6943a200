import os
import tempfile
from dataclasses import replace

import pytest

# Before NumPy or torch loads, here and in every child. Tests run side by side, so more threads
# would only spin.
for _library in ("OPENBLAS", "OMP", "MKL"):
    os.environ.setdefault(f"{_library}_NUM_THREADS", "1")

LONGEST_FIRST = (
    "test_demo.py",
    "test_three_topics.py",
    "test_faults.py",
    "test_worker.py",
    "test_outages.py",
    "test_tutorial.py",
    "test_security.py",
    "test_live.py",
    "test_local_broker.py",
)
"""A file runs whole in one process, so the long ones must not come last."""


def pytest_configure(config):
    from streams.kafka.mends import mend_aiokafka
    from tests.support.shared import FOLDER_VARIABLE

    mend_aiokafka()  # as `disa` does, for the tests that run its parts in this process
    if not hasattr(config, "workerinput"):  # xdist's workers inherit the variable
        folder = tempfile.TemporaryDirectory(prefix="disa-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ[FOLDER_VARIABLE] = folder.name


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if {"broker", "own_broker"} & set(item.fixturenames):
            item.add_marker("broker")
    rank = {name: place for place, name in enumerate(LONGEST_FIRST)}
    kafka = {item.path for item in items if item.get_closest_marker("broker")}
    items.sort(key=lambda item: (rank.get(item.path.name, len(rank)), item.path not in kafka))


@pytest.fixture(scope="session")
def model_file():
    """Gives the path of a small model with a policy, trained on the reference world."""
    from disa.learn import LearnConfig, fit_estimator, train_policy
    from disa.study.play import log_trajectories
    from disa.study.world import REFERENCE
    from tests.support.shared import shared_file

    def train(recipe, requests, seed):
        data = log_trajectories(REFERENCE, 2_000, seed, requests=requests, exploration=0.6)
        config = LearnConfig(recipe=recipe, requests=requests, policy_steps=150)
        model = fit_estimator(None, data, config, seed).model
        model = replace(model, policy=train_policy(model, data, config, seed).policy)
        assert model.policy is not None
        return model.dumps()

    def path(recipe="funnel", requests=True, seed=0):
        name = f"model-{recipe}-{requests}-{seed}.json"
        return shared_file(name, lambda: train(recipe, requests, seed))

    return path


@pytest.fixture(scope="session")
def broker():
    """One real Kafka for the whole run. Tests use it at once, so each names its own topics."""
    from tests.support.shared import shared_broker

    with shared_broker() as running:
        yield running


@pytest.fixture
def registry():
    from tests.support.registry import Registry

    with Registry() as running:
        yield running


@pytest.fixture(scope="module")
def own_broker(tmp_path_factory):
    """A real Kafka for one file, whose tests may kill or freeze it."""
    from streams.broker import LocalBroker

    kafka = LocalBroker(tmp_path_factory.mktemp("kafka"))
    kafka.start()
    yield kafka
    kafka.kill()


@pytest.fixture
def redis(tmp_path):
    """A real Valkey of the test's own. It starts in a moment."""
    from benchmarks.redis_server import RedisServer

    with RedisServer(tmp_path / "redis") as server:
        yield server
