"""Which belief, δ and reward make a row, with and without the requests topic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from disa.learn import LearnConfig, fit_estimator
from disa.steps import Trajectories
from disa.transitions import UNKNOWN_ACTION, build_transitions

DELTAS = (0.1, 1.0, 10.0)
STEPS = [
    {"price": 10, "bid": 1, "delta": 1, "next_delta": 10, "clicks": 1, "reward": -1},
    {"price": 10, "bid": 2, "delta": 10, "next_delta": 1, "action_id": "a"},
    {"price": 20, "bid": 6, "delta": 1, "next_delta": 0.1, "purchases": 1, "reward": 100},
]


def rows_of(data, **settings):
    model = fit_estimator(None, data, LearnConfig(**settings), 0).model
    return build_transitions(model, data, DELTAS)


@pytest.mark.parametrize("end", ["window", "cap"])
def test_with_requests_a_row_is_a_step(from_steps, end):
    rows = rows_of(from_steps(STEPS, end=end), requests=True)
    assert rows.action.tolist() == [1, 2, 1]
    assert rows.reward.tolist() == [-0.1, 0, 5]
    assert rows.terminal.tolist() == [False, False, end == "window"]
    assert rows.truncated.tolist() == [False, False, end == "cap"]
    assert_array_equal(rows.next_belief[:-1], rows.belief[1:])
    assert_allclose(rows.context, [[0.1, 0, 1], [0.1, 0, 1], [0.2, 0, 1]])
    assert_allclose(rows.next_context[-1], [0.3, 0, 1])


def test_without_requests_a_delta_earns_the_next_impressions_reward(from_steps):
    rows = rows_of(from_steps(STEPS, STEPS[:1]))
    assert rows.action.tolist() == [2, 1, 0, 2]
    assert rows.reward.tolist() == [0, 5, 0, 0]
    assert rows.terminal.tolist() == [False, False, True, True]
    assert not rows.truncated.any()
    assert (rows.step.tolist(), rows.paid_step.tolist()) == ([0, 1, 2, 3], [1, 2, -1, -1])
    assert_array_equal(rows.next_belief[:2], rows.belief[1:3])


def test_without_requests_a_capped_trajectory_has_no_closing_row(from_steps):
    rows = rows_of(from_steps(STEPS, STEPS[:1], end="cap"))
    assert rows.reward.tolist() == [0, 5]
    assert (rows.terminal.tolist(), rows.truncated.tolist()) == ([False, False], [False, True])


def test_an_action_that_nobody_applies_is_not_blamed(from_steps):
    ignored = [{"next_delta": 10}, {"next_delta": 0.1, "purchases": 1, "reward": 7}]
    rows = rows_of(from_steps(ignored, ignored[:1]))
    assert (rows.action.tolist(), rows.reward.tolist(), rows.terminal.tolist()) == ([1], [7], [1])


def test_a_delta_that_follows_ours_counts_as_a_report(from_steps):
    rows = rows_of(from_steps([{"next_delta": 10}, {"delta": 10, "next_delta": 0.1}]))
    assert rows.action.tolist() == [2, 0]


def test_with_no_new_action_the_last_delta_stays_in_force(from_steps):
    assert rows_of(from_steps(STEPS[:2], [{}])).action.tolist() == [2, 1, 1]


def test_rewards_stay_in_money_for_paper_and_without_a_price(from_steps):
    data = from_steps([*STEPS, {"reward": -3, "delta": 2}, {"delta": float(np.float32(0.1))}])
    assert rows_of(data, requests=True).reward.tolist() == [-0.1, 0, 5, -3, 0]
    rows = rows_of(data, requests=True, recipe="paper")
    assert rows.reward.tolist() == [-1, 0, 100, -3, 0]
    assert rows.action.tolist() == [1, 2, 1, UNKNOWN_ACTION, 0]
    assert rows.context.shape == (5, 0)


def test_a_large_log_gives_the_rows_of_its_parts(learned):
    model, data, _ = learned
    once = build_transitions(model, data, DELTAS)
    many = build_transitions(model, Trajectories.concat([data] * 25), DELTAS)
    assert_allclose(many.belief, np.tile(once.belief, (25, 1)))
    assert_array_equal(many.step[-len(once) :], once.step + 24 * len(data.ts_ms))
    assert many.terminal.sum() == 25 * len(data)
    assert len(build_transitions(model, data.take([]), DELTAS)) == 0
