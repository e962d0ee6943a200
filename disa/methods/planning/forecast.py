"""Plays a policy among the keys that a `censored` θ describes, from impression to impression.

The policy is served as by a worker, with its own filter, and the θ that judges it may be another.
Money is what each wait is expected to bring, and all runs share their random numbers, so little
noise is left in their differences.
"""

from typing import NamedTuple

import numpy as np

from disa.arrays import Bools, Floats, Ints
from disa.estimator.parameters import Estimator
from disa.evaluation.decisions import as_money
from disa.methods.planning.auctions import Auctions
from disa.methods.planning.plan_set import PlanSet
from disa.model import Model
from disa.plans import DECK, Layout, Plan, deck
from disa.recipes.features import ANY_SCENARIO, Features
from disa.steps import Steps
from disa.training.ads import Ads

_FEWEST_KEYS = 1_000
_MOST_ROUNDS = 300
_RUNS_AT_ONCE = 8


class Run(NamedTuple):
    """`multiplier` is None for the policy's own objective."""

    multiplier: float | None = None
    exploration: float = 0.0


class Forecast:
    def __init__(
        self, features: Features, estimator: Estimator, ads: Ads, impressions: int, seed: int
    ) -> None:
        """About so many `impressions` are played for each run."""
        self._features, self._ads, self._seed = features, ads, seed
        self._auctions = auctions = Auctions.of(estimator, features.bounds_ms)
        neutral = np.full((1, *auctions.gap.shape[1:], len(auctions.win)), self._choice(1.0))
        shown = auctions.shown(neutral)
        self._seen = float((auctions.opening(neutral[:, -1]) * shown[:, -1]).sum())
        again = auctions.start @ (auctions.between(neutral)[0] * shown[0, :, None]).sum(axis=(0, 2))
        self._keys = max(_FEWEST_KEYS, int(impressions * max(1 - again, 0.02) / 1.5))

    def money(
        self, policy: Model | float, runs: list[Run], weight: float = 1.0, markup: float = 1.0
    ) -> Floats:
        """[run, money] for each key that δ = 1 would show an ad to.

        The reward is under this λ and β.
        """
        server = _Server(policy, self._features.layout)
        waits = _Waits(self._auctions, self._features.layout, server)
        some = (runs[at : at + _RUNS_AT_ONCE] for at in range(0, len(runs), _RUNS_AT_ONCE))
        played = np.concatenate([self._play(server, waits, each) for each in some]) / self._seen
        revenue, cost, boosted_cost = np.moveaxis(played, -1, 0)
        return as_money(weight * revenue - cost - (markup - 1) * boosted_cost, revenue, cost)

    def _choice(self, delta: float) -> int:
        return int(self._features.layout.nearest((delta,))[0])

    def _play(self, server: "_Server", waits: "_Waits", runs: list[Run]) -> Floats:
        ads, auctions, keys = self._ads, self._auctions, self._keys
        rng = np.random.default_rng(self._seed)
        run, key = np.divmod(np.arange(len(runs) * keys), keys)
        stakes = ads.share * sum(m / (ads.share @ m + 1e-300) for m in (ads.cost, ads.revenue))
        drawn = np.cumsum(stakes / stakes.sum()).searchsorted((np.arange(keys) + 0.5) / keys)
        group, (multiplier_draw, state_draw) = drawn[key], rng.random((2, keys))[:, key]
        exploration = np.array([each.exploration for each in runs])[run]
        multipliers = server.multipliers(runs, multiplier_draw.reshape(len(runs), keys))
        state = np.cumsum(auctions.start)[:-1].searchsorted(state_draw)
        plan, counts = np.full(len(key), server.new_key), np.zeros((len(key), 3))
        live, carry = np.arange(len(key)), server.start(len(key))
        for _ in range(_MOST_ROUNDS):
            draws = rng.random((5, keys))[:, key[live]]
            wait = plan * len(auctions.start) + state
            counts[live] += waits.counts[wait]
            gap, shown_in, scenario, response, state = waits.draw(wait, draws)
            stays = np.flatnonzero(shown_in & (state < len(auctions.start)))
            if not len(live := live[stays]):
                break
            expired = gap[stays] == len(self._features.bounds_ms)
            before = np.where(expired, len(server.plans), plan[stays])
            steps = self._steps(
                server, before, gap[stays], scenario[stays], response[stays], group[live]
            )
            carry, plan = server.decide(steps, carry[stays], expired, multipliers, live)
            explores = draws[3, stays] < exploration[live]
            plan[explores] = server.explore(draws[4, stays][explores])
            state = state[stays]
        worth = np.column_stack([ads.revenue, ads.cost, ads.cost]) * ads.share[:, None]
        money = counts * worth[group] / np.bincount(drawn)[group, None]
        totals: Floats = money.reshape(len(runs), keys, 3).sum(axis=1)
        return totals

    def _steps(
        self, server: "_Server", plan: Ints, gap: Ints, scenario: Ints, response: Ints, group: Ints
    ) -> Steps:
        """One impression each, timed from the one before."""
        bounds = np.array((0, *self._features.bounds_ms, self._features.bounds_ms[-1]))
        return Steps(
            lengths=np.ones(len(gap), np.int64),
            ts_ms=(bounds[gap] + bounds[gap + 1]) // 2,
            scenario=scenario,
            scenario_names=(*self._features.scenarios, ANY_SCENARIO),
            shown=np.ones(len(gap), bool),
            clicks=(response > 0).astype(np.int64),
            purchases=(response > 1).astype(np.int64),
            delta=np.ones(len(gap)),
            bid=self._ads.bid[group],
            price=self._ads.price[group],
            plan=plan,
            plans=(*server.plans, server.default),
        )


