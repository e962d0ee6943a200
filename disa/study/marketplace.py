"""An invented marketplace with a real shop's traits, which no hidden Markov model fits exactly.

Clicks are rare, and most purchases would happen with no ad. A shopper's categories compete for a
page's slots. The platform's pCTR already knows part of the intent. Visits are days apart. Ads
persuade in some categories, and in the others only stand next to those who would buy anyway.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from disa.arrays import Bools, Floats, Ints

SCENARIOS = ("home", "search")
ADVERTISERS = 3
_USUAL_PRICE = 60.0
_HOUR_MS = 3_600_000


class Catalogue(NamedTuple):
    """The first two are by category, and the others [category, advertiser]."""

    popularity: Floats
    persuasion: Floats
    price: Floats
    bid: Floats
    appeal: Floats


@dataclass(frozen=True, kw_only=True)
class Market:
    """Intent is a standard normal number for each of a shopper's `interests`."""

    categories: int = 60
    interests: int = 3
    slots: int = 2
    click_logits: tuple[float, float] = (-4.5, -3.9)
    """By scenario."""
    click_slope: float = 0.7
    fatigue: float = 0.08
    """What each recent impression takes off the logit of a click."""
    pctr_insight: float = 0.6
    """The correlation between intent and what the platform knows of it."""
    buy_logit: float = -7.2
    buy_slope: float = 1.6
    view_lift: float = 0.06
    click_lift: float = 1.0
    """The intent that an impression and a click add, at the most."""
    persuadable_intent: float = 0.5
    persuadable_width: float = 1.0
    unmoved_share: float = 0.35
    """Of the categories: those in which ads move nobody."""
    bid_share: float = 0.025
    """Of the price."""
    rival_spread: float = 0.9
    second_price: bool = False
    """Whether a click costs what the client's `click_prices` says, and not the bid."""
    pages_a_visit: float = 5.0
    visits: float = 2.5
    most_pages: int = 80
    visit_gap_h: float = 10.0
    longest_gap_h: float = 96.0
    arrivals_h: float = 24.0
    seed: int = 0

    @cached_property
    def catalogue(self) -> Catalogue:
        rng, count = np.random.default_rng(self.seed), self.categories

        def around_one(between_categories: float) -> Floats:
            own = rng.lognormal(0, between_categories, (count, 1))
            return own * rng.lognormal(0, 0.2, (count, ADVERTISERS))

        persuasion = rng.lognormal(0, 0.4, count)
        persuasion[rng.random(count) < self.unmoved_share] = 0
        dearness = around_one(0.7)
        bid = self.bid_share * _USUAL_PRICE * dearness**0.7 * around_one(0.3)
        zipf = 1 / (3 + np.arange(count))
        money = (_USUAL_PRICE * dearness).round(2), bid.round(3)
        return Catalogue(zipf / zipf.sum(), persuasion, *money, rng.normal(0, 0.3, bid.shape))

    @property
    def scenarios(self) -> tuple[str, ...]:
        return SCENARIOS

    def shoppers(self, count: int, seed: int) -> "Shoppers":
        return Shoppers(self, count, seed)


MARKETPLACE = Market()
PLACEBO = replace(MARKETPLACE, view_lift=0.0, click_lift=0.0)
"""Ads cause nothing, so no policy changes revenue."""
KIND = Market(
    categories=12,
    click_logits=(-2.4, -1.9),
    buy_logit=-5.0,
    click_lift=1.6,
    view_lift=0.3,
    unmoved_share=0.5,
    pages_a_visit=3.0,
    visits=2.0,
    most_pages=10,
    visit_gap_h=2.0,
    longest_gap_h=5.0,
    arrivals_h=1.0,
)
"""Clicks and purchases are several times as common, and ads do more, so a gain shows sooner."""


class Page(NamedTuple):
    """What an ad system knows. The first three are by shopper, the others [shopper, interest]."""

    shopper: Ints
    ts_ms: Ints
    """Since the first shopper came."""
    scenario: Ints
    category: Ints
    bid: Floats
    price: Floats
    pctr: Floats
    open: Bools
    """False once the shopper has bought there."""


class Outcome(NamedTuple):
    """All are [shopper, interest]. The expected money is the truth, which only a judge may read."""

    shown: Bools
    clicked: Bools
    bought: Bools
    click_price: Floats
    expected_revenue: Floats
    expected_cost: Floats


