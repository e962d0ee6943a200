"""Plays a model, or a constant δ, in a world: to log trajectories, or to score it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disa.arrays import Floats, Ints
from disa.model import Model
from disa.steps import Steps, Trajectories
from disa.study.world import Outcomes, Requests, World

START_MS = 1_700_000_000_000
_GOLDEN_RATIO = 1.618033988749895
_Columns = dict[str, Any]


@dataclass(frozen=True)
class Score:
    """Means per episode, per 100 of price (in money where the price is 0)."""

    reward: float
    revenue: float
    cost: float
    reward_error: float

    @property
    def roi(self) -> float:
        return self.revenue / self.cost if self.cost else float("nan")


def log_trajectories(
    world: World,
    episodes: int,
    seed: int,
    *,
    requests: bool = True,
    policy: Model | float = 1.0,
    exploration: float = 0.2,
    holdout: float = 0.0,
    deltas: tuple[float, ...] = (0.1, 1.0, 10.0),
) -> Trajectories:
    """What the stream would record while it serves `policy` with ε-exploration.

    Without `requests`, only impressions are steps, and an episode with none leaves nothing.
    Each episode is one trajectory, however long its pauses.
    """
    rng = np.random.default_rng(seed)
    held_out = rng.random(episodes) < holdout
    epsilon = np.where(held_out, 0.0, exploration)
    server = _Server(world, policy, epsilon, held_out, deltas, rng)
    columns = _play(world, server, episodes, requests, rng)
    present, lengths = np.unique(columns.pop("episode"), return_counts=True)
    return Trajectories(
        lengths=lengths,
        scenario_names=world.scenarios,
        capped=np.zeros(len(present), bool),
        arm=np.array(["treatment", "holdout"], object)[held_out[present].astype(int)],
        id_hash=rng.integers(2**64, size=len(present), dtype=np.uint64),
        **columns,
    )


def score(
    world: World, policy: Model | float, episodes: int, seed: int, *, requests: bool | None = None
) -> Score:
    """Play greedily through the plans. δ is 1 until a key's first step has drawn an action.

    `requests` defaults to the model's own mode, and to True for a constant δ.
    """
    if requests is None:
        requests = policy.requests if isinstance(policy, Model) else True
    log = log_trajectories(world, episodes, seed, requests=requests, policy=policy, exploration=0)
    weight = np.divide(100, log.price, out=np.ones(len(log.price)), where=log.price > 0)
    episode = np.repeat(np.arange(len(log)), log.lengths)
    reward, revenue, cost = (
        np.bincount(episode, money * weight, episodes)
        for money in (log.reward, log.revenue, log.cost)
    )
    error = float(reward.std() / np.sqrt(episodes))
    return Score(float(reward.mean()), float(revenue.mean()), float(cost.mean()), error)


class _Server:
    """Each episode's latest action, looked up as an ad server would."""

    def __init__(
        self,
        world: World,
        policy: Model | float,
        epsilon: Floats,
        held_out: NDArray[np.bool_],
        deltas: tuple[float, ...],
        rng: np.random.Generator,
    ) -> None:
        self._epsilon, self._held_out, self._deltas, self._rng = epsilon, held_out, deltas, rng
        self._model = model = policy if isinstance(policy, Model) and policy.policy else None
        known, self._edges_ms = (model.scenarios, model.gap_edges_ms) if model else ((), ())
        self._names = world.scenarios
        self._rows = np.array([known.index(s) if s in known else -1 for s in world.scenarios])
        count, constant = len(epsilon), 1.0 if isinstance(policy, Model) else float(policy)
        self._plan = np.full((count, len(known) + 1, len(self._edges_ms) + 1), constant)
        self._single = np.full(count, constant)
        self._carry = np.tile(model.start() if model else np.empty(0), (count, 1))
        self._explored = np.full(count, np.nan)
        evenly = np.arange(count) * _GOLDEN_RATIO % 1
        self._multipliers = model.multipliers(evenly, epsilon.max(initial=0)) if model else None
        self._issued_ms = np.full(count, -1)

    def look_up(self, now: Requests, ts_ms: Ints) -> _Columns:
        """The δ that each request gets, with its propensity."""
        issued_ms = self._issued_ms[now.episode]
        gap = np.searchsorted(self._edges_ms, ts_ms - issued_ms, side="right")
        greedy = self._plan[now.episode, self._rows[now.scenario], gap]
        delta, propensity = self._served(now.episode, greedy)
        acted = issued_ms >= 0
        return {
            "delta": np.where(acted, delta, 1.0),
            "propensity": np.where(acted, propensity, 1.0),
            "reported": acted,
        }

    def issue(self, steps: _Columns) -> _Columns:
        """Issue an action after each of these steps; its single δ and that one's propensity."""
        episode = steps["episode"]
        if self._model:
            self._decide(self._model, episode, steps)
        explores = self._rng.random(len(episode)) < self._epsilon[episode]
        drawn = self._rng.choice(self._deltas, len(episode))
        self._explored[episode] = np.where(explores, drawn, np.nan)
        self._issued_ms[episode] = steps["ts_ms"]
        delta, propensity = self._served(episode, self._single[episode])
        return {"next_delta": delta, "next_propensity": propensity}

    def _decide(self, model: Model, episode: Ints, columns: _Columns) -> None:
        known = {name: columns[name] for name in Steps.__dataclass_fields__ if name in columns}
        steps = Steps(lengths=np.ones(len(episode), int), scenario_names=self._names, **known)
        self._carry[episode] = carry = model.track(steps, self._carry[episode])
        decision = model.decide(
            carry, None if self._multipliers is None else self._multipliers[episode]
        )
        if model.policy and decision.plan is not None and decision.single is not None:
            self._plan[episode] = np.take(model.policy.deltas, decision.plan)
            self._single[episode] = np.take(model.policy.deltas, decision.single)

    def _served(self, episode: Ints, greedy: Floats) -> tuple[Floats, Floats]:
        greedy = np.where(self._held_out[episode], 1.0, greedy)
        explored, epsilon = self._explored[episode], self._epsilon[episode]
        delta = np.where(np.isnan(explored), greedy, explored)
        by_chance = np.isin(delta, self._deltas) * epsilon / len(self._deltas)
        return delta, by_chance + (1 - epsilon) * (delta == greedy)