class _Server:
    """A policy's plans and then the deck's, and its default plan."""

    def __init__(self, policy: Model | float, layout: Layout) -> None:
        self._model = policy if isinstance(policy, Model) else None
        self._policy = found = self._model.policy if self._model else None
        self.plans = [Plan.constant(1.0 if isinstance(policy, Model) else policy)]
        self.default = Plan.constant(1.0)
        if self._model and isinstance(found, PlanSet):
            layout = self._model.features.layout._replace(deltas=found.deltas)
            self.plans = [Plan(layout, plan.tobytes()) for plan in (*found.plans, *deck(layout))]
            if found.default is not None:
                self.default = Plan(layout._replace(gap_edges_ms=()), bytes(found.default))
        self.new_key = len(self.plans)

    def start(self, keys: int) -> Floats:
        return np.tile(self._model.start() if self._model else np.empty(0), (keys, 1))

    def multipliers(self, runs: list[Run], draws: Floats) -> Floats | None:
        if self._model is None:
            return None
        if runs[0].multiplier is not None:
            return np.repeat([run.multiplier for run in runs], draws.shape[1])
        own = [self._model.multipliers(d, r.exploration) for r, d in zip(runs, draws, strict=True)]
        return None if own[0] is None else np.concatenate(own)  # type: ignore[arg-type]

    def explore(self, draws: Floats) -> Ints:
        return len(self.plans) - DECK + (draws * DECK).astype(np.int64)

    def decide(
        self, steps: Steps, carry: Floats, expired: Bools, multipliers: Floats | None, live: Ints
    ) -> tuple[Floats, Ints]:
        model, policy = self._model, self._policy
        if model is None or not isinstance(policy, PlanSet):
            return carry, np.zeros(len(steps), np.int64)
        carry[expired] = model.start()
        carry[:, model.states] = 0  # the last step's time
        carry = model.track(steps, carry)
        chosen = None if multipliers is None else multipliers[live]
        weights = policy.weights(model.tracker.money(carry), chosen)
        return carry, policy.choose(model.tracker.ahead(carry).T, weights)[0]


class _Waits:
    """By plan and state: what the next impression is, and what it brings."""

    def __init__(self, auctions: Auctions, layout: Layout, server: _Server) -> None:
        plans = np.array([plan.on(layout).T for plan in (*server.plans, server.plans[0])])
        default = server.default.on(layout).T[:1]
        cells = np.concatenate([plans, np.tile(default, (len(plans), 1, 1))], axis=1)
        held = auctions.between(cells)
        held[server.new_key] = 0
        held[server.new_key, -1] = auctions.losses(auctions.shown(default), -1)[1]
        won = auctions.wins(cells)[:, :, None] * auctions.scenario
        clicks = won * (1 - auctions.response[..., 0].T)
        boosted = clicks * (np.take(layout.deltas, cells) > 1)[:, :, None]
        each = np.stack([won * auctions.response[..., 2].T, clicks, boosted], -1).sum(axis=3)
        self.counts = np.einsum("pfij,pfjx->pix", held, each).reshape(-1, 3)
        self._states, self._bins = len(auctions.start), cells.shape[1]
        first = (held * won.sum(axis=3)[:, :, None]).swapaxes(1, 2)
        self._arrival = _Table(first.reshape(len(self.counts), -1))
        self._scenario = _Table((won / won.sum(axis=3, keepdims=True)).reshape(-1, won.shape[3]))
        outcomes = auctions.response[..., None] * _or_leaves(auctions.moves[1:]).swapaxes(0, 1)
        self._outcome = _Table(outcomes.reshape(-1, 3 * (self._states + 1)))
        self._scenarios = won.shape[3]

    def draw(self, wait: Ints, draws: Floats) -> tuple[Ints, Ints, Ints, Ints, Ints]:
        """Its gap, whether there is one, its scenario, its response, and the state moved to."""
        states, cells = self._states, self._bins * self._states
        arrival = self._arrival.draw(wait, draws[0])
        comes, arrival = arrival < cells, np.minimum(arrival, cells - 1)
        scenario = self._scenario.draw(wait // states * cells + arrival, draws[1])
        scenario = np.minimum(scenario, self._scenarios - 1)
        outcome = self._outcome.draw(scenario * states + arrival % states, draws[2])
        response, state = np.divmod(np.minimum(outcome, 3 * (states + 1) - 1), states + 1)
        return arrival // states, comes, scenario, response, state


class _Table:
    """Rows of chances to draw from. What a row lacks of 1 is the place after its last."""

    def __init__(self, chances: Floats) -> None:
        self._width = chances.shape[1]
        self._sums = (chances.cumsum(axis=1).clip(0, 1) + np.arange(len(chances))[:, None]).ravel()

    def draw(self, rows: Ints, draws: Floats) -> Ints:
        places: Ints = self._sums.searchsorted(rows + draws, side="right") - rows * self._width
        return places


def _or_leaves(moves: Floats) -> Floats:
    return np.concatenate([moves, 1 - moves.sum(axis=-1, keepdims=True)], axis=-1)
