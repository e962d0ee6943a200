"""An event reads and writes as little on a long trajectory as on a short one."""

import json

import pytest

from streams.core.engine import Result
from streams.core.events import parse
from streams.core.local import LocalEngine
from streams.core.watermark import END_OF_TIME, NO_WATERMARK
from streams.models import read_model
from streams.settings import load
from tests.support.logs import event, impression


@pytest.mark.parametrize("backlog", [1, 100])
def test_new_steps_and_clicks_on_the_last_two_read_no_page(model_file, backlog):
    results, reads, settings = [], [], load(requests=True)
    engine = LocalEngine(settings, results.append)
    engine.serve(settings, read_model(model_file()))
    get_many = engine.store.get_many
    engine.store.get_many = lambda keys: reads.extend(keys) or get_many(keys)

    def send(*events):
        parsed = [parse(one["type"], json.dumps(one).encode(), END_OF_TIME) for one in events]
        engine.run([(one, b"", (0, 0)) for one in parsed], NO_WATERMARK, Result())

    send(*[impression(f"i{number}", number * 1_000) for number in range(backlog)])
    for number in range(backlog, 200):
        send(impression(f"i{number}", number * 1_000))
        send(event("click", f"a{number}", number * 1_000, impression_id=f"i{number}"))
        send(event("click", f"b{number}", number * 1_000, impression_id=f"i{number - 1}"))
    assert set(reads) == {b'k["u","c"]'}
    assert sum(result.counts["attributed:click"] for result in results) == 2 * (200 - backlog)
    whole = sum(map(len, engine.store.rows.values()))
    assert max(sum(map(len, result.changes.values())) for result in results[1:]) < whole / 4
