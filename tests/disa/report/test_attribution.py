"""Credit for purchases: against the world itself, against enumeration, and its sums."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from disa.report import attribution, credits, examine
from disa.report.attribution import attribute, buying_chances
from disa.report.profile import profile_states
from disa.steps import Trajectories

SHOWN, UNSHOWN = {}, {"shown": False}
BOUGHT = {"clicks": 1, "purchases": 1, "revenue": 100.0}


def journey(*steps):
    timed = [{"ts": 1000 * at, **step} for at, step in enumerate(steps)]
    return Trajectories.from_records([{"id": "t", "steps": timed}])


def chances_of(model, lab, real=True):
    data = lab.fitted().data
    return buying_chances(profile_states(model, data), data, real)


@pytest.mark.parametrize(("first_delta", "case"), [(1e9, "shown"), (0.0, "withheld")])
def test_the_chance_of_buying_is_what_an_experiment_in_the_world_gives(lab, first_delta, case):
    rng, count = np.random.default_rng(1), 60_000
    episodes = replace(lab.reference, start=(1 / 3,) * 3).episodes(count, rng)
    start, bought = episodes.requests.state, np.zeros(count)
    while len(episodes):
        live = episodes.requests.episode
        delta = rng.choice([0.1, 1, 10], len(live)) if episodes.rounds_done else first_delta
        bought[live] += episodes.apply(np.asarray(delta)).purchase
    observed = np.bincount(start, bought) / np.bincount(start)
    assert_allclose(getattr(chances_of(lab.true_model(), lab), case), observed, atol=0.008)


def test_shares_are_those_of_putting_the_ads_back_one_by_one(lab):
    true = lab.true_model()
    chances = chances_of(true, lab)
    blind = {name: np.full_like(t, 1 / t.shape[1]) for name, t in true.estimator.emission.items()}
    model = replace(true, estimator=replace(true.estimator, emission=blind))

    def chance(*shown):
        total = 0.0
        for path in product(range(3), repeat=4):
            moves = chances.moves[shown[:3], path[:3], path[1:]]
            last = (chances.shown if shown[3] else chances.withheld)[path[3]]
            total += true.estimator.initial[path[0]] * np.prod(moves) * last
        return total

    ladder = [chance(0, 0, 0, 0), chance(1, 0, 0, 0), chance(1, 0, 1, 0), chance(1, 0, 1, 1)]
    lifts, baseline = np.diff(np.log(ladder)), ladder[0] / ladder[-1]
    found = attribute(model, chances, journey(SHOWN, UNSHOWN, SHOWN, BOUGHT))
    assert_allclose(found.baseline[0], [0, 0, 0, 100 * baseline])
    assert_allclose(found.credit[0, [0, 2, 3]], 100 * (1 - baseline) * lifts / lifts.sum())
    assert_allclose(found.last_touch[0], [0, 0, 0, 100])
    assert found.credit[0, 1] == 0


def test_an_ad_that_wakes_a_user_earns_credit_and_one_that_puts_off_does_not(lab):
    model = lab.true_model()
    unaware, searching = {"scenario": "home"}, {"scenario": "feed"}
    quiet = searching | UNSHOWN
    data = journey(unaware, quiet, quiet, searching, BOUGHT | {"ts": 300_000})
    credit = attribute(model, chances_of(model, lab), data).credit[0]
    assert credit[0] > 0
    assert credit[3] == 0


def test_where_ads_move_nobody_only_the_last_earns_credit(lab):
    true = lab.true_model()
    same = np.array([true.estimator.transition[1]] * 2)
    inert = replace(true, estimator=replace(true.estimator, transition=same))
    data = journey(SHOWN, {"clicks": 1}, BOUGHT)
    for model, real in ((inert, True), (true, False)):
        credit = attribute(model, chances_of(model, lab, real), data).credit[0]
        assert credit[:2].tolist() == [0, 0]
        assert 0 < credit[2] < 100


def test_a_purchase_with_no_ad_before_it_is_all_baseline(lab):
    model = lab.true_model()
    found = attribute(model, chances_of(model, lab), journey(BOUGHT | UNSHOWN, SHOWN))
    assert found.baseline[0].tolist() == found.untouched[0].tolist() == [100, 0]
    assert not found.credit.any()
    assert not found.last_touch.any()


def test_many_purchases_in_a_long_journey_add_up_however_they_are_blocked(lab, monkeypatch):
    model, data = lab.true_model(), journey(*[SHOWN, UNSHOWN, BOUGHT, BOUGHT] * 125)
    whole = attribute(model, chances_of(model, lab), data)
    assert whole.credit.min() >= 0
    assert_allclose((whole.credit + whole.baseline).sum(axis=1), [25_000, 250])
    monkeypatch.setattr(attribution, "_BLOCK_PAIRS", 700)
    assert_allclose(attribute(model, chances_of(model, lab), data).credit, whole.credit)


def test_every_breakdown_adds_up_to_the_revenue(lab, monkeypatch):
    monkeypatch.setattr(credits, "_MAX_NAMES", 4)
    log = lab.fitted()
    data = log.data.take(np.arange(2500))
    found, revenue = examine(log.model, log.records[:2500]).credits, data.revenue.sum()
    for breakdown in (found.by_scenario, found.by_category, found.by_state):
        lines = breakdown.lines(3)
        assert sum(line.credit + line.baseline for line in lines) == pytest.approx(revenue)
        assert sum(line.last_touch for line in lines) == pytest.approx(revenue)
    assert len(found.by_category.sums) == 5  # four of the six names, and the rest
    home = next(line for line in found.by_scenario.lines(2) if line.name == "home")
    at_home = data.scenario == data.scenario_names.index("home")
    assert home.last_touch == pytest.approx(data.revenue[at_home].sum())
    # Ads wake the unaware, who are mostly at home. Last-touch cannot see that.
    assert home.credit / found.by_scenario.total().credit > home.last_touch / revenue + 0.1
