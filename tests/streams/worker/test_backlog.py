import asyncio

import pytest

from streams.core.deaths import Deaths
from streams.core.repartition.inputs import InputTopic
from streams.core.repartition.queues import QUEUE_BYTES, EndOffsets
from streams.core.repartition.watermark import END_OF_TIME
from streams.settings import load
from streams.worker import backlog
from streams.worker.backlog import Backlog
from streams.worker.ingest import Ingest


def answers(*given):
    """A question that may be asked only so often."""
    return list(reversed(given)).pop


@pytest.mark.parametrize(
    ("catching_up", "has_room", "waits"),
    [([False], [], 0), ([True] * 3, [True, True, False], 2), ([True, False], [True], 1)],
    ids=["live traffic", "until the inbox is full", "until ingest has caught up"],
)
def test_a_task_gathers_only_while_more_is_on_its_way(monkeypatch, catching_up, has_room, waits):
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    asyncio.run(Backlog(answers(*catching_up)).gather(answers(*has_room)))
    assert len(slept) == waits


def test_a_backlog_that_never_arrives_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(backlog, "_LONGEST_WAIT_S", 0.05)
    gathering = Backlog(lambda: True).gather(lambda: True)
    assert asyncio.run(asyncio.wait_for(gathering, 30)) is None


@pytest.mark.parametrize(("large", "at_once"), [(True, 2), (False, 8)])
def test_only_large_batches_take_turns(large, at_once):
    shared, running, counts = Backlog(lambda: False), set(), []

    async def batch(number):
        async with shared.turn(large=large):
            running.add(number)
            await asyncio.sleep(0)
            counts.append(len(running))
            running.remove(number)

    async def all_partitions():
        await asyncio.gather(*map(batch, range(8)))

    asyncio.run(all_partitions())
    assert (len(counts), max(counts)) == (8, at_once)


@pytest.mark.parametrize(
    ("unread", "queued_bytes", "expected"),
    [(5_000, 0, True), (40, 0, False), (5_000, QUEUE_BYTES, False)],
    ids=["a backlog", "one fetch of live traffic", "held by another worker"],
)
def test_ingest_is_catching_up_only_if_it_can_go_on(unread, queued_bytes, expected):
    settings, ends = load(), EndOffsets(unread, unread, 0)
    topic = settings.topic("clicks")
    callbacks = lambda *_: ends, lambda *_: END_OF_TIME, lambda: None
    ingest = Ingest(settings, {(topic, 0)}, {}, *callbacks, None, Deaths(), bounded=False)
    (queue,) = ingest._router.queues.values()
    ingest._router.topics = [InputTopic(topic, "click", 1)]
    queue.position, queue.queued_bytes = 0, queued_bytes
    assert ingest.catching_up() is expected
