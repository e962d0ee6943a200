"""What the censored recipe earns: small versions of `python -m benchmarks.gains`."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.gains import cases, traffic
from benchmarks.gains.driven import logged, scored, trained
from benchmarks.gains.rivals import spend_by_period
from disa.learn import learn_round
from disa.model import Model
from disa.study.play import log_trajectories, score
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE
from disa.study.worlds import FLAT, Fatigue
from tests.support.plans import CONFIG, MODEL, explored, planned

pytestmark = pytest.mark.slow

ALWAYS_BOOSTING = 54  # percent of the optimal gain


def played(world, model, **how):
    return play_plans(world, model, 50_000, 100, **how).score


def test_through_the_driver_with_late_feedback():
    model = trained(logged(REFERENCE, 12_000, 0, late_s=60), 0)
    assert cases.share(scored(REFERENCE, model, 4_000, 1, late_s=60)) > ALWAYS_BOOSTING + 10


def test_plans_earn_more_at_a_better_roi_and_at_the_same_spend():
    model, manual = planned(), played(REFERENCE, None)
    found = played(REFERENCE, model)
    assert cases.share(found) > 75
    assert found.roi > manual.roi
    aim = model.frontier.aim(replace(CONFIG, spend_target=1).objective, 0)
    found = played(REFERENCE, model, multiplier=aim.multiplier)
    assert found.cost == pytest.approx(manual.cost, rel=0.12)
    assert found.roi > 1.35 * manual.roi


def test_a_q_network_with_requests_aims_at_its_target():
    """One log of this size misses by 6%, either way, so the mean of three is judged."""
    logs = [log_trajectories(REFERENCE, 8_000, seed, exploration=0.5) for seed in range(3)]
    models = [trained(log, 0, requests=True, spend_target=1) for log in logs]
    scores, manual = (
        [score(REFERENCE, model, 20_000, 1) for model in models],
        played(REFERENCE, None),
    )
    assert np.mean([each.cost for each in scores]) == pytest.approx(manual.cost, rel=0.15)
    assert min(each.roi for each in scores) > 1.35 * manual.roi


VARIED = replace(
    traffic.NINE_SCENARIOS,
    prices=traffic.CONTINUOUS_RATIOS.prices,
    bids=traffic.CONTINUOUS_RATIOS.bids,
)


@pytest.mark.parametrize("world", [VARIED, Fatigue()], ids=["nine scenarios, any bid", "fatigue"])
def test_other_worlds_beat_their_best_constant(world):
    model = trained(traffic.explored(world, 10_000, 0), 0)
    assert played(world, model).reward > 1.1 * traffic.best_constant(world, 50_000)


def test_open_trajectories_returning_users_and_actions_half_applied():
    log = traffic.explored(REFERENCE, 30_000, 0, applied=0.5)
    log = traffic.coming_back(traffic.still_open(log, hours=12))
    assert cases.share(played(REFERENCE, trained(log, 0))) > ALWAYS_BOOSTING + 10


def test_with_no_hidden_state_cheap_clicks_are_boosted_and_dear_ones_held_back():
    """The best δ for each category scores 2.7."""
    model = trained(traffic.explored(FLAT, 40_000, 0), 0)
    assert played(FLAT, model).reward > max(2, traffic.best_constant(FLAT, 30_000))


def test_a_round_starts_from_the_live_theta_and_blends():
    live = planned()
    result = learn_round(
        live, play_plans(REFERENCE, live, 5_000, 1, exploration=0.05).log, CONFIG, 1
    )
    assert result.report["outcome"] == "blended"
    tables = zip(
        *(e.tables for e in (result.model.estimator, live.estimator, result.fitted)), strict=True
    )
    for blended, before, fitted in tables:
        assert_allclose(blended, 0.99 * before + 0.01 * fitted)
    assert cases.share(played(REFERENCE, result.model)) > 75


def test_a_model_from_before_any_plan_was_applied_gives_way_at_once():
    log, config = explored(1_500), CONFIG
    shadow = learn_round(
        None, replace(log, delta=np.ones(len(log.delta))).take(range(400)), config, 0
    )
    assert shadow.model.policy is None
    result = learn_round(shadow.model, log, config, 0)
    assert (result.report["outcome"], result.report["policy_trained"]) == ("fitted", True)


def test_the_controller_holds_spend_when_rivals_raise_their_bids():
    model = Model.loads(MODEL.read_bytes())
    model = replace(model, policy=replace(model.policy, default=None))
    spends = np.array(spend_by_period(model, 16, 2, 30_000, 0))
    assert spends[2] > 1.1
    assert np.abs(spends[10:] - 1).max() < 0.07
