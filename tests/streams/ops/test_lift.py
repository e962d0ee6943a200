import math

import numpy as np
import pytest
from scipy.stats import ttest_ind

from disa.lift import UserTotals, lift
from streams.ops.monitor.breakdown import Breakdown
from streams.ops.monitor.comparison import Comparison
from streams.ops.monitor.experiment import Experiment, Paid
from streams.ops.monitor.lift import lift_lines
from streams.settings import Settings
from streams.spend.sums import GROUPS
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


def test_the_monitors_grouped_intervals_cover_zero_at_least_as_often():
    rng, settings, results = np.random.default_rng(1), Settings(holdout=0.3), []
    arms = Treatment.of(settings, offline=True).arms
    for run in range(100):
        experiment, totals = (
            Experiment(Treatment.of(settings, offline=True), 0, 60_000),
            shoppers(rng, 3_000),
        )
        for user in np.flatnonzero(totals.cost):
            name, money = f"{run}-{user}", [float(column[user]) for column in totals]
            experiment.add_reward(Paid(name, arms.of(name), "click", None, *money), 0)
        results.append(experiment.lift())
        assert not experiment.spend(settings).alert
    assert min(coverage(results)) >= 0.95


def ever_clears_zero(rng, holdout, users_a_look):
    """One test with no effect, looked at 100 times."""
    shares, money = np.array([1 - holdout, holdout]), np.zeros((2, GROUPS, 3))
    for look in range(1, 101):
        cells = rng.random(users_a_look) < holdout, rng.integers(GROUPS, size=users_a_look)
        np.add.at(money, (cells[0] * 1, cells[1]), np.array(shoppers(rng, users_a_look)).T)
        users, none = look * users_a_look * shares, np.zeros((2, GROUPS))
        revenue = (
            Comparison(users, money * (GROUPS / users)[:, None, None], none, none).lift().revenue
        )
        if revenue.low > 0 or revenue.high < 0:
            return True
    return False


@pytest.mark.slow
def test_with_no_effect_and_a_hundred_looks_few_tests_ever_clear_zero():
    rng = np.random.default_rng(4)
    assert sum(ever_clears_zero(rng, 0.1, 300) for _ in range(200)) <= 0.06 * 200


def experiment_of(users, **settings):
    """Each user buys for 10."""
    treatment = Treatment.of(Settings(holdout=0.5, **settings), offline=True)
    experiment = Experiment(treatment, 0, 60_000, requests=settings.get("requests", False))
    for user in users(treatment.arms):
        experiment.add_reward(Paid(user, treatment.arms.of(user), "purchase", None, 10, 1, 0), 0)
    return experiment


@pytest.mark.parametrize(
    ("settings", "kept", "off"),
    [
        ({"mode": "shadow"}, 1, False),
        ({"mode": "shadow"}, 2, True),
        ({"mode": "live"}, 3, False),
        ({"mode": "live"}, 100, True),
        ({"mode": "live", "requests": True}, 2, True),
    ],
)
def test_an_uneven_split_withholds_the_verdict_unless_boosts_explain_it(settings, kept, off):
    def users(arms):
        return [str(n) for n in range(4_000) if arms.of(str(n)) == "treatment" or n % kept == 0]

    result = experiment_of(users, **settings).lift()
    assert (result.mismatch is not None, math.isnan(result.revenue.low)) == (off, off)
    assert ("No verdict" in list(lift_lines(result, 0))[-1]) == off


def test_one_huge_order_shows_as_such():
    experiment = experiment_of(lambda _: map(str, range(2_000)))
    before, arms = experiment.lift().revenue, experiment.treatment.arms
    experiment.add_reward(Paid("7", arms.of("7"), "purchase", None, 1e6, 0, 0), 0)
    result = experiment.lift()
    assert abs(result.revenue.difference) > 900
    assert result.capped_revenue.difference == pytest.approx(before.difference)


def test_a_breakdown_keeps_credit_apart_and_names_as_text():
    breakdown = Breakdown("advertiser", Treatment.of(Settings(), offline=True), 0)
    for arm, revenue, credit in (
        ("treatment", 9, "click"),
        ("treatment", 4, "view"),
        ("holdout", 2, None),
    ):
        told = {"advertiser_id": "=1+1", "attributed": bool(credit), "credit": credit}
        breakdown.add(Paid("u", arm, "purchase", None, revenue, 0, 0, **told))
    held, treated = breakdown.rows()
    assert (held.arm, held.revenue, held.click_credited, held.revenue_if_all) == (
        "holdout",
        2,
        0,
        20,
    )
    assert (treated.revenue, treated.click_credited, treated.view_credited) == (13, 9, 4)
    assert breakdown.as_csv().splitlines()[1].startswith("'=1+1,holdout")


def test_revenue_is_shown_net_of_refunds_too():
    settings = Settings(holdout=0.5)
    experiment, arms = (
        Experiment(Treatment.of(settings, offline=True), 0, 60_000),
        Treatment.of(settings, offline=True).arms,
    )
    users = [str(number) for number in range(400)]
    for user in users:
        experiment.add_reward(Paid(user, arms.of(user), "purchase", None, 10, 0, 0), 0)
    assert experiment.lift().net_revenue is None
    for user in (user for user in users if arms.of(user) == "treatment"):
        experiment.add_reward(Paid(user, "treatment", "refund", None, 0, 0, 0, refunded=4), 0)
    result = experiment.lift()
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
