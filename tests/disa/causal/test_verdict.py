"""The gate and the forecast, against the truth of simulated shops."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.caused.direct import CONFIG, Trial, manual
from disa.allocation import allocate
from disa.causal import forgetting
from disa.causal.ledger import BUCKETS, COST, EXPECTED_COST, PURCHASES, REVENUE, Period
from disa.causal.table import Table
from disa.causal.verdict import judge
from disa.frontier import Objective
from disa.strategies import BOOST, NAMES, POLICY, RESTRAIN, UNTIL_CLICK, dealt_shares
from disa.study.experiment import Design, run_experiment
from disa.study.marketplace import KIND

pytestmark = pytest.mark.slow

SHAM = replace(KIND, view_lift=0.0, click_lift=0.0)
DAY_MS = 86_400_000


def started(shop, seed):
    """With its costs measured."""
    return Trial(shop, seed).run(4_000, 2)


def proven(seed=0, shop=KIND):
    trial = started(shop, seed).run(40_000, 2)
    assert trial.evidence.proven
    return trial


def held(trial):
    return sum(period.purchases for period in trial.ledger.periods())


def test_a_gain_is_served_and_the_forecast_holds_the_truth():
    trials = [proven(seed) for seed in range(3)]
    truths = np.array([trial.truth(count=40_000) for trial in trials])
    forecasts = [trial.evidence.forecast for trial in trials]
    assert truths[:, 0].min() > 0.1
    assert np.abs(truths[:, 1]).max() < 0.08
    inside = [
        f.revenue.low < t < f.revenue.high for f, t in zip(forecasts, truths[:, 0], strict=True)
    ]
    assert sum(inside) >= 2
    gets = {choice.category: choice.gets for choice in forecasts[0].categories}
    persuasion = KIND.catalogue.persuasion
    assert gets[str(persuasion.argmax())].startswith("boost")
    assert "restrain" in [gets[str(category)] for category in np.flatnonzero(persuasion == 0)]


@pytest.mark.parametrize("seed", range(3))
def test_where_ads_cause_nothing_nothing_is_served_and_the_experiment_keeps_its_budget(seed):
    trial, spent, due = Trial(SHAM, seed), 0, 0
    for _ in range(5):
        spent += trial.round(10_000)[1]
        due += manual(SHAM, 10_000, trial.cohort_seed)[1]
        forecast = trial.evidence.forecast
        assert (forecast.served, forecast.revenue.value, trial.evidence.share) == (False, 0, 1)
    assert "do not show that boosting causes any" in forecast.reason
    assert spent < 1.03 * due
    assert trial.verdict(gate=False).forecast.served


def test_it_says_what_is_lacking_and_how_long_that_will_take():
    trial = Trial(replace(KIND, arrivals_h=240), 0).run(500, 1)
    forecast = trial.evidence.forecast
    assert f"has {forecast.purchases:,} of the 1,500 purchases" in forecast.reason
    assert forecast.days == pytest.approx(10 * (1_500 / forecast.purchases - 1), rel=0.15)
    assert "more days" in forecast.reason


def test_a_small_shop_gets_there_however_many_years_it_takes():
    assert proven(shop=replace(KIND, arrivals_h=5 * 365 * 24)).ledger.last_ms > 1_800 * DAY_MS


def test_evidence_is_kept_while_the_market_is_steady_and_fades_by_its_amount(monkeypatch):
    trial = proven().run(80_000, 4)
    assert held(trial) > 0.9 * trial.ledger.counted
    monkeypatch.setattr(forgetting, "MOST_PURCHASES", 15_000)
    assert held(trial.run(120_000, 4)) < 30_000 < trial.ledger.counted / 2
    assert trial.evidence.proven


def test_when_ads_stop_working_the_old_evidence_goes_and_serving_ends():
    trial = proven().run(60_000, 3)
    trial.shop, reasons = SHAM, []
    for _ in range(4):
        reasons.append(trial.run(20_000, 1).evidence.forecast.reason)
    assert any("Older evidence was dropped" in reason for reason in reasons)
    assert (trial.evidence.proven, trial.evidence.share) == (False, 1)


def test_when_other_categories_begin_to_persuade_the_choice_follows():
    trial, changed = proven().run(60_000, 3), replace(KIND)
    persuasion = KIND.catalogue.persuasion
    vars(changed)["catalogue"] = KIND.catalogue._replace(persuasion=1.0 * (persuasion == 0))
    trial.shop = changed
    assert trial.truth(count=20_000)[0] < 0
    assert trial.run(80_000, 4).truth(count=20_000)[0] > 0.05


def test_evidence_from_among_restrained_rivals_is_no_ground_for_serving():
    trial = Trial(KIND, 0).run(50_000, 1)
    assert "0 of the 1,500 purchases that it needs at its new" in trial.evidence.forecast.reason
    forecast = trial.run(30_000, 2).evidence.forecast
    revenue, spend = trial.truth(count=60_000)
    assert forecast.revenue.low < revenue < forecast.revenue.high
    assert abs(spend) < 0.07


def test_purchases_still_to_come_do_not_flatter_the_ads():
    def caused(**how):
        trial = Trial(KIND, 0)
        trial.round(100_000, **how)
        revenue = trial.ledger.periods()[0].totals[..., REVENUE].sum(axis=(0, 1))
        return revenue[BOOST] / revenue[RESTRAIN]

    assert 1 < caused(until_ms=3_600_000) < caused()


def test_thousands_of_thin_categories_are_judged_together_and_within_the_budget():
    shop = replace(KIND, categories=4_000)
    trial = started(shop, 0).run(100_000, 2)
    (revenue, spend), forecast = trial.truth(count=100_000), trial.evidence.forecast
    assert 100 < len(trial.evidence.effects.categories) < 1_000
    assert forecast.served
    assert forecast.revenue.low - 0.01 < revenue < forecast.revenue.high + 0.01
    assert abs(spend) < 0.05


def test_actions_that_are_partly_applied_forecast_less_and_none_forecast_nothing():
    def forecast(applied):
        trial = Trial(KIND, 0)
        for _ in range(4):
            trial.round(25_000, applied=applied)
        return trial.evidence.forecast

    assert 0 < forecast(0.5).revenue.low < forecast(0.5).revenue.value < forecast(1).revenue.low
    assert "are δ applied" in forecast(0).reason


def test_the_budget_holds_in_total_or_in_each_category_and_a_floor_cuts_it():
    effects = proven().evidence.effects
    cost = effects.tables[1][:-1]
    for target in (0.6, 1.0):
        whole, apart = (allocate(effects, Objective(target), by_category=b) for b in (False, True))
        assert whole.spend == pytest.approx(target)
        assert (apart.shares[:-1] * cost).sum(axis=1) == pytest.approx(target * cost[:, 0])
        assert whole.revenue > apart.revenue
    floored = allocate(effects, Objective(1, 1.2 * whole.roas), by_category=False)
    assert (floored.roas >= 1.2 * whole.roas, floored.spend < 0.9) == (True, True)


@pytest.mark.parametrize(("shop", "end"), [(KIND, "earned less"), (SHAM, "showed no gain")])
def test_a_policy_that_was_handed_over_is_served_until_the_experiment_has_spoken(shop, end):
    """This one boosts everything, as `policy` does in a study with no model."""
    dealt = tuple(0.5 * (strategy in (BOOST, POLICY)) for strategy in range(POLICY + 1))
    trial, config = Trial(shop, 0), replace(CONFIG, spend_target=None if shop is KIND else 1)
    verdict = judge(trial.ledger, config, has_plans=False, on_trial=True)
    assert (verdict.on_trial, verdict.evidence.forecast.revenue) == (True, None)
    for seed, count in enumerate([1_500, 1_500, 100_000]):
        assert verdict.on_trial
        run_experiment(shop, Design(dealt, 0.4), None, trial.ledger, count, seed)
        verdict = judge(trial.ledger, config, verdict.evidence, has_plans=False, on_trial=True)
    assert (verdict.on_trial, verdict.evidence.proven) == (False, shop is KIND)
    assert end in verdict.evidence.forecast.reason


def test_purchases_without_a_category_keep_the_gate_shut_until_they_have_one():
    trial = started(KIND, 0)
    trial.ledger.uncategorised = 2_000
    forecast = trial.run(40_000, 1).evidence.forecast
    assert (forecast.served, "have no category" in forecast.reason) == (False, True)
    forecast = trial.run(40_000, 2).evidence.forecast
    assert (forecast.served, "have no category" in forecast.reason) == (True, False)


def test_a_proof_from_elsewhere_or_for_other_deltas_counts_for_nothing():
    trial, young = proven(), started(KIND, 1)
    young.evidence = trial.evidence
    assert "purchases that it needs" in young.verdict().forecast.reason
    assert not young.ledger.proven
    assert "has 0 of the 1,500" in trial.verdict(deltas=(0.5, 1, 100)).forecast.reason


def test_a_strategy_with_no_sealed_trajectory_yet_is_not_taken_to_be_free():
    trial = proven()
    for totals in (*trial.ledger.recent.values(), *trial.ledger.older.values()):
        totals[:, :, [RESTRAIN, UNTIL_CLICK], EXPECTED_COST] = totals[:, :, RESTRAIN, COST] = 0
    effects = trial.verdict(min_roas=0.1).effects
    assert effects.tables[1][:, effects.strategies.index("boost-until-click")].sum() > 0.8


def test_a_thin_category_is_not_cheap_by_luck_where_every_impression_is_paid_for():
    """All categories have the same true costs, so their estimates must agree."""
    totals = np.zeros((41, BUCKETS, len(NAMES), 4))
    counts = np.random.default_rng(0).poisson([1, 0.2, 2], (40, BUCKETS, 3))
    totals[1:, :, :3, COST] = totals[1:, :, :3, EXPECTED_COST] = counts
    totals[1:, :, :3, PURCHASES] = 1
    cost = Table.of([Period(0b111, totals)], {str(n): n for n in range(1, 41)}).cost[:-1]
    raw = counts.sum(axis=1)
    assert (cost[:, BOOST] / cost[:, 0]).std() < 0.4 * (raw[:, BOOST] / raw[:, 0]).std()


def test_a_trial_ends_even_where_nothing_costs_anything():
    dealt, trial = dealt_shares(plans=False, policy=True), Trial(replace(KIND, bid_share=1e-9), 0)
    run_experiment(trial.shop, Design(dealt, 0.7), None, trial.ledger, 30_000, 0)
    assert not judge(trial.ledger, CONFIG, has_plans=False, on_trial=True).on_trial


def test_the_ledger_is_stored_exactly_and_does_not_grow_with_users():
    trial = proven()
    stored = trial.ledger.dumps()
    again = type(trial.ledger).loads(stored)
    for ours, theirs in zip(trial.ledger.periods(), again.periods(), strict=True):
        assert np.array_equal(ours.totals, theirs.totals)
    assert (again.counted, again.restrained) == (trial.ledger.counted, trial.ledger.restrained)
    assert len(trial.run(200_000, 1).ledger.dumps()) < 1.1 * len(stored)
