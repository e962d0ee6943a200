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

    def disa(*arguments):
        variables = {"PYTHONPATH": str(folder / "site"), "TMPDIR": str(folder / "tmp")}
        run = subprocess.run(
            [sys.executable, "-m", "streams", *map(str, arguments)],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        assert run.returncode == 0, run.stdout + run.stderr
        return run.stdout, folder / "tmp"

    return disa


def test_replay(installed, tmp_path):
    installed(
        "replay", write_lines(tmp_path / "log.jsonl", [impression("i", 0)]), "--out", tmp_path
    )
    assert len(read_lines(tmp_path / "trajectories.jsonl")) == 1


@pytest.mark.broker
def test_the_demo_learns_to_beat_the_holdout_and_leaves_nothing(installed):
    printed, scratch = installed("demo", "--requests", "--shoppers", 8_000, "--seconds", 400)
    versions = [int(version) for version in re.findall(r"model +(\d+)  ", printed)]
    assert versions == sorted(versions)
    assert versions[-1] > versions[0]
    intervals = dict(re.findall(r"^(\w+) .* ([-+][\d.]+) to [-+][\d.]+ *$", printed, re.MULTILINE))
    assert intervals.keys() == {"Reward", "Revenue", "Cost", "ROI"}
    assert float(intervals["Reward"]) > 0, printed
    commands = [" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if str(scratch) in command] == []
    assert list(scratch.glob("disa-*")) == []


@pytest.mark.broker
def test_the_demo_on_three_topics_ends_with_more_revenue_at_about_the_same_spend(
    installed, tmp_path
):
    (tmp_path / "disa.toml").write_text("first_fit_trajectories = 8000")
    options = "--shoppers", 16_000, "--seconds", 400, "--config", tmp_path / "disa.toml"
    verdict = installed("demo", *options)[0].splitlines()[-1]
    assert verdict.startswith("In simulation, treatment earned")
    gain, _, _, spend, *_ = map(int, re.findall(r"(?<!\(9)([-+]?\d+)%(?! interval)", verdict))
    assert gain > spend + 10
    assert abs(spend) < 30
