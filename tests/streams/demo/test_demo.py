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
            timeout=600,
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
def test_the_demo_learns_to_beat_the_holdout_and_leaves_nothing(installed, tmp_path):
    (tmp_path / "disa.toml").write_text("first_fit_trajectories = 5000\nlearn_every_s = 5")
    options = "--shoppers", 20_000, "--seconds", 400, "--config", tmp_path / "disa.toml"
    printed, scratch = installed("demo", *options)
    versions = [int(version) for version in re.findall(r"model +(\d+)  ", printed)]
    assert re.search(r"try: \S+ -m streams lift --config \S+/disa.toml", printed)
    assert versions == sorted(versions)
    assert versions[-1] > versions[0]
    intervals = dict(re.findall(r"^(\w+) .* ([-+][\d.]+) to [-+][\d.]+ *$", printed, re.MULTILINE))
    assert intervals.keys() == {"Reward", "Revenue", "Cost", "ROI"}
    assert float(intervals["Reward"]) > 0, printed
    verdict = re.search(r"earned (\d+)% more revenue .* spend \(([-+]\d+)%", printed)
    assert int(verdict[1]) > int(verdict[2]) + 5, printed
    assert abs(int(verdict[2])) < 35, printed
    commands = [" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])]
    assert [command for command in commands if str(scratch) in command] == []
    assert list(scratch.glob("disa-*")) == []


@pytest.mark.broker
def test_the_demo_with_requests_says_when_it_had_no_time_to_learn(installed, tmp_path):
    (tmp_path / "disa.toml").write_text("first_fit_trajectories = 1_000_000")
    options = "--requests", "--seconds", 30, "--config", tmp_path / "disa.toml"
    printed, _ = installed("demo", *options, status=1)
    assert "exploring, until there is a policy" in printed
    assert "no policy was learned in time" in printed
