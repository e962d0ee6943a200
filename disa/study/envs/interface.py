"""What every environment offers: many episodes at once, moving in rounds of one request each."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.reward import shaped_reward
from disa.steps import AD_COLUMNS
from disa.study.world import Outcomes, Requests
from disa.study.world import draw as draw  # noqa: PLC0414


class Batch(Protocol):
    """Read `requests`, `apply` a δ to each, and repeat while `len()` is above 0."""

    requests: Requests

    def __len__(self) -> int: ...

    def apply(self, delta: Floats) -> Outcomes: ...


class Environment(Protocol):
    """An episode is one key. `disa.study.world.World` is the simplest environment."""

    @property
    def scenarios(self) -> tuple[str, ...]: ...

    def episodes(self, count: int, rng: np.random.Generator) -> Batch: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class RequestsWithAds(Requests):
    """`ads` summarises each category's candidates, in the columns `AD_COLUMNS`."""

    ads: Floats


@dataclass(frozen=True, kw_only=True, eq=False)
class OutcomesOfAds(Outcomes):
    """The bid and price of the ad that competed, where a category has several."""

    bid: Floats
    price: Floats


def summarise(*quantities: Floats) -> Floats:
    """`AD_COLUMNS` from price, bid, pCTR and pCVR, each [request, candidate] (Figure 9)."""
    statistics = (np.mean, np.min, np.max, np.std)
    return np.column_stack([of(each, axis=1) for each in quantities for of in statistics])


def ads_of(now: Requests) -> Floats:
    """The requests' `AD_COLUMNS`. A plain request is one ad with no pCTR or pCVR."""
    if isinstance(now, RequestsWithAds):
        return now.ads
    ads = np.full((len(now), len(AD_COLUMNS)), np.nan)
    ads[:, :3], ads[:, 4:7], ads[:, [3, 7]] = now.price[:, None], now.bid[:, None], 0
    return ads


def money(now: Requests, outcomes: Outcomes) -> tuple[Floats, Floats]:
    """Each request's revenue and cost."""
    ad = outcomes if isinstance(outcomes, OutcomesOfAds) else now
    return ad.price * outcomes.purchase, ad.bid * outcomes.click


def reward(config: LearnConfig, delta: Floats, revenue: Floats, cost: Floats) -> Floats:
    """λ revenue - cost, with the cost marked up by β under a boost."""
    return shaped_reward(config.revenue_weight, config.boost_markup, delta, revenue, cost)
