"""`disa evaluate`, on files."""

import json

import pytest
import typer
from typer.testing import CliRunner

from disa.arrays import first_rows
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from streams.cli import evaluate
from streams.errors import DisaError
from streams.models.files import write_model
from tests.disa.evaluation.worlds import learned

pytestmark = pytest.mark.slow

FIELDS = ("shown", "clicks", "purchases", "delta", "bid", "price", "cost", "revenue", "reward")


def write_log(path, data):
    columns = {name: getattr(data, name).tolist() for name in (*FIELDS, "propensity")}
    columns["ts"] = data.ts_ms.tolist()
    columns["scenario"] = [data.scenario_names[code] for code in data.scenario]
    steps = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    spans = enumerate(zip(first_rows(data.lengths), data.lengths, strict=True))
    records = ({"id": n, "steps": steps[first : first + length]} for n, (first, length) in spans)
    path.write_text("\n".join(map(json.dumps, records)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    write_model(learned(), folder / "model.json")
    write_log(folder / "trajectories.jsonl", log_trajectories(REFERENCE, 1500, 0))
    write_log(folder / "manual.jsonl", log_trajectories(REFERENCE, 300, 0, exploration=0))
    return folder


def run(*arguments):
    app = typer.Typer()
    app.command()(evaluate.evaluate)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_the_tables_show_the_model_its_rivals_and_the_log(folder):
    text = run(folder / "model.json", "--data", folder, "--live", folder / "model.json")
    for words in ("1,500 trajectories", "live 1", "(as logged)", "Doubly robust", "Effective"):
        assert words in text
    assert "Model 1 against δ = 1: better" in text
    assert "Model 1 against live 1: no clear difference" in text


def test_json_of_the_held_out_tenth_per_price(folder):
    flags = ("--json", "--held-out", "--per-price")
    found = json.loads(run(folder / "model.json", "--data", folder, *flags))
    assert (found["unit"], found["requests"], found["live"]) == ("100 of price", True, None)
    assert found["trajectories"] == pytest.approx(150, abs=40)
    assert set(found["logged"]) == {"reward", "revenue", "cost", "roi"}


def test_it_says_when_the_log_cannot_support_an_answer(folder):
    text = run(folder / "model.json", "--data", folder / "manual.jsonl")
    assert "cannot support an answer for model 1: the log holds only δ = 1" in text


def test_bad_input_is_named(folder, tmp_path):
    bare = json.loads((folder / "model.json").read_text()) | {"policy": None}
    (tmp_path / "bare.json").write_text(json.dumps(bare))
    with pytest.raises(DisaError, match="no policy to evaluate"):
        run(tmp_path / "bare.json", "--data", folder)
    with pytest.raises(DisaError, match="no such file"):
        run(folder / "model.json", "--data", tmp_path / "absent")
    with pytest.raises(DisaError, match="cannot use the model"):
        run(folder / "model.json", "--data", folder, "--live", folder / "manual.jsonl")
