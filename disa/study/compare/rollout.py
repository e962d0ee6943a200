"""Plays an agent in an environment, to make a log or a score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from disa.arrays import Floats, Ints
from disa.config import LearnConfig
from disa.steps import Steps, Trajectories
from disa.study.envs.interface import Environment, ads_of, money, reward
from disa.study.play import collate
from disa.study.world import Requests

VISIT_EDGES = (1, 2, 3, 5, 9, 17)  # the fewest requests of each group of episodes
_START_MS = 1_700_000_000_000
_SCORED_AT_ONCE = 10_000


class Agent(Protocol):
    """Sees one-step `Steps`, and so never an environment's hidden state."""

    def reset(self, count: int) -> None:
        """Begin episodes 0 to `count` - 1."""

    def act(self, episode: Ints, request: Steps) -> Ints:
        """An index into the deltas for each request, whose response is still blank."""

    def note(self, episode: Ints, step: Steps) -> None:
        """The same steps, with the δ that was applied and the response."""


@dataclass(frozen=True)
class Constant:
    action: int

    def reset(self, count: int) -> None:
        pass

    def act(self, episode: Ints, request: Steps) -> Ints:
        return np.full(len(episode), self.action)

    def note(self, episode: Ints, step: Steps) -> None:
        pass


def _play(
    env: Environment,
    agent: Agent,
    count: int,
    config: LearnConfig,
    rng: np.random.Generator,
    exploration: float = 0.0,
) -> Iterator[tuple[Ints, Steps, dict[str, Floats]]]:
    """Each round's episodes, steps and money. The first has δ = 1, as no action exists yet."""
    batch, clock_ms, first = env.episodes(count, rng), np.full(count, _START_MS), True
    agent.reset(count)
    while len(batch):
        now = batch.requests
        clock_ms[now.episode] += now.gap_ms
        request = _blank(now, clock_ms[now.episode], env.scenarios, config.ad_features)
        delta, propensity = _explore(agent.act(now.episode, request), config, exploration, rng)
        if first:
            delta, propensity, first = np.ones(len(now)), np.ones(len(now)), False
        outcomes = batch.apply(delta)
        clicks, purchases = outcomes.click.astype(np.int32), outcomes.purchase.astype(np.int32)
        step = replace(request, delta=delta, shown=outcomes.shown, clicks=clicks)
        step = replace(step, purchases=purchases)
        agent.note(now.episode, step)
        revenue, cost = money(now, outcomes)
        paid = {"revenue": revenue, "cost": cost, "reward": reward(config, delta, revenue, cost)}
        yield now.episode, step, paid | {"propensity": propensity}


def _explore(
    greedy: Ints, config: LearnConfig, exploration: float, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    action, choices = greedy, len(config.deltas)
    if exploration:
        explores = rng.random(len(greedy)) < exploration
        action = np.where(explores, rng.integers(choices, size=len(greedy)), greedy)
    propensity = exploration / choices + (1 - exploration) * (action == greedy)
    return np.take(config.deltas, action), propensity


def _blank(now: Requests, ts_ms: Ints, scenarios: tuple[str, ...], with_ads: bool) -> Steps:
    nothing = np.zeros(len(now), np.int32)
    return Steps(
        lengths=np.ones(len(now), np.int64),
        ts_ms=ts_ms,
        scenario=now.scenario,
        scenario_names=scenarios,
        shown=np.zeros(len(now), bool),
        clicks=nothing,
        purchases=nothing,
        delta=np.ones(len(now)),
        bid=now.bid,
        price=now.price,
        ads=ads_of(now) if with_ads else None,
    )


def collect(
    env: Environment,
    agent: Agent,
    count: int,
    config: LearnConfig,
    rng: np.random.Generator,
    exploration: float,
) -> Trajectories:
    """The log of `count` episodes under ε-greedy play, with every request in it."""
    rounds: list[dict[str, Any]] = [
        vars(step) | paid | {"episode": episode}
        for episode, step, paid in _play(env, agent, count, config, rng, exploration)
    ]
    names = [n for n, v in rounds[0].items() if isinstance(v, np.ndarray) and n != "lengths"]
    columns = collate([{name: each[name] for name in names} for each in rounds])
    episode = columns.pop("episode")
    unknown = np.full(len(episode), np.nan)
    return Trajectories(
        **columns,
        lengths=np.bincount(episode),
        scenario_names=env.scenarios,
        next_delta=unknown,
        next_propensity=unknown,
        reported=np.ones(len(episode), bool),
        capped=np.zeros(count, bool),
        arm=np.full(count, "treatment", object),
        id_hash=rng.integers(2**64, size=count, dtype=np.uint64),
    )


def evaluate(
    env: Environment, agent: Agent, count: int, config: LearnConfig, rng: np.random.Generator
) -> dict[str, Any]:
    """Greedy play's means per episode and per 100 of price, and its reward by visit count."""
    totals = {name: np.zeros(count) for name in ("revenue", "cost", "reward", "visits", "boosts")}
    for done in range(0, count, _SCORED_AT_ONCE):
        some = min(_SCORED_AT_ONCE, count - done)
        for episode, step, paid in _play(env, agent, some, config, rng):
            for name in ("revenue", "cost", "reward"):
                totals[name][done + episode] += 100 * paid[name] / step.price
            totals["visits"][done + episode] += 1
            totals["boosts"][done + episode] += step.delta > 1
    group = np.searchsorted(VISIT_EDGES, totals["visits"], side="right") - 1
    groups = (totals["reward"][group == index] for index in range(len(VISIT_EDGES)))
    return {name: float(totals[name].mean()) for name in ("revenue", "cost", "reward")} | {
        "boosted": float(totals["boosts"].sum() / totals["visits"].sum()),
        "by_visits": [float(each.mean()) if len(each) else None for each in groups],
    }
