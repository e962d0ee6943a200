"""The demo and a replay, from a wheel, outside the checkout."""

import os
import re
import subprocess
import sys
import zipfile

import psutil
import pytest

from tests.support.commands import read_lines, write_lines
from tests.support.deployment import ROOT
from tests.support.logs import impression

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs `disa` from an unpacked wheel, which takes its dependencies from this environment."""
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
        packed = set(wheel.namelist())
    sources = {path for name in ("disa", "streams") for path in (ROOT / name).rglob("*.*")}
    assert {str(p.relative_to(ROOT)) for p in sources if p.suffix != ".pyc"} <= packed
    (folder / "tmp").mkdir()

    def disa(*arguments, status=0):
        variables = {"PYTHONPATH": str(folder / "site"), "TMPDIR": str(folder / "tmp")}
        run = subprocess.run(
            [sys.executable, "-m", "streams", *map(str, arguments)],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=1_500,
            check=False,
        )
        assert run.returncode == status, run.stdout + run.stderr
        return run.stdout + run.stderr * status, folder / "tmp"

    return disa


def test_replay(installed, tmp_path):
    installed(
        "replay", write_lines(tmp_path / "log.jsonl", [impression("i", 0)]), "--out", tmp_path
    )
    assert len(read_lines(tmp_path / "trajectories.jsonl")) == 1


@pytest.mark.broker
def test_the_demo_measures_the_gain_that_it_forecast_and_leaves_nothing(installed, tmp_path):
    (tmp_path / "disa.toml").write_text("sample_trajectories = 8000")
    printed, scratch = installed("demo", "--shoppers", 20_000, "--config", tmp_path / "disa.toml")
    assert re.search(r"try: \S+ -m streams lift --config \S+/disa.toml", printed)
    assert "kinder" in printed
    change = r"([-+][\d.]+)% \(95% interval ([-+][\d.]+)% to ([-+][\d.]+)%\)"
    forecast, measured = (
        [float(part) for part in re.search(f"{name}: revenue {change}", printed).groups()]
        for name in ("Forecast", "Measured")
    )
    assert min(forecast) > 0, printed
    assert max(forecast[1], measured[1]) < min(forecast[2], measured[2]), printed
    commands = [" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if str(scratch) in command] == []
    assert list(scratch.glob("disa-*")) == []
