"""Plays strategies among simulated shoppers, many at once, as workers and an ad server would.

It feeds the learner directly, with no `Driver` between, which makes millions of shoppers feasible.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from disa.allocation import Allocation, Effects
from disa.arrays import Floats, Ints
from disa.causal.ledger import BUCKETS, COST, EXPECTED_COST, Entries, Ledger
from disa.config import LearnConfig
from disa.methods.planning.method import CENSORED
from disa.methods.planning.plan_set import PlanSet
from disa.model import Model
from disa.plans import DECK, Layout, Plan, deck
from disa.steps import Steps, Trajectories
from disa.strategies import (
    BOOST,
    CONTROL_SHARE,
    EXPLORE,
    NAMES,
    NEUTRAL,
    PLANS,
    RESTRAIN,
    UNTIL_CLICK,
    lineup_of,
)
from disa.strategies import chances as strategy_chances
from disa.study.marketplace import Outcome, Page
from disa.study.world import World

_WINDOW_MS = LearnConfig.window_ms
_DELTAS = LearnConfig.deltas
_CONSTANT = {NEUTRAL: 1.0, RESTRAIN: min(_DELTAS), BOOST: max(_DELTAS)}
_FIRST_OF_DECK = len(_CONSTANT)


class Cohort(Protocol):
    @property
    def page(self) -> Page: ...
    def __len__(self) -> int: ...
    def show(self, delta: Floats) -> Outcome: ...


class Shop(Protocol):
    @property
    def categories(self) -> int: ...
    @property
    def scenarios(self) -> tuple[str, ...]: ...
    def shoppers(self, count: int, seed: int) -> Cohort: ...


@dataclass(frozen=True)
class WorldShop:
    """A hidden Markov world as a shop, in which each shopper has one category and no pCTR.

    Money is per 100 of price, as in that world's other studies.
    """

    world: World

    @property
    def categories(self) -> int:
        return len(self.world.prices)

    @property
    def scenarios(self) -> tuple[str, ...]:
        return self.world.scenarios

    def shoppers(self, count: int, seed: int) -> Cohort:
        return _WorldCohort(self.world, count, np.random.default_rng(seed))


class _WorldCohort:
    def __init__(self, world: World, count: int, rng: np.random.Generator) -> None:
        self._episodes = world.episodes(count, rng)
        self._clock_ms = rng.integers(5 * 86_400_000, size=count)

    def __len__(self) -> int:
        return len(self._episodes)

    @property
    def page(self) -> Page:
        now = self._episodes.requests
        ones, ts_ms = np.ones((len(now), 1)), self._clock_ms[now.episode] + now.gap_ms
        ad = now.category[:, None], 100 * (now.bid / now.price)[:, None], 100 * ones, ones, ones > 0
        return Page(now.episode, ts_ms, now.scenario, *ad)

    def show(self, delta: Floats) -> Outcome:
        page, (click, purchase) = self.page, self._episodes.chances(delta[:, 0])
        self._clock_ms[page.shopper] = page.ts_ms
        now = self._episodes.apply(delta[:, 0])
        facts = now.shown[:, None], now.click[:, None], now.purchase[:, None]
        return Outcome(*facts, page.bid, 100 * purchase[:, None], click[:, None] * page.bid)


class Played(NamedTuple):
    truth: Floats
    """[expected revenue or cost, category]"""
    log: Trajectories | None


class Design(NamedTuple):
    """An experiment's shares, as `disa.strategies` gives them."""

    dealt: tuple[float, ...]
    restrained: float


def served_shares(shop: Shop, effects: Effects, allocation: Allocation) -> Floats:
    """[category, strategy]. A category's name is its number."""
    rows = np.full(shop.categories, len(effects.categories))
    rows[[int(name) for name in effects.categories]] = np.arange(len(effects.categories))
    shares = np.zeros((shop.categories, len(NAMES)))
    shares[:, [NAMES.index(name) for name in effects.strategies]] = allocation.shares[rows]
    return shares


def serve(shop: Shop, shares: Floats, model: Model | None, count: int, seed: int) -> Floats:
    """The truth under these shares [category, strategy], or [strategy] for all categories."""
    cohort, rng = shop.shoppers(count, seed), np.random.default_rng([seed, 999])
    strategy = _draw(np.broadcast_to(shares, (shop.categories, len(NAMES))), cohort.page, rng)
    return _truth(shop, list(_Server(shop, model, strategy, rng).play(cohort)))


