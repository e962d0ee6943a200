"""A market: 50 to 400 candidate ads of many categories compete for one slot by pCTR × bid × δ."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from disa.arrays import Bools, Floats, Ints
from disa.study.envs.interface import OutcomesOfAds, RequestsWithAds, draw, summarise
from disa.study.world import REFERENCE, Outcomes, Requests, World

_BASE_PCTR = 0.04
_BASE_PCVR = 0.1


class Ads(NamedTuple):
    """[category, ad]. `appeal` multiplies the chance of a click, and `fit` that of a purchase."""

    price: Floats
    bid: Floats
    appeal: Floats
    fit: Floats


@dataclass(frozen=True, kw_only=True)
class Market:
    """Each user follows `followed` categories, and each of those is an episode with its own δ.

    They compete with each other, and with ads of the other categories at δ = 1. The platform
    knows what a user follows and multiplies those pCTRs by `affinity`, but it cannot see intent.
    Intent moves as in `shoppers`, category by category. Scenario and gap belong to the user and
    follow the furthest intent, so no hidden Markov model of one key is exactly right.
    """

    shoppers: World = REFERENCE
    categories: int = 120
    ads_per_category: int = 40
    followed: int = 4
    candidates_per_followed: int = 5
    candidates: tuple[int, int] = (50, 400)
    affinity: float = 3.0
    catalogue_seed: int = 0

    @property
    def scenarios(self) -> tuple[str, ...]:
        return self.shoppers.scenarios

    @cached_property
    def ads(self) -> Ads:
        rng = np.random.default_rng(self.catalogue_seed)
        each, every = (self.categories, 1), (self.categories, self.ads_per_category)
        price = 100 * rng.lognormal(0, 0.5, each) * rng.lognormal(0, 0.25, every)
        bid = 0.05 * price * rng.lognormal(0, 0.4, each) * rng.lognormal(0, 0.25, every)
        return Ads(price, bid, rng.lognormal(0, 0.3, every), rng.lognormal(0, 0.3, every))

    def episodes(self, count: int, rng: np.random.Generator) -> "Auctions":
        """Episode e belongs to user e // `followed`. Keys beyond `count` stay at δ = 1."""
        return Auctions(self, count, rng)


class Auctions:
    """Arrays are [user, followed category] over the users who are still there."""

    requests: Requests

    def __init__(self, market: Market, count: int, rng: np.random.Generator) -> None:
        self._market, self._rng, self._rounds = market, rng, 0
        shape = (-(-count // market.followed), market.followed)
        self._episode: Ints = np.arange(shape[0] * shape[1]).reshape(shape)
        self._open: Bools = self._episode < count
        self._state = draw(np.tile(market.shoppers.start, (*shape, 1)), rng)
        # A user follows neighbouring categories, so the rivals are one run of the catalogue.
        first = rng.integers(market.categories, size=(shape[0], 1))
        self._category: Ints = (first + np.arange(market.followed)) % market.categories
        self._rank = (_BASE_PCTR * market.ads.appeal * market.ads.bid).ravel()
        self._open_auctions()

    def __len__(self) -> int:
        return len(self.requests)

    def apply(self, delta: Floats) -> Outcomes:
        """Give each user's slot to the highest score, and move on to the next requests."""
        ads, world, rng = self._market.ads, self._market.shoppers, self._rng
        ad, asked = self._best_ad, self._open
        scores = self._market.affinity * self._rank[ad]
        scores[asked] *= delta
        shown = np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True)
        shown &= scores > self._best_rival()[:, None]
        chance = np.array(world.click_chance)[self._state, self._scenario[:, None]]
        click = shown & (rng.random(ad.shape) < chance * ads.appeal.take(ad))
        chance = np.take(world.purchase_chance, self._state)
        purchase = click & (rng.random(ad.shape) < chance * ads.fit.take(ad))
        self._rounds += 1
        returns = rng.random((len(ad), 1)) < world.continue_chance
        stays = asked & ~purchase & returns & (self._rounds < world.max_steps)
        self._move_on(shown, purchase, stays)
        return OutcomesOfAds(
            shown=shown[asked],
            click=click[asked],
            purchase=purchase[asked],
            done=~stays[asked],
            bid=ads.bid.take(ad[asked]),
            price=ads.price.take(ad[asked]),
        )

    def _move_on(self, shown: Bools, purchase: Bools, stays: Bools) -> None:
        world, users = self._market.shoppers, stays.any(axis=1)
        moves = np.array([world.next_unshown, world.next_shown])
        state = np.where(purchase, 0, draw(moves[shown.astype(int), self._state], self._rng))
        self._state, self._open = state[users], stays[users]
        self._episode, self._category = self._episode[users], self._category[users]
        self._open_auctions()

    def _best_rival(self) -> Floats:
        """The highest pCTR × bid among each request's ads of categories that are not followed."""
        market, size = self._market, self._market.ads_per_category
        counts = self.candidate_counts - market.followed * market.candidates_per_followed
        others = (market.categories - market.followed) * size
        drawn = self._rng.integers(others, size=counts.sum(), dtype=np.int32)
        drawn += np.repeat(((self._category[:, -1] + 1) * size).astype(np.int32), counts)
        return np.maximum.reduceat(np.tile(self._rank, 2).take(drawn), counts.cumsum() - counts)

    def _open_auctions(self) -> None:
        market, world, rng, asked = self._market, self._market.shoppers, self._rng, self._open
        furthest = self._state.max(axis=1)
        self._scenario = draw(np.array(world.scenario_chance)[furthest], rng)
        gap_ms = world.draw_gaps_ms(furthest, rng) * (self._rounds > 0)
        self.candidate_counts = rng.integers(*market.candidates, size=len(asked), endpoint=True)
        shape = (market.candidates_per_followed, *asked.shape)
        ad = rng.integers(market.ads_per_category, size=shape)
        ad += self._category * market.ads_per_category
        self._best_ad = np.take_along_axis(ad, self._rank[ad].argmax(axis=0)[None], axis=0)[0]
        offered = np.ascontiguousarray(ad[:, asked])
        price, bid, appeal, fit = (each.take(offered).T for each in market.ads)
        user = np.nonzero(asked)[0]
        self.requests = RequestsWithAds(
            episode=self._episode[asked],
            scenario=self._scenario[user],
            gap_ms=gap_ms[user],
            category=self._category[asked],
            bid=bid.mean(axis=1),
            price=price.mean(axis=1),
            state=self._state[asked],
            ads=summarise(price, bid, market.affinity * _BASE_PCTR * appeal, _BASE_PCVR * fit),
        )
