"""The ads that a log's keys were shown, grouped by their click price."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from disa.arrays import Bools, Floats, Ints, ceiling, first_rows
from disa.steps import Trajectories
from disa.tracker import bid_ratio

PRICED, UNPRICED, BIDLESS = range(3)
"""The sorts of ad, by what their impressions tell of their money."""

_DEAREST_CLICK = 1e6
_GROUP_FACTOR = 1.1
_FEWEST_EVENTS = 10
_PRICE_UNITS = 100
_MOST_MONEY = 1e100


@dataclass(frozen=True, kw_only=True, eq=False)
class Ads:
    """Groups by rising click price, each with one real ad's `bid` and `price`.

    `share` is a group's part of the keys. A click costs it `cost`, and a purchase earns it
    `revenue`, as calibrated on the log: an auction may charge less than the bid, and a basket may
    hold more than the item.
    """

    scales: tuple[float, ...]
    share: Floats
    bid: Floats
    price: Floats
    cost: Floats
    revenue: Floats

    @classmethod
    def of(cls, data: Trajectories, *, per_price: bool = False) -> Self:
        ratio, unpriced = bid_ratio(data.bid, data.price), data.price == 0
        sort, responded = sorts(ratio, unpriced), (data.clicks > 0) | (data.purchases > 0)
        bid, price = (np.minimum(each, ceiling(each)) for each in (data.bid, data.price))
        with np.errstate(all="ignore"):
            cost = _calibrated(data.cost, data.bid, bid, responded, sort)
            if clicked := data.cost[responded].sum():  # what impressions cost is spread over these
                cost *= min(data.cost.sum() / clicked, 1e6)
            revenue = _calibrated(data.revenue, data.price, price, data.purchases > 0, sort)
            each_scale = np.nan_to_num(cost / revenue / (ratio + (ratio == 0)), posinf=1e12)
        scales = [
            np.median(each_scale[sort == s]) if s in sort else 1.0 for s in range(BIDLESS + 1)
        ]
        clipped = tuple(np.clip(scales, 0, 1e12).tolist())

        firsts = first_rows(data.lengths)
        prices = click_prices(clipped, ratio[firsts], unpriced[firsts])
        levels = np.round(np.log(np.maximum(prices, 1e-9)) / np.log(_GROUP_FACTOR))
        _, example, group, keys = np.unique(levels, True, True, True)
        unit = np.ones(len(firsts))
        if per_price and price.any():
            unit = np.where(unpriced, np.median(price[~unpriced]), price)[firsts] / _PRICE_UNITS
            unit = np.maximum(unit, 1 / _MOST_MONEY)
        return cls(
            scales=clipped,
            share=keys / keys.sum(),
            bid=data.bid[firsts][example],
            price=data.price[firsts][example],
            cost=np.bincount(group, cost[firsts] / unit) / keys,
            revenue=np.bincount(group, revenue[firsts] / unit) / keys,
        )


def _calibrated(
    money: Floats, stated: Floats, capped: Floats, happened: Bools, sort: Ints
) -> Floats:
    """The money to expect at each step, should the event happen: `capped` in the log's proportion.

    Where nothing is stated, it is the mean. A sort of ad with few events goes by its like.
    """
    expected = np.zeros(len(money))
    for states in (True, False):
        alike = (stated > 0) == states
        for own in (alike & (sort == each) for each in range(BIDLESS + 1)):
            pools = [pool & happened for pool in (own, alike)]
            rows = next((pool for pool in pools if pool.sum() >= _FEWEST_EVENTS), pools[-1])
            if not states:
                rows = rows if rows.any() else happened
                expected[own] = money[rows].mean() if rows.any() else 0
            else:
                factor = (money[rows] / stated[rows]).mean() if rows.any() else 1
                expected[own] = factor * capped[own]
    return np.minimum(np.nan_to_num(expected), _MOST_MONEY)


def sorts(ratio: Floats, unpriced: Bools) -> Ints:
    return np.where(ratio == 0, BIDLESS, unpriced).astype(np.int64)


def click_prices(scales: tuple[float, ...], ratio: Floats, unpriced: Bools) -> Floats:
    prices: Floats = np.take(scales, sorts(ratio, unpriced)) * (ratio + (ratio == 0))
    return np.minimum(prices, _DEAREST_CLICK)
