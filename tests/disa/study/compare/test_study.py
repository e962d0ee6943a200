import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import typer
from scipy import stats
from typer.testing import CliRunner

from disa.config import LearnConfig
from disa.study.compare import tables
from disa.study.compare.estimates import Figures, SeedEstimate
from disa.study.compare.methods import run_cell
from disa.study.compare.plan import QUICK, Budget, Study
from disa.study.compare.runner import missing, run, tuned_knob
from disa.study.compare.store import ResultStore, StudyError
from disa.study.compare.write_up import write_up
from disa.study.envs.catalogue import BUILT_IN
from streams.cli.compare import compare as compare_command
from streams.errors import DisaError

pytestmark = pytest.mark.slow

TINY = Budget(episodes=100, updates=2, test_episodes=100, simulator_epochs=1)
TINY_OPTIONS = ("--episodes=100", "--updates=2", "--test-episodes=100", "--sweeps=none")
SWEPT = Study(
    envs={"reference": BUILT_IN["reference"]},
    swept=("reference",),
    budget=QUICK,
    config=LearnConfig(),
)


def compare(*arguments):
    app = typer.Typer()
    app.command()(compare_command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def invented(folder, reward_of):
    """A store in which every cell of `SWEPT` has a made-up result."""
    store = ResultStore(folder)
    for cell in (cell for stage in SWEPT.stages() for cell in stage):
        result = {"reward": reward_of(cell), "revenue": 8.0, "cost": 4.0, "boosted": 0.5}
        extras = {"by_visits": [1, 2, 3, 4, 5, None], "log_likelihood": -2.0, "knob": None}
        store.add(cell, result | extras)
    return store


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    (out / "disa.toml").write_text("states = 2")
    options = ("--config", out / "disa.toml", "--envs=costly", "--jobs=1", *TINY_OPTIONS)
    return out, compare("--out", out, *options)


def test_the_command_writes_every_method(finished):
    out, result = finished
    assert result.exit_code == 0
    assert "Simulated reward" in result.stdout
    text = (out / "study.md").read_text(encoding="utf-8")
    for name in ("Bandit", "CEM", "DQN", "EM-DQN", "ADRQN", "DISA"):
        assert f"| {name} |" in text
        assert f"| {name} (funnel) |" in text
    assert "| Optimum |" in text
    assert (out / "methods.png").read_bytes().startswith(b"\x89PNG")


def test_a_cut_off_run_resumes_to_the_same_results(finished, tmp_path):
    lines = (finished[0] / "cells.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "cells.jsonl").write_text("".join(lines[:-5]) + lines[-5][:30])
    study = replace(SWEPT, envs={"costly": BUILT_IN["costly"]}, swept=(), budget=TINY)
    study, store = replace(study, config=LearnConfig(states=2)), ResultStore(tmp_path)
    assert missing(study, store) == 5
    assert len(list(run(study, store))) == 5
    rewards = [
        {cell: result["reward"] for cell, result in ResultStore(folder).results.items()}
        for folder in (tmp_path, finished[0])
    ]
    assert rewards[0] == rewards[1]


def test_other_settings_may_not_join_a_folder(finished):
    with pytest.raises(DisaError, match="episodes = 100, and this one has 20000"):
        compare("--out", finished[0])


def test_a_damaged_result_is_named(tmp_path):
    (tmp_path / "cells.jsonl").write_text(json.dumps({"cell": 3}) + "\n")
    with pytest.raises(StudyError, match="line 1 of"):
        ResultStore(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--envs=moon"], "--envs names 'moon'"),
        (["--envs=learned"], "--data and the environment learned"),
        (["--envs=market", "--sweeps=costly"], "--sweeps names 'costly'"),
        (["--price=nan"], "--price must be"),
        (["--bid=0"], "--bid must be"),
        (["--data=no-such-file"], "no-such-file"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(tmp_path, arguments, cause):
    with pytest.raises(DisaError, match=cause):
        compare("--out", tmp_path / "out", *arguments)
    assert not (tmp_path / "out").exists()


def test_the_markup_of_training_is_not_the_markup_of_scoring():
    study = replace(SWEPT, budget=TINY)
    cell = study.cell("reference", "boost")
    plain, marked = (run_cell(study, each, None) for each in (cell, replace(cell, markup=5.0)))
    assert plain["reward"] == marked["reward"]
    assert plain["cost"] > 0


def test_tuning_reads_only_its_own_seed(tmp_path):
    store = invented(tmp_path, lambda cell: 100 * cell.seed + (cell.knob == 1e-3))
    cell = SWEPT.cell("reference", "dqn", "paper")
    assert tuned_knob(SWEPT, store, replace(cell, discount=0.1)) == 1e-3
    assert not set(SWEPT.trials(cell)) & set(SWEPT.over_seeds(cell))


def test_intervals_are_students():
    values = np.array([3.0, 5.0, 10.0])
    mean, margin = SeedEstimate.of(values)
    expected = stats.t.interval(0.95, 2, values.mean(), stats.sem(values))
    assert (mean - margin, mean + margin) == pytest.approx(expected)


def test_a_lead_within_its_interval_decides_nothing():
    assert {tables.verdict(SeedEstimate(lead, 2.0)) for lead in (-1.9, 0.0, 1.9)} == {"not shown"}


def test_tables_set_each_method_against_manual_bid_and_the_optimum(tmp_path):
    def reward_of(cell):
        return {"manual": 40, "optimum": 80, "adrqn": 70}.get(cell.method, 50 + 10 * cell.discount)

    write_up(SWEPT, invented(tmp_path, reward_of), None, tmp_path)
    text = (tmp_path / "study.md").read_text(encoding="utf-8")
    even = "100.0 ± 0.0 | " * 3
    assert f"| 0.5 | DISA | {even}137.5 ± 0.0 | 55.0 ± 0.0 | 37.5 ± 0.0 |" in text
    assert "| DISA above ADRQN | -11.0 ± 0.0 | reversed |" in text
    assert "| ADRQN above EM-DQN | 11.0 ± 0.0 | holds |" in text
    assert "| EM-DQN above DQN | 0.0 ± 0.0 | tied |" in text
    assert len(list(tmp_path.glob("*.png"))) == text.count("![") == 3
    with (tmp_path / "figures.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["method"] == "optimum"]
    assert {row["metric"]: row["percent"] for row in rows}["reward"] == "200"


def test_there_is_no_percentage_of_a_loss(tmp_path):
    figures = Figures(SWEPT, invented(tmp_path, lambda cell: -5.0).results)
    assert figures.against_manual(SWEPT.cell("reference", "boost"), "reward").text() == "n/a"
    assert "Reward %" not in tables.markdown(tables.methods(figures, "reference"))
