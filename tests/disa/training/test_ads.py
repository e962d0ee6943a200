"""Click prices follow the log's real money, and not only its bids and prices."""

from dataclasses import replace

import pytest

from disa.training.ads import Ads
from tests.support.plans import explored


def click_price(log):
    ads = Ads.of(log)
    return ads.cost / ads.revenue


def test_click_prices_follow_what_clicks_impressions_and_baskets_came_to():
    log = explored(3_000)
    plain = click_price(log)
    assert plain == pytest.approx([0.02, 0.1])
    cheaper = replace(log, cost=0.5 * log.cost, revenue=2 * log.revenue)
    assert click_price(cheaper) == pytest.approx(plain / 4)
    by_impression = replace(log, cost=log.bid * log.cost.sum() / log.bid.sum())
    assert click_price(by_impression) == pytest.approx(plain)
