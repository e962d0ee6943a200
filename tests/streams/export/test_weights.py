from itertools import pairwise

import numpy as np
import pytest

from disa.transitions import build_transitions
from streams.errors import DisaError
from streams.export.decisions import observations
from streams.export.weights import write_q_network_model
from streams.models.files import misfit, read_model
from streams.settings import Settings
from streams.trajectories.manifest import read_manifest


def network(*widths):
    rng = np.random.default_rng(0)
    return [(rng.normal(0, 0.5, (b, a)), rng.normal(0, 0.1, b)) for a, b in pairwise(widths)]


def forward(layers, values):
    for weight, bias in layers[:-1]:
        values = np.maximum(values @ weight.T + bias, 0)
    return values @ layers[-1][0].T + layers[-1][1]


@pytest.mark.parametrize("hidden", [(), (16, 8)])
def test_the_model_serves_the_networks_q_values(hidden, run, disa, out, tmp_path):
    disa("export", run.path, "--out", out)
    manifest = read_manifest(out)
    layers = network(len(manifest.observation), *hidden, 3)
    write_q_network_model(out, layers, tmp_path / "mine.json")
    model = read_model(tmp_path / "mine.json")
    assert misfit(model, Settings(requests=model.requests, recipe=model.recipe)) is None
    assert model.policy.allowed == tuple(count >= 100 for count in manifest.counts.actions)
    rows = build_transitions(model, run.data, model.policy.deltas)
    wanted = forward(layers, observations(rows.belief, rows.context))
    np.testing.assert_allclose(model.policy.q_values(rows.belief, rows.context), wanted, atol=1e-4)


def test_a_workers_plan_is_the_networks_best_action(make_run, disa, out, tmp_path, read_rows):
    run = make_run("impressions", 400)
    disa("export", run.path, "--out", out)
    layers = [(np.eye(3, 5), np.zeros(3))]  # the action is the likeliest state
    model = write_q_network_model(out, layers, tmp_path / "mine.json")
    last_rows = read_rows(out).take(run.data.lengths.cumsum() - 1)
    wanted = np.argmax(last_rows["belief"].to_pylist(), axis=1)
    assert len(set(wanted)) > 1
    np.testing.assert_array_equal(model.decide(model.track(run.data)).single, wanted)


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([], "needs 3 outputs"),
        (network(7, 8, 2), "needs 3 outputs"),
        (network(6, 3), r"layer 0 .* needs \(n, 7\)"),
        ([(np.full((3, 7), np.nan), np.zeros(3))], "layer 0 holds NaN"),
        (network(7, 4, 4, 4, 4, 3), r"cannot be served.*weights"),
        (network(7, 400, 400, 3), "too large"),
    ],
)
def test_weights_that_cannot_be_served_are_refused(layers, cause, make_run, disa, out, tmp_path):
    disa("export", make_run().path, "--out", out)
    with pytest.raises(DisaError, match=cause):
        write_q_network_model(out, layers, tmp_path / "mine.json")
    assert not (tmp_path / "mine.json").exists()
