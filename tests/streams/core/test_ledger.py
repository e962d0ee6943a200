"""An event reads and writes as little on a long trajectory as on a short one."""

import json
import random

import pytest

from streams.core.local import LocalEngine
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.core.result import Result
from streams.core.state.store import PAGE
from streams.models.files import read_model
from streams.serde.events import parse
from streams.serving import resolve
from streams.settings import load
from tests.support.logs import event, impression

SETTINGS = load(requests=True)


class Watched(LocalEngine):
    def __init__(self, model):
        super().__init__(SETTINGS, None, lambda _: None)
        self.serve(resolve(SETTINGS, read_model(model), offline=True))
        self.reads, get_many = [], self.store.get_many
        self.store.get_many = lambda keys: self.reads.extend(keys) or get_many(keys)

    def send(self, *events):
        parsed = [parse(one["type"], json.dumps(one).encode(), END_OF_TIME) for one in events]
        self.run(parsed, NO_WATERMARK, result := Result())
        return result

    def share_written(self, result):
        written = sum(len(row or b"") for row in result.changes.values())
        return written / sum(map(len, self.store.rows.values()))


def shown(numbers):
    return [impression(f"i{number}", number * 1_000) for number in numbers]


@pytest.fixture
def long_key(model_file):
    """200 steps, which came in batches of uneven size."""
    engine, rng, steps = Watched(model_file()), random.Random(0), shown(range(200))
    while steps:
        engine.send(*[steps.pop(0) for _ in range(min(len(steps), rng.randint(1, 9)))])
    return engine


def test_new_steps_and_clicks_on_the_last_two_read_no_page(long_key):
    for number in range(200, 220):
        clicks = [
            event("click", f"{number}-{back}", number * 1_000, impression_id=f"i{number - back}")
            for back in (0, 1)
        ]
        for one in (*shown([number]), *clicks):
            result = long_key.send(one)
            assert result.counts["attributed:click"] == (one["type"] == "click")
            assert long_key.share_written(result) < 0.25
    assert {key for key in long_key.reads if key[:1] != b"r"} == {b'k["u","c"]'}


@pytest.mark.parametrize("next_event", [*shown([5, 200]), event("purchase", "p", 300_000)])
def test_pages_that_a_new_model_reads_are_not_written_again(long_key, model_file, next_event):
    long_key.serve(resolve(SETTINGS, read_model(model_file(seed=1)), offline=True))
    result = long_key.send(next_event)
    assert any(key.startswith(PAGE) for key in long_key.reads)
    assert not any(key.startswith(PAGE) for key in result.changes)
    assert long_key.share_written(result) < 0.25


def test_waiting_feedback_moves_the_action_only_if_it_may_have_a_place(model_file):
    engine = Watched(model_file())
    engine.send(*shown([0]))
    for name in "ab":
        assert not engine.send(event("click", name, 9, impression_id="never")).records["actions"]


def test_a_stored_key_follows_a_change_of_the_arms(model_file):
    engine, arms = Watched(model_file()), []
    for number, changed in enumerate([{"ramp": 100}, {"ramp": 0}, {"holdout": 0.999}]):
        settings = load(requests=True, mode="live", **{"holdout": 0} | changed)
        engine.serve(resolve(settings, engine.serving.model, offline=True))
        ((_, action),) = engine.send(*shown([number])).records["actions"]
        arms.append(json.loads(action)["arm"])
    assert arms == ["treatment", "waiting", "holdout"]
