"""Plays plans in a world as workers and an ad server would, with all episodes at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from disa.arrays import Floats, Ints, first_rows
from disa.config import LearnConfig
from disa.methods.planning.method import CENSORED
from disa.methods.planning.plan_set import PlanSet
from disa.model import Model
from disa.plans import DECK, NEUTRAL, Layout, Plan, deck
from disa.steps import Steps, Trajectories
from disa.study.envs.interface import Environment, money
from disa.study.play import START_MS, Score, collate, facts
from disa.study.world import REFERENCE, Episodes

_WINDOW_MS = 10_800_000
_ARRIVALS_MS = 5 * 86_400_000


@dataclass(frozen=True, eq=False)
class Played:
    """`expected` is each episode's reward, revenue and cost per 100 of price."""

    log: Trajectories
    expected: Floats

    @property
    def score(self) -> Score:
        error = float(self.expected[:, 0].std() / np.sqrt(len(self.expected)))
        reward, revenue, cost = self.expected.mean(axis=0).tolist()
        return Score(reward, revenue, cost, error)


def play_plans(
    world: Environment,
    model: Model | None,
    episodes: int,
    seed: int,
    *,
    exploration: float = 0.0,
    multiplier: float | None = None,
    applied: float = 1.0,
    deltas: tuple[float, ...] = LearnConfig.deltas,
) -> Played:
    """Episodes start over five days. The ad system applies the share `applied` of the actions."""
    rng = np.random.default_rng(seed)
    server = PlanServer(world.scenarios, model, deltas, exploration, rng)
    server.reset(episodes, multiplier)
    going, clock_ms = world.episodes(episodes, rng), rng.integers(_ARRIVALS_MS, size=episodes)
    obeyed, expected, rounds = np.zeros(episodes, bool), np.zeros((episodes, 3)), []
    while len(going):
        now = going.requests
        clock_ms[now.episode] += now.gap_ms
        ts_ms = START_MS + clock_ms[now.episode]
        delta, plan = server.look_up(now.episode, now.scenario, ts_ms)
        delta[~obeyed[now.episode]] = 1
        if isinstance(going, Episodes):
            expected[now.episode] += expected_money(going, delta)
        outcomes = going.apply(delta)
        steps = facts(REFERENCE, now, delta, outcomes)
        steps["revenue"], steps["cost"] = money(now, outcomes)
        steps |= {"ts_ms": ts_ms, "delta": delta, "plan": plan}
        steps = {name: column[steps["shown"]] for name, column in steps.items()}
        rounds.append(steps | server.issue(steps))
        obeyed[steps["episode"]] = rng.random(len(steps["episode"])) < applied
    return Played(_trajectories(world, collate(rounds), server.plans, rng), expected)


def expected_money(episodes: Episodes, delta: Floats) -> Floats:
    """[request, reward or revenue or cost] per 100 of price. It is less noisy than what happens."""
    (click, purchase), now = episodes.chances(delta), episodes.requests
    revenue, cost = 100 * purchase, 100 * click * now.bid / now.price
    return np.column_stack([episodes.world.reward(delta, revenue, cost), revenue, cost])


def _trajectories(
    world: Environment, columns: dict[str, Any], plans: tuple[Plan, ...], rng: np.random.Generator
) -> Trajectories:
    episode, unknown = columns.pop("episode"), np.full(len(columns["plan"]), np.nan)
    lengths = np.diff(np.flatnonzero(columns["plan"] == 0), append=len(episode))
    keys = rng.integers(2**64, size=episode.max() + 1, dtype=np.uint64)[
        episode[first_rows(lengths)]
    ]
    return Trajectories(
        lengths=lengths,
        scenario_names=world.scenarios,
        capped=np.zeros(len(lengths), bool),
        arm=np.full(len(lengths), "treatment", object),
        id_hash=rng.integers(2**64, size=len(lengths), dtype=np.uint64),
        user_hash=keys,
        key_hash=keys,
        plans=plans,
        reported=columns["plan"] > 0,
        propensity=unknown,
        next_delta=unknown,
        next_propensity=unknown,
        **columns,
    )


class PlanServer:
    """Plan 0 stands for no action. Then come δ = 1 as an action, the deck, and the policy's."""

    def __init__(
        self,
        scenarios: tuple[str, ...],
        model: Model | None,
        deltas: tuple[float, ...],
        exploration: float,
        rng: np.random.Generator,
    ) -> None:
        self._model, self._exploration, self._rng = model, exploration, rng
        layout = (
            model.features.layout if model else Layout((), CENSORED.defaults.gap_edges_ms, deltas)
        )
        self._policy = model.policy if model and isinstance(model.policy, PlanSet) else None
        layout = layout._replace(deltas=self._policy.deltas) if self._policy else layout
        cells = [*deck(layout), *(self._policy.plans if self._policy else ())]
        self.plans = (NEUTRAL, NEUTRAL, *(Plan(layout, each.tobytes()) for each in cells))
        self._deltas = np.take(layout.deltas, [plan.on(layout) for plan in self.plans])
        self._rows, self._edges_ms = np.array(layout.rows_of(scenarios)), layout.gap_edges_ms
        self._names = scenarios

    def reset(self, count: int, multiplier: float | None = None) -> None:
        model, draws = self._model, self._rng.random(count)
        self._plan, self._issued_ms = np.zeros((2, count), np.int64)
        self._carry = np.tile(model.start() if model else np.empty(0), (count, 1))
        self._multipliers = model.multipliers(draws, self._exploration) if model else None
        if model and model.frontier and multiplier is not None:
            self._multipliers = model.frontier.split(multiplier, draws)

    def look_up(self, episode: Ints, scenario: Ints, ts_ms: Ints) -> tuple[Floats, Ints]:
        gap_ms = ts_ms - self._issued_ms[episode]
        plan = np.where(gap_ms > _WINDOW_MS, 0, self._plan[episode])
        gap = np.searchsorted(self._edges_ms, gap_ms, side="right")
        return self._deltas[plan, self._rows[scenario], gap], plan

    def issue(self, columns: dict[str, Any]) -> dict[str, Ints]:
        episode, model = columns["episode"], self._model
        plan: Ints = np.ones(len(episode), np.int64)
        if model and self._policy:
            known = {name: columns[name] for name in Steps.__dataclass_fields__ if name in columns}
            steps = Steps(lengths=plan, scenario_names=self._names, plans=self.plans, **known)
            self._carry[episode[columns["plan"] == 0]] = model.start()
            self._carry[episode] = carry = model.track(steps, self._carry[episode])
            multipliers = None if self._multipliers is None else self._multipliers[episode]
            weights = self._policy.weights(model.tracker.money(carry), multipliers)
            plan = 2 + DECK + self._policy.choose(model.tracker.ahead(carry).T, weights)[0]
        explores = self._rng.random(len(episode)) < self._exploration
        plan = np.where(explores, 2 + self._rng.integers(DECK, size=len(episode)), plan)
        self._plan[episode], self._issued_ms[episode] = plan, columns["ts_ms"]
        return {"next_plan": plan}
