"""Runs `disa` as a user would."""

import json
import subprocess
import sys

import pytest

from tests.support.paths import SHARED_DATA

TAOBAO = SHARED_DATA / "taobao-user-behavior.csv"
TAOBAO_OPTIONS = (
    "--columns=user_id=1,item_id=2,category_id=3,type=4,ts=5",
    "--kinds=pv=impression,cart=click,fav=click,buy=purchase",
)
needs_taobao = pytest.mark.skipif(not TAOBAO.exists(), reason="the Taobao log is not here")


def disa(*arguments, status=0):
    command = [sys.executable, "-m", "streams", *map(str, arguments)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert run.returncode == status, run.stderr
    assert "Traceback" not in run.stderr, run.stderr
    return run


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def outputs(folder):
    return read_lines(folder / "rewards.jsonl"), read_lines(folder / "trajectories.jsonl")
