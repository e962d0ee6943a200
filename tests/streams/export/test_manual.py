"""Runs the examples of docs/exports.md, which train d3rlpy's discrete CQL and bring it back."""

import re
import shlex
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from disa.learn import LearnConfig
from disa.transitions import build_transitions
from streams.export.decisions import observations
from streams.export.rows import SCHEMA
from streams.models.files import misfit, read_model
from streams.settings import Settings
from streams.trajectories.manifest import Counts, Manifest, read_manifest
from tests.support.paths import ROOT

pytestmark = pytest.mark.slow

MANUAL = (ROOT / "docs" / "exports.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_examples_run_and_the_policy_comes_back(make_run, disa, tmp_path, monkeypatch):
    pytest.importorskip("minari")
    pytest.importorskip("d3rlpy").seed(0)
    run = make_run()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("streams.serving.LearnConfig", partial(LearnConfig, policy_steps=20))
    for line in "".join(blocks("sh")).splitlines():
        disa(*shlex.split(line)[1:])
    names = {}
    for block in blocks("python"):
        exec(block, names)
    transitions = read_manifest(Path("steps")).counts.transitions
    assert len(names["table"]) == names["buffer"].transition_count == transitions
    assert names["dataset"].total_steps == transitions
    (_, first), (_, second) = names["history"]
    assert np.isfinite(second["td_loss"])  # in so few steps, the rare purchases drawn decide it
    assert second["conservative_loss"] < first["conservative_loss"]

    model = read_model("cql.json")
    assert misfit(model, Settings(requests=True)) is None
    rows = build_transitions(model, run.data, model.policy.deltas)
    seen = observations(rows.belief, rows.context)
    wanted = [names["cql"].predict_value(seen, np.full(len(seen), action)) for action in range(3)]
    served = model.policy.q_values(rows.belief, rows.context)
    np.testing.assert_allclose(served, np.transpose(wanted), atol=1e-4)


def test_every_column_and_field_is_explained():
    names = [*SCHEMA.names, *Manifest.__struct_fields__, *Counts.__struct_fields__]
    assert [name for name in names if f"`{name}`" not in MANUAL] == []
