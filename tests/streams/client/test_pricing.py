import random
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.caused.direct import Trial
from disa.study.marketplace import KIND, second_prices
from streams.client import DisaError, click_prices


def auctions(deltas):
    rng = random.Random(0)
    for _ in range(500):
        ads = [
            {"bid": rng.choice([0, 0.1, rng.random() * 3]), "pctr": rng.choice([0, rng.random()])}
            | {"delta": rng.choice(deltas)}
            for _ in range(rng.randint(0, 6))
        ]
        yield sorted(ads, key=lambda ad: -ad["bid"] * ad["pctr"] * ad["delta"])


@pytest.mark.parametrize("auction", ["first-price", "second-price"])
def test_nobody_pays_over_their_bid_or_under_the_reserve(auction):
    for ranked in auctions([0.1, 1, 10]):
        for ad, price in zip(ranked, click_prices(ranked, auction, 0.1), strict=True):
            assert price is None if ad["bid"] < 0.1 else 0.1 <= price <= ad["bid"]


@pytest.mark.parametrize("delta", [0.1, 1, 10])
def test_a_delta_that_changes_no_order_leaves_the_usual_second_price(delta):
    for ranked in auctions([delta]):
        for ad, below, price in zip(ranked, ranked[1:], click_prices(ranked), strict=False):
            assert price * ad["pctr"] == pytest.approx(below["bid"] * below["pctr"])


@pytest.mark.parametrize("given", [{"auction": "second"}, {"reserve": -1}, {"reserve": np.nan}])
def test_bad_arguments_are_named(given):
    with pytest.raises(DisaError, match=next(iter(given))):
        click_prices([], **given)


def test_the_marketplace_charges_what_the_client_says():
    page, rng = KIND.shoppers(50, 0).page, np.random.default_rng(0)
    delta, rivals = rng.choice([0.1, 1, 10], page.bid.shape), rng.random((50, 2)) / 4
    for row, prices in enumerate(second_prices(page, delta, rivals)):
        ads = [*zip(page.bid[row], page.pctr[row], delta[row], prices, strict=True)]
        ads += [(score, 1, 1, None) for score in rivals[row]]
        ads.sort(key=lambda ad: -ad[0] * ad[1] * ad[2])
        wanted = click_prices([{"bid": bid, "pctr": pctr} for bid, pctr, *_ in ads])
        for (*_, price), right in zip(ads, wanted, strict=True):
            assert price is None or price == pytest.approx(right)


@pytest.mark.slow
def test_the_spend_target_holds_under_a_second_price():
    trial = Trial(replace(KIND, second_price=True), seed=0).run(100_000, 5)
    revenue, spend = trial.truth(count=50_000)
    assert trial.evidence.proven
    assert revenue > 0
    assert abs(spend) < 0.05


def test_the_last_ad_pays_the_reserve_even_with_no_chance_of_a_click():
    assert click_prices([{"bid": 5, "pctr": 0}], reserve=0.1) == [0.1]
