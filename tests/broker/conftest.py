import pytest

from streams.broker import LocalBroker


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """One real Kafka for the whole run. Tests share it, so each names its own topics."""
    with LocalBroker(tmp_path_factory.mktemp("kafka")) as running:
        yield running
