"""The commands, on a log and a model of the censored recipe."""

import json

import pytest
from typer.testing import CliRunner

from benchmarks.gains.driven import records
from disa.study.world import REFERENCE
from streams.cli.main import app
from streams.models.files import read_model
from streams.settings import load
from streams.trajectories.sources import trajectory_records
from tests.support.commands import write_lines
from tests.support.paths import FIXTURES
from tests.support.plans import MODEL

pytestmark = pytest.mark.slow


def disa(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def logged():
    return list(records(REFERENCE, 6_000, 0))


@pytest.fixture(scope="module")
def log(logged, tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("plans") / "log.jsonl", logged)


def test_a_first_train_without_requests_plans(logged, tmp_path):
    printed = disa("train", write_lines(tmp_path / "log", logged[:1000]), "--out", tmp_path / "m")
    assert "plans were computed" in printed
    assert (read_model(tmp_path / "m").recipe, read_model(tmp_path / "m").states) == ("censored", 6)


def test_evaluate_ranks_the_plans_first_and_draws_their_frontier(log, tmp_path):
    plot = tmp_path / "frontier.svg"
    found = json.loads(
        disa("evaluate", MODEL, "--data", log, "--frontier", "--plot", plot, "--json")
    )
    assert (found["method"], found["supported"]) == ("model_based", True)
    assert found["ranking"].index("model") < found["ranking"].index("δ = 1")
    assert "abstained" in found["policies"]["model"]["fitted_q"]
    levels = found["frontier"]["levels"]
    assert [level["revenue"] for level in levels] == sorted(level["revenue"] for level in levels)
    (same,) = (level for level in levels if abs(level["spend"] - 1) < 0.02)
    assert same["revenue"] > 1.25
    assert (found["frontier"]["caused"], found["forecast"]["served"]) == (False, False)
    assert "Revenue, as a multiple" in plot.read_text()


def test_evaluate_and_the_report_lead_with_what_an_experiment_has_shown(log, tmp_path):
    proven, plot = FIXTURES / "model-v3.json", tmp_path / "frontier.svg"
    printed = disa("evaluate", proven, "--data", log, "--held-out", "--frontier", "--plot", plot)
    assert printed.startswith("What it causes, by the experiment: Revenue +16.7%")
    assert "moving spend between categories" in printed
    assert "Caused revenue" in plot.read_text()
    assert "than three counts: AUC" in disa(
        "report", proven, "--data", log, "--out", tmp_path / "p"
    )
    assert "Revenue +16.7%" in (tmp_path / "p").read_text()


def test_the_report_shows_the_plans(log, tmp_path):
    disa("report", MODEL, "--data", log, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    for words in ("With a bid of 0.02 times the price", "×10", "×0.1", "The ad was clicked"):
        assert words in page


@pytest.mark.parametrize("form", ["parquet", "jsonl"])
def test_an_export_keeps_the_plans(log, logged, tmp_path, form):
    disa("export", log, "--out", tmp_path / "out", "--format", form, "--model", MODEL)
    assert list(trajectory_records(str(tmp_path / "out"), load())) == logged
