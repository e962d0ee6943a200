"""Serving: carries, beliefs and plans."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from disa.arrays import first_rows
from disa.learn import LearnConfig, fit_estimator
from disa.transitions import build_transitions
from tests.support.paths import ROOT

with_q_network = pytest.mark.parametrize(
    "learned", ["funnel", "funnel-impressions", "paper", "paper-ads-impressions"], indirect=True
)


def cut(data, rows, lengths):
    """The steps at `rows`, regrouped into trajectories of these lengths."""
    names = ("ts_ms", "scenario", "shown", "clicks", "purchases", "delta", "bid", "price", "ads")
    names += ("plan", "next_plan")
    columns = {name: getattr(data, name) for name in names}
    return replace(
        data, lengths=lengths, **{k: v[rows] for k, v in columns.items() if v is not None}
    )


def test_serving_imports_neither_torch_nor_scipy():
    code = "import sys, disa.model, disa.learn; print({'torch', 'scipy'} & set(sys.modules))"
    root = ROOT
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root).strip() == b"set()"


@pytest.mark.parametrize("split", ["first", "anywhere", "last"])
def test_a_split_trajectory_gives_the_carry_of_one_pass(learned, split):
    model, data, _ = learned
    data = data.take(data.lengths > 1)
    anywhere = np.random.default_rng(0).integers(1, data.lengths)
    heads = {"first": anywhere * 0 + 1, "anywhere": anywhere, "last": data.lengths - 1}[split]
    is_head = np.arange(len(data.ts_ms)) < np.repeat(first_rows(data.lengths) + heads, data.lengths)
    carry = model.track(cut(data, is_head, heads), np.tile(model.start(), (len(data), 1)))
    kept = carry.copy()
    resumed = model.track(cut(data, ~is_head, data.lengths - heads), carry)
    assert_allclose(resumed, model.track(data), rtol=1e-12)
    assert_array_equal(carry, kept)


def test_a_key_is_decided_alike_alone_and_in_a_batch(learned):
    model, data, _ = learned
    together = model.decide(model.track(data))
    assert together.plan.shape == (len(data), 3, len(model.gap_edges_ms) + 1)
    assert together.plan.dtype == together.single.dtype == np.uint8
    for key in range(0, len(data), 37):
        alone = model.decide(model.track(data.take([key])))
        assert_allclose(alone.belief[0], together.belief[key])
        assert_array_equal(alone.plan[0], together.plan[key])
        assert alone.single[0] == together.single[key]


@with_q_network
def test_a_plans_cell_is_the_choice_that_training_sees(learned):
    model, data, config = learned
    rows = build_transitions(model, data, config.deltas)
    greedy = model.policy.greedy(rows.belief, rows.context)
    decision = model.decide(model.tracker.advance(data, None, np.arange(len(data.ts_ms))))
    if not model.requests:
        assert_array_equal(decision.single[rows.step], greedy)
        assert (decision.plan == decision.single[:, None, None]).all()
        return
    later = np.setdiff1d(rows.step, first_rows(data.lengths))
    scenario = [model.scenarios.index(data.scenario_names[code]) for code in data.scenario[later]]
    gap = np.digitize(data.ts_ms[later] - data.ts_ms[later - 1], model.gap_edges_ms)
    assert_array_equal(decision.plan[later - 1, scenario, gap], greedy[later])
    assert_allclose(rows.belief, model.beliefs(data))


@with_q_network
def test_cells_that_agree_settle_the_unknown_scenario_and_the_single_delta(learned):
    model, data, _ = learned
    decision = model.decide(model.track(data))
    known = decision.plan[:, :-1]
    agreed = (known == known[:, :1]).all(axis=1)
    assert agreed.any()
    assert_array_equal(decision.plan[:, -1][agreed], known[:, 0][agreed])
    uniform = (known == known[:, :1, :1]).all(axis=(1, 2))
    assert_array_equal(decision.single[uniform], known[uniform, 0, 0])


@pytest.mark.filterwarnings("error")
def test_any_legal_step_is_served(learned, from_steps):
    model, _, _ = learned
    extremes = (0, 5e-324, 1, 1.7e308)
    steps = [
        {"bid": bid, "price": price, "delta": delta, "scenario": name, "clicks": 2000}
        for bid in extremes
        for price in extremes
        for delta, name in ((0, "*"), (3.3, "never seen"), (1e308, "home"))
    ]
    data = from_steps(*([step] for step in steps), steps * 10)
    carry = model.track(data)
    decision = model.decide(carry)
    assert np.isfinite(carry).all()
    assert np.isfinite(model.log_likelihood(data)).all()
    assert_allclose(decision.belief.sum(axis=1), 1)
    assert decision.plan.max() < len(model.policy.deltas)


def test_empty_batches_and_empty_trajectories(learned):
    model, data, _ = learned
    nothing = data.take([])
    assert model.decide(model.track(nothing)).plan.shape == (0, 3, len(model.gap_edges_ms) + 1)
    assert model.beliefs(nothing).shape == (0, 3)
    assert model.log_likelihood(nothing).shape == (0,)
    assert_allclose(model.decide(model.start()[None]).belief[0], model.estimator.initial)
    with pytest.raises(ValueError, match="carry"):
        model.track(data, model.start()[None])
    with pytest.raises(ValueError, match="at least one step"):
        model.track(replace(nothing, lengths=np.array([0])))


def test_without_a_policy_there_is_only_a_belief(learned):
    model, data, _ = learned
    decision = replace(model, policy=None).decide(model.track(data))
    assert (decision.plan, decision.single, decision.belief.shape) == (None, None, (len(data), 3))


def test_funnel_weighs_the_response_then_moves_then_weighs_the_request(
    from_steps, random_estimator
):
    data = from_steps(
        [
            {"scenario": "a", "clicks": 1},
            {"scenario": "b", "ts": 60_000, "shown": False},
            {"scenario": "*", "ts": 60_001, "purchases": 1},
        ]
    )
    model = fit_estimator(None, data, LearnConfig(requests=True), 0).model
    theta = random_estimator(np.random.default_rng(0), 3, 2, model.features.emission_shapes(3))
    model = replace(model, estimator=theta)
    scenario, gap, response = (theta.emission[name].T for name in ("scenario", "gap", "response"))
    first = theta.initial * scenario[0]
    second = (first * response[1]) @ theta.transition[1] * scenario[1] * gap[1]
    third = second @ theta.transition[0] * gap[0]
    end = third * response[2]
    assert_allclose(model.beliefs(data), [each / each.sum() for each in (first, second, third)])
    assert_allclose(model.decide(model.track(data)).belief[0], end / end.sum())
    assert_allclose(model.log_likelihood(data), np.log(end.sum()))


def test_paper_observes_earlier_counts_under_the_previous_delta(from_steps):
    steps = [
        {"scenario": "a", "clicks": 1, "delta": 10},
        {"scenario": "b", "shown": False, "delta": 0.2},
        {"scenario": "a", "delta": 1},
        {"scenario": "a"},
    ]
    data = from_steps(steps)
    features = fit_estimator(None, data, LearnConfig(recipe="paper"), 0).model.features
    features = replace(features, bin_edges=dict.fromkeys(features.bin_edges, np.arange(5.0)))
    chains = features.chains(data)
    assert chains.inputs.tolist() == [3, 2, 0, 1]
    assert {name: values.tolist() for name, values in chains.symbols.items()} == {
        "scenario": [0, 1, 0, 0],
        "impressions:a": [0, 1, 1, 2],
        "clicks:a": [0, 1, 1, 1],
        "impressions:b": [0, 0, 0, 0],
        "clicks:b": [0, 0, 0, 0],
    }
