import pytest

from streams.messages.status import SinkStatus
from tests.streams.ops.records import NOW, worker
from tests.streams.ops.test_status import status_of

REDIS = "redis://cache:6379/0"


def sink(name="s1", state="serving", ts=NOW, redis=REDIS, **changes):
    return SinkStatus(1, name, ts, state, redis, **changes)


@pytest.mark.parametrize(
    ("sinks", "healthy", "words"),
    [
        ([sink(lag=2), sink("s2", lag=3)], True, "is serving, with 2 sink(s) and a lag of 5"),
        ([sink(state="withheld", cause="no worker reports")], False, "δ = 1: no worker reports."),
        ([sink(ts=NOW - 60_000)], False, "δ = 1: no sink reports."),
        ([sink(), sink("s2", "withheld", cause="it failed")], True, "does not serve: it failed."),
        ([sink(), sink("s2", "starting", redis="redis://b:1/0")], False, "redis://b:1/0 get δ = 1"),
        ([sink(evicting=True)], False, "evicts keys"),
        ([sink(invalid=4)], True, "could not use 4 actions"),
        ([sink(state="stopped")], True, "Healthy."),
    ],
)
def test_status_tells_of_each_redis(sinks, healthy, words):
    outcome = status_of([worker(), *sinks])
    assert outcome.healthy == healthy
    assert words in outcome.text
