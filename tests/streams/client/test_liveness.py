import pytest

from disa_client.liveness import Liveness
from streams.messages.outputs import encode
from tests.streams.ops.records import NOW, learner, partition, worker

BEFORE = NOW - 40_000


def report(ts, *partitions, **changes):
    return worker(ts, **{"partitions": list(partitions), "table_partitions": 2} | changes)


def sound_ms(*statuses):
    workers = Liveness()
    for status in statuses:
        workers.take(encode(status), NOW)
    return workers.sound_ms


@pytest.mark.parametrize(
    ("latest", "wanted"),
    [
        (report(NOW, partition(1)), NOW),
        (report(NOW + 60_000, partition(1)), NOW),
        (learner(), BEFORE),
        (report(NOW, state="joining"), BEFORE),
        (report(NOW, partition(1, recovered=False)), BEFORE),
        (report(NOW, partition(1, reissuing=True)), BEFORE),
        (report(NOW, partition(1, untried=True)), BEFORE),
        (report(NOW, partition(1), progress_ms=BEFORE - 9_000), BEFORE),
    ],
)
def test_the_partition_that_was_last_sound_longest_ago_decides(latest, wanted):
    earlier = report(BEFORE, partition(0), partition(1))
    assert sound_ms(earlier, report(NOW, partition(0)), latest) == wanted


def test_a_partition_that_was_never_heard_of_counts():
    assert sound_ms(report(NOW, partition(0))) == 0


def test_older_workers_do_not_say_how_many_partitions_there_are():
    assert sound_ms(report(NOW, partition(0), table_partitions=0)) == NOW
    assert sound_ms(report(NOW, partition(1), table_partitions=0)) == 0