def run_experiment(
    shop: Shop,
    design: Design,
    model: Model | None,
    ledger: Ledger,
    count: int,
    seed: int,
    *,
    logged: bool = False,
    applied: float = 1.0,
    until_ms: float = np.inf,
) -> Played:
    """Enters a cohort's money up to `until_ms`. The ad server applies δ on a share of its pages."""
    cohort, rng = shop.shoppers(count, seed), np.random.default_rng([seed, 999])
    chances = strategy_chances(*design)
    others = np.where(np.arange(len(NAMES)) == NEUTRAL, 0, chances / (1 - CONTROL_SHARE))
    strategy = _draw(np.tile(others, (shop.categories, 1)), cohort.page, rng)
    strategy[rng.random(count) < CONTROL_SHARE] = NEUTRAL
    server = _Server(shop, model, strategy, rng, applied)
    pages, rows = list(server.play(cohort)), ledger.rows_of([*map(str, range(shop.categories))])

    def entries(turn: _Turn, happened: Any, amount: Floats) -> Entries:
        at, interest = np.nonzero(happened & (turn.page.ts_ms <= until_ms)[:, None])
        shopper, category = turn.page.shopper[at], turn.page.category[at, interest]
        dealt, lineup = strategy[shopper, interest], np.full(len(at), lineup_of(design.dealt))
        key = rows[category], shopper % BUCKETS, dealt, chances[dealt]
        return Entries(lineup, *key, amount[at, interest], turn.page.ts_ms[at])

    for turn in pages:
        page, outcome = turn.page, turn.outcome
        ledger.add(COST, entries(turn, outcome.clicked, outcome.click_price))
        ledger.add(EXPECTED_COST, entries(turn, outcome.shown, page.bid * page.pctr))
        ledger.add_purchases(entries(turn, outcome.bought, page.price))
    ledger.settle(np.inf)
    return Played(_truth(shop, pages), _log(shop, pages, server.plans, rng) if logged else None)


def _draw(shares: Floats, page: Page, rng: np.random.Generator) -> Ints:
    ends = shares.cumsum(axis=1)[page.category, :-1]
    strategy: Ints = (rng.random(page.category.shape)[..., None] >= ends).sum(axis=-1)
    return strategy


class _Turn(NamedTuple):
    """One page. The plans [shopper, interest] before and after it are places in the server's."""

    page: Page
    outcome: Outcome
    delta: Floats
    before: Ints
    after: Ints


class _Server:
    """Its plans are the constant ones, the deck, and then the policy's."""

    def __init__(
        self,
        shop: Shop,
        model: Model | None,
        strategy: Ints,
        rng: np.random.Generator,
        applied: float = 1.0,
    ) -> None:
        self._shop, self._model, self._strategy = shop, model, strategy
        self._rng, self._applied = rng, applied
        self._policy = model.policy if model and isinstance(model.policy, PlanSet) else None
        layout = Layout((), CENSORED.defaults.gap_edges_ms, _DELTAS)
        layout = model.features.layout if model and self._policy else layout
        cells = [*deck(layout), *(self._policy.plans if self._policy else ())]
        constant = map(Plan.constant, _CONSTANT.values())
        self.plans = (*constant, *(Plan(layout, each.tobytes()) for each in cells))
        self._deltas = np.take(_DELTAS, [plan.on(layout) for plan in self.plans])
        self._rows, self._edges_ms = np.array(layout.rows_of(shop.scenarios)), layout.gap_edges_ms
        self._default = np.where(strategy == EXPLORE, NEUTRAL, np.minimum(strategy, BOOST))
        self._carry = np.tile(model.start() if model else np.empty(0), (*strategy.shape, 1))
        self._multipliers = np.ones((len(NAMES), shop.categories))
        for each in PLANS if model and model.plan_multipliers else ():
            self._multipliers[each] = self._multipliers_of(each)

    def _multipliers_of(self, strategy: int) -> list[float]:
        known = self._model.plan_multipliers if self._model else None
        return [known.of(strategy, str(c)) if known else 1.0 for c in range(self._shop.categories)]

    def play(self, cohort: Cohort) -> Iterator[_Turn]:
        issued, issued_ms = self._default.copy(), np.full(self._default.shape, -2 * _WINDOW_MS)
        while len(cohort):
            page = cohort.page
            gap_ms = page.ts_ms[:, None] - issued_ms[page.shopper]
            expired = gap_ms > _WINDOW_MS
            before = np.where(expired, self._default[page.shopper], issued[page.shopper])
            gap = np.searchsorted(self._edges_ms, gap_ms, side="right")
            delta = self._deltas[before, self._rows[page.scenario, None], gap]
            delta[self._rng.random(len(delta)) >= self._applied] = 1
            outcome = cohort.show(delta)
            after = self._decide(page, outcome, before, expired)
            at, interest = np.nonzero(outcome.shown)
            issued[page.shopper[at], interest] = after[at, interest]
            issued_ms[page.shopper[at], interest] = page.ts_ms[at]
            yield _Turn(page, outcome, delta, before, after)

    def _decide(self, page: Page, outcome: Outcome, before: Ints, expired: Any) -> Ints:
        strategy, model, policy = self._strategy[page.shopper], self._model, self._policy
        explored = _FIRST_OF_DECK + self._rng.integers(DECK, size=strategy.shape)
        after = np.where(strategy == EXPLORE, explored, self._default[page.shopper])
        after[outcome.clicked & (strategy == UNTIL_CLICK)] = RESTRAIN
        own = np.nonzero(outcome.shown & (strategy > EXPLORE))
        if model is None or policy is None or not len(own[0]):
            return after
        keys, ones = (page.shopper[own[0]], own[1]), np.ones(len(own[0]), np.int64)
        steps = Steps(
            lengths=ones,
            ts_ms=page.ts_ms[own[0]],
            scenario=page.scenario[own[0]],
            scenario_names=self._shop.scenarios,
            shown=ones > 0,
            clicks=outcome.clicked[own] * ones,
            purchases=outcome.bought[own] * ones,
            delta=ones * 1.0,
            bid=page.bid[own],
            price=page.price[own],
            plan=before[own],
            plans=self.plans,
        )
        carry = model.track(
            steps, np.where(expired[own][:, None], model.start(), self._carry[keys])
        )
        self._carry[keys] = carry
        multipliers = self._multipliers[strategy[own], page.category[own]]
        weights = policy.weights(model.tracker.money(carry), multipliers)
        after[own] = _FIRST_OF_DECK + DECK + policy.choose(model.tracker.ahead(carry).T, weights)[0]
        return after


