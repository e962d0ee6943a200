import json
import random

import numpy as np
import pytest

from streams.broker import free_port
from streams.models.files import read_model
from tests.support import oracle
from tests.support.commands import disa, outputs, read_lines, write_lines
from tests.support.logs import impression, tangled_log

pytestmark = pytest.mark.slow

WINDOW, GRACE = 10_800_000, 30_000


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("replay"), random.Random(0)
    events = tangled_log(rng, 1_500, requests=False, window_ms=WINDOW, grace_ms=GRACE, users=150)
    for event in events:
        event.pop("delta", None)
    others = [{"type": "scroll", "id": 1}, {"type": "click", "id": "no time"}]
    log = write_lines(folder / "log.jsonl", [*events, *events[:7], *others])
    printed = disa("replay", log, "--out", folder / "run").stdout
    return events, folder / "run", printed


def test_a_replay_gives_the_sorted_logs_results_and_counts_that_add_up(run):
    events, out, printed = run
    assert oracle.comparable(*outputs(out)) == oracle.expected(events, WINDOW, GRACE, False)
    summary = json.loads((out / "summary.json").read_text())
    parts = [summary[name] for name in ("accepted", "duplicates", "dead_letters", "skipped")]
    assert parts == [len(events), 7, 1, 1]
    assert summary["rows"] == summary["events"] == sum(parts)
    assert summary["actions"] == len(read_lines(out / "actions.jsonl"))
    assert read_lines(out / "dead-letters.jsonl")[0]["source"]["line"] == summary["rows"]
    assert "only δ = 1" in printed
    assert read_model(out / "model.json").policy is None


def test_train_fits_then_blends(run, tmp_path):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    disa("train", run[1] / "trajectories.jsonl", "--out", first)
    disa("train", run[1], "--from", first, "--out", second)
    before, after = read_model(first), read_model(second)
    assert (before.version, after.version) == (1, 2)
    assert np.abs(after.estimator.transition - before.estimator.transition).max() <= 0.01


def test_no_learn_leaves_no_model_not_even_an_older_one(tmp_path):
    log = write_lines(tmp_path / "log.jsonl", [impression("i", 0)])
    disa("replay", log, "--out", tmp_path)
    assert (tmp_path / "model.json").exists()
    disa("replay", log, "--out", tmp_path, "--no-learn")
    assert not (tmp_path / "model.json").exists()


def test_errors_name_their_cause(tmp_path, model_file):
    log = write_lines(tmp_path / "actions.jsonl", [impression("i", 0)])
    bad = write_lines(tmp_path / "bad.jsonl", [impression("i", 0) | {"ts": "abc"}])
    (other := tmp_path / "other.toml").write_text("deltas = [1, 2]")
    out = ["--out", tmp_path / "run"]
    causes = {
        "would overwrite its input": ["replay", log, "--out", tmp_path],
        "no row could be used": ["replay", bad, *out],
        "nowhere.csv": ["replay", tmp_path / "nowhere.csv", *out],
        "cannot use the model": ["replay", log, "--model", bad, *out],
        "has deltas = ": ["replay", log, "--model", model_file(), "--config", other, *out],
        "cannot connect to Kafka": ["worker", "--data-dir", tmp_path / "w", "--broker"],
    }
    causes["cannot connect to Kafka"].append(f"127.0.0.1:{free_port()}")
    for cause, command in causes.items():
        assert cause in disa(*command, status=1).stderr
    assert read_lines(log) == [impression("i", 0)]
