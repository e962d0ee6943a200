"""Each case logs, trains and scores once, and gives its figures by name."""

import time
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.gains.driven import logged, scored, trained
from benchmarks.gains.rivals import spend_by_period
from disa.study.play import Score
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE, World
from disa.study.worlds import FLAT, Fatigue

Figures = dict[str, float]

_OPTIMUM = 87.2  # the reference world's true model, with requests
_SETTLING_PERIODS = 10


@dataclass(frozen=True)
class Size:
    logged: int = 50_000
    scored: int = 30_000
    periods: int = 40
    period: int = 40_000


def three_topics(size: Size, seed: int) -> Figures:
    log, started_s = logged(REFERENCE, size.logged, seed), time.process_time()
    model = trained(log, seed)
    figures = {"three topics: CPU seconds of a first round": time.process_time() - started_s}
    score = scored(REFERENCE, model, size.scored, 100 + seed)
    figures["three topics: share of the optimal gain, %"] = share(score)
    figures["three topics: ROI over δ = 1's"] = score.roi / _manual(REFERENCE).roi
    model = trained(log, seed, spend_target=1)
    figures |= _at_target("three topics", scored(REFERENCE, model, size.scored, 100 + seed))
    if size.periods:
        spends = np.array(spend_by_period(model, size.periods, 5, size.period, seed))
        within = np.abs(spends[_SETTLING_PERIODS:] - 1) <= 0.05
        figures["rivals: periods after the tenth within 5%, %"] = 100 * within.mean()
    return figures


def requests(size: Size, seed: int) -> Figures:
    log = logged(REFERENCE, size.logged, seed, requests=True)
    plain, aimed = (
        scored(REFERENCE, model, size.scored // 2, 100 + seed, requests=True)
        for model in (
            trained(log, seed, requests=True, **each) for each in ({}, {"spend_target": 1})
        )
    )
    return {"requests: share of the optimal gain, %": share(plain)} | _at_target("requests", aimed)


def fatigue(size: Size, seed: int) -> Figures:
    model = trained(logged(Fatigue(), size.logged, seed), seed)
    return {"fatigue: score": scored(Fatigue(), model, size.scored // 2, 100 + seed).reward}


def no_hidden_state(size: Size, seed: int) -> Figures:
    model = trained(logged(FLAT, size.logged, seed), seed)
    return {"no hidden state: score": scored(FLAT, model, size.scored // 2, 100 + seed).reward}


CASES = (requests, three_topics, fatigue, no_hidden_state)


@cache
def _manual(world: World) -> Score:
    return play_plans(world, None, 300_000, 0).score


def share(score: Score) -> float:
    manual = _manual(REFERENCE).reward
    return 100 * (score.reward - manual) / (_OPTIMUM - manual)


def _at_target(name: str, score: Score) -> Figures:
    manual = _manual(REFERENCE)
    return {
        f"{name}, spend_target = 1: revenue over δ = 1, %": 100
        * (score.revenue / manual.revenue - 1),
        f"{name}, spend_target = 1: spend over δ = 1, %": 100 * (score.cost / manual.cost - 1),
    }