def _truth(shop: Shop, pages: list[_Turn]) -> Floats:
    truth = np.zeros((2, shop.categories))
    for page, outcome, *_ in pages:
        for total, money in zip(truth, outcome[-2:], strict=True):
            total[:] += np.bincount(page.category.ravel(), money.ravel(), len(total))
    return truth


def _log(
    shop: Shop, pages: list[_Turn], plans: tuple[Plan, ...], rng: np.random.Generator
) -> Trajectories:
    """A purchase is credited to the last click within the window, or else to the last ad shown."""
    parts, interests = [], pages[0].delta.shape[1]
    bought_ms = np.full(len(pages[0].delta) * interests, np.inf)
    for page, outcome, *plan in pages:
        key = page.shopper[:, None] * interests + np.arange(interests)
        by_page = np.broadcast_arrays(key, page.ts_ms[:, None], page.scenario[:, None])
        columns = *by_page, page.category, page.bid, page.price, outcome.clicked, *plan
        parts.append([column[outcome.shown] for column in columns])
        bought_ms[key[outcome.bought]] = by_page[1][outcome.bought]
    whole = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(whole[0], kind="stable")
    key, ts_ms, scenario, category, bid, price, clicked, delta, before, after = (
        column[order] for column in whole
    )
    near = np.flatnonzero(bought_ms[key] - ts_ms <= _WINDOW_MS)
    near = near[np.lexsort((ts_ms[near], clicked[near], key[near]))]
    purchases = np.zeros(len(key), np.int64)
    purchases[near[np.diff(key[near], append=-1) != 0]] = 1
    starts = (np.diff(key, prepend=-1) != 0) | (np.diff(ts_ms, prepend=0) > _WINDOW_MS)
    firsts, unknown = np.flatnonzero(starts), np.full(len(key), np.nan)
    hashes = rng.integers(2**64, size=len(bought_ms), dtype=np.uint64)
    return Trajectories(
        lengths=np.diff(firsts, append=len(key)),
        ts_ms=ts_ms,
        scenario=scenario,
        scenario_names=shop.scenarios,
        shown=np.ones(len(key), bool),
        clicks=clicked.astype(np.int64),
        purchases=purchases,
        delta=delta,
        bid=bid,
        price=price,
        plan=before,
        next_plan=after,
        plans=plans,
        cost=clicked * bid,
        revenue=purchases * price,
        reward=np.zeros(len(key)),
        propensity=unknown,
        next_delta=unknown,
        next_propensity=unknown,
        reported=np.ones(len(key), bool),
        capped=np.zeros(len(firsts), bool),
        arm=np.full(len(firsts), "treatment", object),
        id_hash=rng.integers(2**64, size=len(firsts), dtype=np.uint64),
        user_hash=hashes[key[firsts] // interests],
        key_hash=hashes[key[firsts]],
        category=category[firsts].astype(str).astype(object),
    )
