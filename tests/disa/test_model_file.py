"""The model's JSON: exact round trips, and refusal of whatever could not be served."""

import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from disa.learn import LearnConfig, learn_round
from disa.model import Model, ModelError
from disa.steps import Trajectories
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from tests.support.paths import FIXTURES

FIXTURE = (FIXTURES / "model-v1.json").read_bytes()
EXAMPLE = json.loads(FIXTURE)["info"]["example"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


def edited(path, value, source=FIXTURE):
    document = parent = json.loads(source)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    return json.dumps(document).encode()


def test_a_format_1_file_opens_and_decides_as_when_it_was_written():
    model = Model.loads(FIXTURE)
    decision = model.decide(model.track(Trajectories.from_records(EXAMPLE["trajectories"])))
    assert_allclose(decision.belief, EXAMPLE["belief"], atol=1e-9)
    assert decision.plan.tolist() == EXAMPLE["plan"]
    assert decision.single.tolist() == EXAMPLE["single"]


def test_the_round_trip_is_exact(learned):
    model, data, _ = learned
    copy = Model.loads(model.dumps())
    assert copy.dumps() == model.dumps()
    assert copy.info == model.info
    assert_array_equal(copy.track(data), model.track(data))
    assert_array_equal(copy.decide(copy.track(data)).plan, model.decide(model.track(data)).plan)
    assert Model.loads(replace(model, policy=None).dumps()).policy is None


def test_the_largest_paper_model_is_small_enough():
    rng, data = np.random.default_rng(0), log_trajectories(REFERENCE, 400, 0, exploration=1)
    data = replace(
        data,
        scenario=np.repeat(rng.integers(40, size=len(data)), data.lengths),
        scenario_names=tuple(f"{number:0256}" for number in range(40)),
        ads=rng.random((len(data.ts_ms), 16)),
    )
    config = LearnConfig(recipe="paper", requests=True, ad_features=True, policy_steps=1)
    model = learn_round(None, data, config, 0).model
    edges = dict.fromkeys(model.features.bin_edges, np.sort(rng.random(5)))
    features = replace(model.features, bin_edges=edges)
    emission = {
        name: rng.dirichlet(np.ones(shape[-1]), shape[:-1])
        for name, shape in features.emission_shapes(3).items()
    }
    full = replace(model, features=features, estimator=replace(model.estimator, emission=emission))
    assert len(Model.loads(full.dumps()).scenarios) == 32
    assert len(full.dumps()) < 450_000


REFUSALS = {
    "cut off": (FIXTURE[:-40], "cut off"),
    "empty": (b"", "not valid JSON"),
    "not UTF-8": (b'{"v": "\xff"}', "not valid JSON"),
    "array": (b"[1]", "not a JSON object"),
    "oversize": (FIXTURE + b" " * 900_000, "too large"),
    "very deep": (b"[" * 100_000 + b"]" * 100_000, "not valid JSON|not a JSON object"),
    "deep": (edited(["info", "x"], json.loads("[" * 99 + "]" * 99)), "nested"),
    "NaN": (edited(["estimator", "initial", 0], float("nan")), "NaN"),
    "overflow": (edited(["policy", "offset"], "big").replace(b'"big"', b"1e999"), "infinity"),
    "newer": (edited(["v"], 9), "newer"),
    "no format": (edited(["v"], True), "format"),
    "null cell": (edited(["estimator", "emission", "gap", 0, 0], None), "gap.*numbers"),
    "sum": (edited(["estimator", "transition", 1, 0], [0.5, 0.2, 0.2]), "transition.*sum to 1"),
    "negative": (edited(["estimator", "initial"], [1.5, -0.5, 0]), "initial.*outside"),
    "ragged": (edited(["estimator", "emission", "gap", 0], [1.0]), "gap.*shape"),
    "feature": (edited(["estimator", "emission", "mood"], [[1.0]] * 3), "mood"),
    "edges": (edited(["gap_edges_ms"], [9, 3]), "gap_edges_ms"),
    "star": (edited(["scenarios", 0], "*"), "scenarios"),
    "mode": (edited(["requests"], False), "weights.*shape"),
    "weight": (edited(["policy", "weights", 0, 0, 0], 1e30), "weights"),
    "no action": (edited(["policy", "allowed"], [False] * 3), "allowed"),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_a_bad_model_is_refused_with_its_cause(case):
    data, cause = REFUSALS[case]
    with pytest.raises(ModelError, match=cause):
        Model.loads(data)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(draws=st.data(), value=JSON | st.floats(0, 1e308))
def test_an_edited_model_is_refused_or_serves(learned, draws, value):
    model, data, _ = learned
    path, node = [], json.loads(model.dumps())
    while isinstance(node, dict | list) and node and (not path or draws.draw(st.integers(0, 4))):
        keys = sorted(node) if isinstance(node, dict) else range(len(node))
        path.append(draws.draw(st.sampled_from(keys)))
        node = node[path[-1]]
    try:
        accepted = Model.loads(edited(path, value, model.dumps()))
    except ModelError:
        return
    assert_allclose(accepted.decide(accepted.track(data.take(range(9)))).belief.sum(axis=1), 1)
    assert Model.loads(accepted.dumps()).dumps() == accepted.dumps()
