import math

import numpy as np
import pytest
from scipy.stats import ttest_ind

from disa.lift import UserTotals, lift
from streams.ops.monitor.experiment import Experiment, Paid
from streams.ops.monitor.lift import lift_lines
from streams.settings import Settings
from streams.treatment import Treatment

MEASURES = ("revenue", "cost", "reward", "roi")


def shoppers(rng, count):
    """Most have nothing, and prices span a factor of 100."""
    price = rng.choice([10.0, 100.0, 1000.0], count)
    clicks = rng.poisson(rng.gamma(0.6, 1, count))
    cost = clicks * price * rng.choice([0.02, 0.1], count)
    revenue = price * (rng.binomial(clicks, 0.15) > 0)
    return UserTotals(revenue, cost, 5 * revenue - cost)


def coverage(results):
    contrasts = [[getattr(result, name) for name in MEASURES] for result in results]
    return np.mean([[c.low <= 0 <= c.high for c in row] for row in contrasts], axis=0)


@pytest.mark.parametrize("sizes", [(1_000, 1_000), (9_000, 1_000)])
def test_with_no_effect_95_percent_of_intervals_cover_zero(sizes):
    rng = np.random.default_rng(0)
    covered = coverage(lift(*(shoppers(rng, size) for size in sizes)) for _ in range(1_000))
    assert covered == pytest.approx(0.95, abs=0.025)


def test_the_monitors_grouped_intervals_cover_zero_as_often():
    rng, settings, results = np.random.default_rng(1), Settings(holdout=0.3), []
    arms = Treatment.of(settings, offline=True).arms
    for run in range(300):
        experiment, totals = (
            Experiment(Treatment.of(settings, offline=True), 0, 60_000),
            shoppers(rng, 3_000),
        )
        for user in np.flatnonzero(totals.cost):
            name, money = f"{run}-{user}", [float(column[user]) for column in totals]
            experiment.add_reward(Paid(name, arms.of(name), "click", None, *money), 0)
        results.append(experiment.lift(3_000))
        assert not experiment.spend(settings).alert
    assert coverage(results) == pytest.approx(0.95, abs=0.04)


def test_revenue_is_shown_net_of_refunds_too():
    settings = Settings(holdout=0.5)
    experiment, arms = (
        Experiment(Treatment.of(settings, offline=True), 0, 60_000),
        Treatment.of(settings, offline=True).arms,
    )
    users = [str(number) for number in range(400)]
    for user in users:
        experiment.add_reward(Paid(user, arms.of(user), "purchase", None, 10, 0, 0), 0)
    assert experiment.lift(400).net_revenue is None
    for user in (user for user in users if arms.of(user) == "treatment"):
        experiment.add_reward(Paid(user, "treatment", "refund", None, 0, 0, 0, refunded=4), 0)
    result = experiment.lift(400)
    assert result.net_revenue.treatment == pytest.approx(0.6 * result.revenue.treatment)
    assert result.net_revenue.holdout == result.revenue.holdout
    assert list(lift_lines(result, 0))[3].startswith("Revenue net of refunds")


def test_the_interval_is_welchs_and_money_stays_apart_from_reward():
    rng = np.random.default_rng(2)
    treated, held = shoppers(rng, 300), shoppers(rng, 40)
    result = lift(treated, held)
    assert result.users == (300, 40)
    for name in UserTotals._fields:
        test = ttest_ind(getattr(treated, name), getattr(held, name), equal_var=False)
        contrast = getattr(result, name)
        assert (contrast.low, contrast.high) == pytest.approx(tuple(test.confidence_interval()))
    assert result.roi.holdout == pytest.approx(held.revenue.sum() / held.cost.sum())


def test_a_true_effect_is_found_where_it_is():
    rng = np.random.default_rng(3)
    treated = shoppers(rng, 50_000)
    result = lift(treated._replace(cost=2 * treated.cost), shoppers(rng, 50_000))
    assert result.cost.low > 0 > result.roi.high
    assert result.revenue.low < 0 < result.revenue.high


def test_equal_arms_differ_by_exactly_nothing():
    cost = np.arange(1, 301) / 7
    result = lift(
        UserTotals(33.3 * cost, cost, cost), UserTotals(33.3 * cost[9:], cost[9:], cost[9:])
    )
    assert result.roi.difference == 0
    assert math.isnan(result.roi.low)


@pytest.mark.parametrize("users", [0, 1, 5])
def test_what_is_undefined_is_nan(users):
    nothing = UserTotals(*np.zeros((3, users)))
    result = lift(nothing, nothing)
    assert math.isnan(result.roi.treatment)
    assert math.isnan(result.cost.low)


def test_bad_totals_are_named():
    good = UserTotals(*np.ones((3, 4)))
    with pytest.raises(ValueError, match="holdout: cost holds a value that is not finite"):
        lift(good, good._replace(cost=np.full(4, np.nan)))
    with pytest.raises(ValueError, match=r"treatment: .* one entry for each user"):
        lift(good._replace(cost=np.ones(3)), good)
