"""The spend controller, on made-up periods and on the monitor's own records."""

import numpy as np
import pytest
from msgspec import json

from disa.policy.frontier import Aim
from streams.messages.control import SpendControl
from streams.ops.monitor.controller import Totals, is_enough, observe
from streams.ops.monitor.state import MonitorState
from streams.settings import Settings
from tests.streams.ops.records import NOW, control, message, reward
from tests.support.plans import MODEL

AIM = Aim(1.0, 1.0, 1.5, 4.0, None)
MINUTE = 60_000


def factors(true_factors, clicks, seed=0):
    """`clicks` is how many the holdout pays for in a period."""
    rng, state, found = np.random.default_rng(seed), SpendControl(), []
    for period, factor in enumerate(true_factors):
        treated = rng.poisson(9 * factor * clicks / 1024, 1024) / 9
        held = rng.poisson(clicks / 1024, 1024).astype(float)
        state = observe(state, AIM, Totals(4 * treated, treated), Totals(held, held), period)
        state = json.decode(json.encode(state), type=SpendControl)
        found.append(state.spend.factor)
    return np.array(found), state


@pytest.mark.parametrize("seed", range(5))
def test_it_is_steady_and_yet_follows_a_sudden_change(seed):
    found, _ = factors([1.0] * 30 + [1.4] * 10, 1_000, seed)
    assert np.abs(found[10:30] - 1).max() < 0.05
    assert np.abs(found[32:] / 1.4 - 1).max() < 0.06


def test_with_little_evidence_it_holds_still_and_gathers_more():
    found, state = factors([1.4] * 100, 5)
    assert (found[:25] == 1).all()
    assert is_enough(state.spend)
    assert found[-1] == pytest.approx(1.4, rel=0.15)


def test_nothing_spent_moves_nothing_and_the_correction_is_bounded():
    assert factors([1.0] * 3, 0)[0].tolist() == [1, 1, 1]
    assert factors([9.0] * 3, 1_000)[0][-1] == 2


def monitor(overspend=1.4, model=True, **changes):
    settings = Settings(**{"holdout": 0.5, "spend_target": 1} | changes)
    state = MonitorState(settings, NOW)
    if model:
        state.take("models", [message(MODEL.read_bytes(), NOW - 30 * MINUTE)], NOW)
    paid = [reward(settings, f"u{n}", 1.0, ts=NOW - 10 * MINUTE) for n in range(6_000)]
    for each in paid:
        each.value = each.value.replace(
            b'"cost": 1.0', b'"cost": %f' % (overspend if b"treatment" in each.value else 1)
        )
    state.take("rewards", paid, NOW)
    return state


def test_a_period_raises_the_multiplier_once_and_the_state_outlasts_a_restart():
    state = monitor()
    before = state.view(NOW).spend.target
    assert (before.state, before.spend) == ("holding", pytest.approx(1.4, abs=0.1))
    due = state.correction_due(NOW)
    assert due.spend.factor == pytest.approx(1.4, abs=0.1)
    for each in (state, monitor()):
        each.take("control", [control("spend_control", due)], NOW)
        assert each.correction_due(NOW) is None
        after = each.view(NOW).spend.target
        assert (after.state, after.multiplier > before.multiplier) == ("correcting", True)
    assert f"for a target of 1; the multiplier is {after.multiplier:.3g}" in after.sentence()


@pytest.mark.parametrize("changes", [{"mode": "shadow"}, {"holdout": 0}, {"model": False}])
def test_it_does_not_steer_without_a_comparison(changes):
    state = monitor(**changes)
    assert state.correction_due(NOW) is None
    assert state.view(NOW).spend.target.state in ("holding", "unserved")


def test_a_target_out_of_reach_is_a_finding():
    texts = [finding.text for finding in monitor(spend_target=0.01).view(NOW).findings]
    assert any("unreachable: spend cannot be brought below" in text for text in texts)