class Shoppers:
    """A cohort that moves one page at a time: read `page`, `show` it, and go on while any are left.

    Luck depends only on the seed, the shopper and the number of the page. So two policies meet the
    same shoppers, and little noise is left in their difference.
    """

    def __init__(self, market: Market, count: int, seed: int) -> None:
        self._market, self._count, self._seed, self._pages = market, count, seed, 0
        rng, keys = np.random.default_rng([seed, 0]), (count, market.interests)
        self._category = _distinct_choices(market.catalogue.popularity, keys, rng)
        self._advertiser = rng.integers(ADVERTISERS, size=keys)
        self._unknown_to_platform = rng.normal(size=keys)
        self._keenness = rng.normal(0, 0.5, (count, 1))  # some click more, and buy no more
        self._intent, self._recent = rng.normal(size=keys), np.zeros(keys)
        ts_ms = rng.integers(round(market.arrivals_h * _HOUR_MS), size=count)
        self._turn_to(np.arange(count), ts_ms, np.ones(keys, bool))

    def __len__(self) -> int:
        return len(self.page.shopper)

    def _turn_to(self, shopper: Ints, ts_ms: Ints, still_open: Bools) -> None:
        market, catalogue = self._market, self._market.catalogue
        self._pages += 1
        self._luck = np.random.default_rng([self._seed, self._pages])
        self._here = shopper
        self._keenest = np.where(still_open, self._intent, -2).max(axis=1)
        scenario = (self._uniform()[:, 0] < expit(0.9 * self._keenest - 1.2)).astype(np.int64)
        ad = self._category[shopper], self._advertiser[shopper]
        logit = np.take(market.click_logits, scenario)[:, None] + catalogue.appeal[ad]
        logit += self._keenness[shopper] - market.fatigue * self._recent
        self._ctr = expit(logit + market.click_slope * self._intent)
        insight = market.pctr_insight
        known = (
            insight * self._intent + np.sqrt(1 - insight**2) * self._unknown_to_platform[shopper]
        )
        pctr = expit(logit + market.click_slope * insight * known + 0.15)
        money = catalogue.bid[ad], catalogue.price[ad]
        self.page = Page(shopper, ts_ms, scenario, ad[0], *money, pctr, still_open)

    def _uniform(self, each: int = 1) -> Floats:
        return self._luck.random((self._count, each), np.float32)[self._here]

    def _normal(self, each: int = 1) -> Floats:
        return self._luck.standard_normal((self._count, each), np.float32)[self._here]

    def show(self, delta: Floats) -> Outcome:
        """Holds the page's auction under these δ [shopper, interest], and moves on."""
        market, page = self._market, self.page
        usual = market.bid_share * _USUAL_PRICE * expit(np.take(market.click_logits, page.scenario))
        rivals = 1.3 * usual[:, None] * np.exp(market.rival_spread * self._normal(market.slots))
        scores = page.open * page.pctr * page.bid * delta
        last_slot = np.sort(np.hstack([scores, rivals]), axis=1)[:, [-market.slots]]
        shown = page.open & (scores >= last_slot)
        ctr = shown * self._ctr
        clicked = self._uniform(market.interests) < ctr

        distance = (self._intent - market.persuadable_intent) / market.persuadable_width
        movable = market.catalogue.persuasion[page.category] * np.exp(-(distance**2) / 2)
        if_ignored = self._intent + shown * market.view_lift * movable * 0.7**self._recent
        if_clicked = if_ignored + market.click_lift * movable
        buys = page.open * expit(
            market.buy_logit + market.buy_slope * np.array([if_ignored, if_clicked])
        )
        bought = self._uniform(market.interests) < np.where(clicked, buys[1], buys[0])
        revenue = page.price * ((1 - ctr) * buys[0] + ctr * buys[1])
        self._move_on(np.where(clicked, if_clicked, if_ignored), shown, bought)
        price = second_prices(page, delta, rivals) if market.second_price else page.bid
        return Outcome(shown, clicked, bought, price, revenue, ctr * price)

    def _move_on(self, intent: Floats, shown: Bools, bought: Bools) -> None:
        market, page = self._market, self.page
        ending, leaving = self._uniform(2).T
        visit_ends = ending < expit(
            -np.log(market.pages_a_visit - 1) - 0.35 * (self._keenest - 0.8)
        )
        pause, wander = self._normal()[:, 0], self._normal(market.interests)
        away_h = np.minimum(market.visit_gap_h * np.exp(1.2 * pause), market.longest_gap_h)
        gap_ms = np.where(visit_ends, away_h * _HOUR_MS, 15_000 + 30_000 * np.exp(pause))
        stays = ~(visit_ends & (leaving < 1 / market.visits)) & (self._pages < market.most_pages)
        away = visit_ends[:, None]
        self._intent = np.where(away, 0.85 * intent + 0.5 * wander, intent + 0.08 * wander)[stays]
        self._recent = ((self._recent + shown) * np.where(away, 0.4, 1))[stays]
        ts_ms = page.ts_ms + gap_ms.astype(np.int64)
        self._turn_to(page.shopper[stays], ts_ms[stays], (page.open & ~bought)[stays])


def second_prices(page: Page, delta: Floats, rivals: Floats) -> Floats:
    """[shopper, interest]. `rivals` are the scores of the ads that no δ reaches."""
    plain = page.open * page.pctr * page.bid
    every_plain, every_score = np.hstack([plain, rivals]), np.hstack([plain * delta, rivals])
    is_below = every_score[:, None, :] < (plain * delta)[:, :, None]  # [shopper, interest, other]
    best_below = (is_below * every_plain[:, None, :]).max(axis=2)
    prices: Floats = np.minimum(page.bid, best_below / page.pctr)
    return prices


def _distinct_choices(chances: Floats, shape: tuple[int, int], rng: np.random.Generator) -> Ints:
    """Each row is drawn without replacement."""
    chosen = rng.choice(len(chances), shape, p=chances)
    for place in range(1, shape[1]):
        while (repeats := (chosen[:, :place] == chosen[:, [place]]).any(axis=1)).any():
            chosen[repeats, place] = rng.choice(len(chances), repeats.sum(), p=chances)
    return chosen
