"""Importance sampling on real logs: ZOZO's Open Bandit Dataset, men's campaign."""

import csv

import numpy as np
import pytest

from disa.evaluation.decisions import Decisions
from disa.evaluation.estimates import Estimate
from disa.evaluation.importance import importance_sampling, weigh
from disa.evaluation.intervals import GROUPS
from tests.support.paths import SHARED_DATA

DATA = SHARED_DATA
ITEMS = 34


def uniform_click_rate(name):
    """What choosing evenly among the items would earn, judged from one of the logs."""
    path = DATA / f"open-bandit-{name}.csv"
    if not path.exists():
        pytest.skip(f"{path.name} is not here")
    with path.open(newline="") as file:
        rows = [(r["item_id"], r["propensity_score"], r["click"]) for r in csv.DictReader(file)]
    item, propensity, click = np.array(rows, float).T
    count = len(item)
    decisions = Decisions(
        group=np.random.default_rng(0).integers(GROUPS, size=count),
        lengths=np.ones(count, int),
        opening=np.zeros((count, 3)),
        step=np.arange(count),
        delta=item,
        propensity=propensity,
        shown=np.ones(count, bool),
        money=np.column_stack([click, click, 0 * click]),
        stake=np.ones(count),
    )
    weights = weigh(decisions, np.full(count, 1 / ITEMS))
    assert (weights.missing(), weights.too_thin()) == (None, None)
    rate = Estimate(importance_sampling(weights)).reward
    print(f"{name}: {rate}, effective sample {weights.effective_sample:.0f}")
    return rate, click.mean()


def test_the_thompson_log_predicts_the_uniform_policys_click_rate():
    (predicted, _), (observed, plain_mean) = map(uniform_click_rate, ("thompson", "uniform"))
    assert predicted.value == pytest.approx(0.00301, abs=5e-6)
    assert observed.value == pytest.approx(plain_mean)
    assert max(predicted.low, observed.low) < min(predicted.high, observed.high)