def _play(
    world: World, server: _Server, count: int, requests: bool, rng: np.random.Generator
) -> _Columns:
    """The columns of every recorded step, by episode and then by time."""
    episodes, clock_ms = world.episodes(count, rng), np.full(count, START_MS)
    rounds: list[_Columns] = []
    while len(episodes) or not rounds:
        now = episodes.requests
        clock_ms[now.episode] += now.gap_ms
        steps = {"ts_ms": clock_ms[now.episode]} | server.look_up(now, clock_ms[now.episode])
        steps |= facts(world, now, steps["delta"], episodes.apply(steps["delta"]))
        if not requests:
            steps = {name: column[steps["shown"]] for name, column in steps.items()}
        rounds.append(steps | server.issue(steps))
    return collate(rounds)


def collate(rounds: list[_Columns]) -> _Columns:
    """The rounds' columns as one, by episode and then by round."""
    columns = {name: np.concatenate([each[name] for each in rounds]) for name in rounds[0]}
    order = np.argsort(columns["episode"], kind="stable")
    return {name: column[order] for name, column in columns.items()}


def facts(world: World, now: Requests, delta: Floats, outcomes: Outcomes) -> _Columns:
    cost, revenue = now.bid * outcomes.click, now.price * outcomes.purchase
    return {
        "episode": now.episode,
        "scenario": now.scenario,
        "bid": now.bid,
        "price": now.price,
        "shown": outcomes.shown,
        "clicks": outcomes.click.astype(np.int32),
        "purchases": outcomes.purchase.astype(np.int32),
        "cost": cost,
        "revenue": revenue,
        "reward": world.reward(delta, revenue, cost),
    }
