from pathlib import Path
from types import SimpleNamespace

import pytest

from streams.core.deaths import Deaths
from streams.core.partition import BatchResult
from streams.core.repartition.inputs import InputTopic
from streams.core.repartition.queues import QUEUE_BYTES, EndOffsets
from streams.core.repartition.watermark import END_OF_TIME
from streams.settings import load
from streams.worker import task
from streams.worker.beliefs import Beliefs
from streams.worker.group import FetchedRecords
from streams.worker.ingest import Ingest
from streams.worker.task import INBOX_BYTES, StreamTask


def task_with_a_bundle(number=0, size=100, rows=1):
    """Each of its batches changes so many rows, and leaves the bundle where it is."""
    made = StreamTask(number, SimpleNamespace(settings=load(), revision=0), Path(), *[None] * 4)
    batch = BatchResult(changes=dict.fromkeys(range(rows)))
    made.partition, made.compute = SimpleNamespace(unfinished=False), lambda _: batch
    bundle = SimpleNamespace(offset=0, value=bytes(size))
    made.take(FetchedRecords("events", number, [bundle], 1, 0, 0, []))
    return made


@pytest.mark.parametrize(
    ("gathering", "size", "ready"),
    [(False, 100, True), (True, 100, False), (True, INBOX_BYTES, True)],
    ids=["live traffic", "a backlog", "a full inbox"],
)
def test_a_task_gathers_only_while_more_is_on_its_way(gathering, size, ready):
    assert task_with_a_bundle(size=size).is_ready(gathering=gathering) is ready


def test_a_backlog_that_never_arrives_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(task, "_LONGEST_GATHERING_S", 0)
    assert task_with_a_bundle().is_ready(gathering=True)


@pytest.mark.parametrize(
    ("rows", "rounds"),
    [(30, [[0, 1, 2]] * 3), (600, [[0, 1], [2, 0], [1, 2]]), (5_000, [[0], [1], [2]])],
)
def test_small_batches_share_a_round_and_large_ones_take_turns(rows, rounds):
    tasks = {number: task_with_a_bundle(number, rows=rows) for number in range(3)}
    beliefs = Beliefs(load(), tasks, None, lambda: False)
    assert [list(beliefs._compute()) for _ in rounds] == rounds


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
