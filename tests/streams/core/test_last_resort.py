"""A record at which workers die is set aside, and nothing else is."""

import json
from collections import deque
from contextlib import suppress

import pytest

from streams.core.deaths import NOTE_BYTES, Deaths
from streams.core.repartition import router
from streams.core.state.store import MemoryStore
from streams.core.steps import StepMaker
from streams.errors import Bug
from streams.settings import load
from tests.support.logs import impression
from tests.support.pipeline import Pipeline, open_partition


@pytest.fixture
def pipeline():
    pipeline = Pipeline(load(partitions=1), [0, 1, 1, 1])
    for name in ("before", "deadly", "after"):
        pipeline.produce(impression(name, 0, name))
    return pipeline


def test_one_that_kills_the_decoder(pipeline, monkeypatch):
    screen, note = router.screen, bytearray(NOTE_BYTES)
    monkeypatch.setattr(
        router, "screen", lambda k, raw, t: 1 / 0 if b"deadly" in raw else screen(k, raw, t)
    )
    for deaths in range(3):
        pipeline.restart_ingest(dict.fromkeys(pipeline.inputs, 0))
        pipeline.router.deaths = Deaths(note)
        with suppress(ZeroDivisionError), pipeline.router.deaths.watching():
            pipeline.tick()
        assert bool(pipeline.outputs["actions"]) == (deaths == 2)
    assert [letter["reason"] for letter in pipeline.outputs["dead-letters"]] == ["poison"]
    assert len(pipeline.outputs["actions"]) == 2


def test_one_that_kills_the_engine(pipeline, monkeypatch):
    add = StepMaker.add_impression

    def deadly(self, key_state, *others):
        return 1 / 0 if key_state.user_id == "deadly" else add(self, key_state, *others)

    monkeypatch.setattr(StepMaker, "add_impression", deadly)
    for source in pipeline.positions:
        pipeline.fetch(source)
    pipeline.route()
    store, note, published, deaths = MemoryStore(), bytearray(NOTE_BYTES), [], 0
    while deaths < 9:
        partition = open_partition(pipeline.settings, store, deaths=Deaths(note))
        inbox = deque(enumerate(pipeline.topic[0]))
        try:
            while inbox:
                store.write((batch := partition.process(inbox)).changes)
                published += [json.loads(v) for some in batch.records.values() for _, v in some]
            break
        except Bug:
            deaths += 1
    assert [each.get("user_id") or each["reason"] for each in published] == [
        "before",
        "poison",
        "after",
    ]
    assert deaths == 3
