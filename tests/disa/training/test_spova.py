"""SPOVA against Eq. 8 written out, and on problems whose values are known."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from disa.learn import LearnConfig
from disa.methods.spova.q_learning import fit_spova
from disa.methods.spova.q_network import QNetwork
from disa.transitions import Transitions

LISTEN, OPEN_LEFT, OPEN_RIGHT = range(3)


def transitions(belief, action, reward, next_belief, terminal):
    nothing, rows = np.zeros((len(action), 0)), np.arange(len(action))
    return Transitions(
        belief=belief,
        context=nothing,
        action=action,
        reward=reward,
        next_belief=next_belief,
        next_context=nothing,
        terminal=terminal,
        truncated=~terminal,
        step=rows,
        paid_step=rows,
    )


@pytest.mark.parametrize("power", [1, 6, 8])
def test_serving_computes_equation_8(power):
    rng = np.random.default_rng(0)
    weights = tuple(rng.normal(size=s).astype(np.float32) for s in ((8, 4), (8, 8), (30, 8)))
    biases = tuple(rng.normal(size=len(each)).astype(np.float32) for each in weights)
    policy = QNetwork((0.1, 1, 10), (True,) * 3, weights, biases, 200.0, power, 2.0, 0.5, 0.8)
    belief, context = rng.dirichlet([1, 1], 3000), rng.random((3000, 2))
    hidden = np.c_[belief, np.log1p(context[:, 0].clip(max=0.8) / 0.5), context[:, 1]]
    for weight, bias in zip(weights[:2], biases, strict=False):
        hidden = np.maximum(hidden @ weight.T + bias, 0)
    eta = (hidden @ weights[2].T + biases[2]).reshape(-1, 3, 5, 2)
    products = (eta * belief[:, None, None]).sum(axis=3) + 200
    wanted = 2 * (np.linalg.norm(products, power, axis=2) - 200)
    assert_allclose(policy.q_values(belief, context), wanted, atol=2e-3)
    assert set(replace(policy, allowed=(False, True, False)).greedy(belief, context)) == {1}


def tiger_belief(lead):
    """The belief after hearing the tiger `lead` more times on the left than on the right."""
    left = 1 / (1 + (0.15 / 0.85) ** lead)
    return np.stack([left, 1 - left], axis=1)


@pytest.mark.slow
def test_tiger_policy_and_value():
    rng, count = np.random.default_rng(0), 300_000
    lead, action = rng.integers(-4, 5, count), rng.integers(3, size=count)
    on_left = rng.random(count) < tiger_belief(lead)[:, 0]
    heard = np.where(on_left == (rng.random(count) < 0.85), 1, -1)
    reward = np.select([action == LISTEN, on_left == (action == OPEN_LEFT)], [-1.0, -100.0], 10.0)
    after = tiger_belief(np.where(action == LISTEN, lead + heard, 0))
    rows = transitions(tiger_belief(lead), action, reward, after, np.zeros(count, bool))
    policy = fit_spova(rows, (True,) * 3, LearnConfig(discount=0.95, policy_steps=4000), 0)
    beliefs, context = tiger_belief(np.arange(-3, 4)), np.zeros((7, 0))
    wanted = [OPEN_LEFT] * 2 + [LISTEN] * 3 + [OPEN_RIGHT] * 2
    assert policy.greedy(beliefs, context).tolist() == wanted
    value = policy.q_values(beliefs, context)[3].max()
    print(f"Tiger: value {value:.2f}")
    assert value == pytest.approx(19.371, abs=1.5)


@pytest.mark.parametrize("unit", [1e-6, 1e9])
@pytest.mark.parametrize(("terminal", "wanted"), [(True, [-1, -2]), (False, [-5, -6])])
def test_a_terminal_row_ends_the_sum_and_a_truncated_one_does_not(unit, terminal, wanted):
    belief, action = np.full((100, 2), 0.5), np.arange(100) % 2
    rows = transitions(belief, action, -unit * (1 + action), belief, np.full(100, terminal))
    config = LearnConfig(deltas=(1, 10), discount=0.8, policy_steps=50 * (4 if terminal else 15))
    values = fit_spova(rows, (True, True), config, 0).q_values(belief[:1], np.zeros((1, 0)))
    assert_allclose(values[0] / unit, wanted, atol=0.05)
