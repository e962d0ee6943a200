"""The spend controller, on made-up periods and on workers' reports."""

import numpy as np
import pytest
from msgspec import json

from disa.frontier import Aim
from disa_client.control import ControlState, SpendControl, control_record
from streams.models.files import read_model
from streams.serving import resolve
from streams.settings import Settings
from streams.spend.controller import is_enough, observe
from streams.spend.keeper import SpendKeeper
from streams.spend.sums import arm_sums
from tests.streams.ops.records import NOW, worker
from tests.support.plans import MODEL

AIM = Aim(1.0, 1.0, 1.5, 4.0, None)
MINUTE = 60_000


def factors(true_factors, clicks, seed=0):
    """`clicks` is how many the holdout pays for in a period."""
    rng, state, found = np.random.default_rng(seed), SpendControl(), []
    for period, factor in enumerate(true_factors):
        treated = rng.poisson(9 * factor * clicks / 1024, 1024).astype(float)
        held = rng.poisson(clicks / 1024, 1024).astype(float)
        arms = arm_sums(np.array([[4 * treated, treated], [held, held]]).swapaxes(1, 2))
        state = observe(state, AIM, arms, (9, 1), period)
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


def two_workers(control=None, model=MODEL, **changes):
    """The first one's keeper, after a period in which the treated cost 1.4 times the holdout."""
    settings = Settings(**{"mode": "live", "ramp": 100, "holdout": 0.5} | changes)
    orders = ControlState()
    orders.take(*control_record("spend_control", control or SpendControl(), 0, ""))
    serving = resolve(settings, model and read_model(model), orders)
    keepers = [SpendKeeper(settings, "order"), SpendKeeper(settings, "order")]
    for number, keeper in enumerate(keepers):
        keeper.own_sums(serving, NOW - 30 * MINUTE)
        users = [f"u{n}" for n in range(number, 6_000, 2)]
        costs = [1.4 if serving.place_of(user)[0] == "treatment" else 1 for user in users]
        keeper.add([(u, 0, c) for u, c in zip(users, costs, strict=True)], serving, NOW - MINUTE)
        keepers[0].take(worker(name=f"w{number}", sums=keeper.own_sums(serving, NOW)))
    return keepers[0], serving, NOW


def test_a_period_raises_the_multiplier_once_and_the_state_outlasts_a_restart():
    before = SpendKeeper.judge(*two_workers()).target
    assert (before.state, before.spend) == ("holding", pytest.approx(1.4, abs=0.1))
    due = SpendKeeper.correction(*two_workers())
    assert due.spend.factor == pytest.approx(1.4, abs=0.1)
    assert SpendKeeper.correction(*two_workers(due)) is None
    after = SpendKeeper.judge(*two_workers(due)).target
    assert (after.state, after.multiplier > before.multiplier) == ("correcting", True)
    assert f"for a target of 1; the multiplier is {after.multiplier:.3g}" in after.sentence()


@pytest.mark.parametrize("changes", [{"mode": "shadow"}, {"holdout": 0}])
def test_it_does_not_steer_without_a_comparison(changes):
    assert SpendKeeper.correction(*two_workers(**changes)) is None
    assert SpendKeeper.judge(*two_workers(**changes)).target.state == "holding"


def test_a_target_out_of_reach_is_named():
    target = SpendKeeper.judge(*two_workers(spend_target=0.01)).target
    assert "unreachable: spend cannot be brought below" in target.sentence()


def test_an_experiment_that_overspends_restrains_more_and_a_new_basis_starts_afresh():
    def restrained(control):
        return two_workers(control, model=None)[1].dealing.deal.experiment.restrained

    due = SpendKeeper.correction(*two_workers(model=None))
    assert (due.basis, restrained(due) > restrained(None)) == ("guess", True)
    assert two_workers(due)[1].dealing.control.spend.factor == 1
