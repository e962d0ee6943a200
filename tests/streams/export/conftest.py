"""Small simulated logs, their models, and the command run in process."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import orjson
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from disa.learn import LearnConfig, fit_estimator
from disa.steps import Trajectories
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from streams.cli.main import app

KINDS = {
    "requests": LearnConfig(requests=True),
    "impressions": LearnConfig(requests=False),
    "unreported": LearnConfig(requests=False),
    "paper": LearnConfig(requests=True, recipe="paper", ad_features=True),
}
PLAIN = ("shown", "clicks", "purchases", "bid", "price", "delta", "cost", "revenue", "reward")
NULLABLE = ("propensity", "next_delta", "next_propensity")


def as_records(data, beliefs):
    """Spread over three days and out of order; every seventh is capped."""
    rows = iter(range(len(data.ts_ms)))

    def step(row, shift_ms):
        return {
            "id": f"s{row}",
            "ts": int(data.ts_ms[row]) + shift_ms,
            "scenario": data.scenario_names[data.scenario[row]],
            **{name: getattr(data, name)[row].item() for name in PLAIN},
            **{n: None if np.isnan(v := getattr(data, n)[row].item()) else v for n in NULLABLE},
            "belief": beliefs[row].tolist(),
            "model": 1,
            "action_id": f"a{row}" if data.reported[row] else None,
            **({} if data.ads is None else {"ads": [None, *data.ads[row, 1:].tolist()]}),
        }

    return [
        {
            "v": 1,
            "id": f"t{number}",
            "user_id": f"u{number}",
            "category_id": "c",
            "arm": data.arm[number],
            "end": "window" if number % 7 else "cap",
            "steps": [step(next(rows), number % 3 * 86_400_000) for _ in range(length)],
        }
        for number, length in enumerate(data.lengths)
    ]


@cache
def simulated(kind, episodes=120):
    config, rng = KINDS[kind], np.random.default_rng(0)
    data = log_trajectories(
        REFERENCE, episodes, 0, requests=config.requests, exploration=0.6, holdout=0.2
    )
    steps = len(data.ts_ms)
    data = replace(data, delta=np.where(rng.random(steps) < 0.04, 3.0, data.delta))
    if kind == "unreported":
        data = replace(data, reported=np.zeros(steps, bool), delta=np.ones(steps))
    if config.ad_features:
        data = replace(data, ads=np.where(np.arange(16), rng.random((steps, 16)), np.nan))
    model = fit_estimator(None, data.take(np.arange(40)), config, 0).model
    return as_records(data, model.beliefs(data)), model


@pytest.fixture
def write_log(tmp_path):
    def write(records, model=None, name="run"):
        folder = tmp_path / name
        folder.mkdir()
        lines = [orjson.dumps(record) + b"\n" for record in records]
        (folder / "trajectories.jsonl").write_bytes(b"".join(lines))
        if model is not None:
            (folder / "model.json").write_bytes(model.dumps())
        return folder

    return write


@pytest.fixture
def make_run(write_log):
    """A folder as a replay leaves it, with what it holds."""

    def make(kind="requests", episodes=120):
        records, model = simulated(kind, episodes)
        data = Trajectories.from_records(records)
        path = write_log(records, model)
        return SimpleNamespace(path=path, records=records, model=model, data=data)

    return make


@pytest.fixture(params=KINDS)
def run(request, make_run):
    return make_run(request.param)


@pytest.fixture
def disa():
    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return invoke


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr("streams.export.batch.BATCH_STEPS", 150)


@pytest.fixture
def read_rows():
    """Reads the folder as a trainer would, with nothing of ours."""

    def read(folder):
        return pq.read_table(folder).sort_by([("trajectory", "ascending"), ("step", "ascending")])

    return read
