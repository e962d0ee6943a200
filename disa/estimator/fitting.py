"""Runs EM to convergence, from a given θ or from nothing."""

from collections.abc import Mapping

import numpy as np

from disa.arrays import Floats
from disa.estimator.em import BaumWelch
from disa.estimator.parameters import MISSING, Chains, Estimator, normalised

RESTARTS = 4
_STICKINESS = 0.7
_TOLERANCE_PER_STEP = 1e-6
_MAX_LEAP = 64.0


def converge(em: BaumWelch, estimator: Estimator, iterations: int) -> tuple[Estimator, float]:
    """EM from `estimator` until it stops gaining: the result, and a lower bound of its objective.

    Plain EM creeps along the likelihood's ridges. So after every two iterations this leaps
    along their path (SQUAREM), and keeps the leap only if the objective has not fallen.
    """
    reached, leap_limit = -np.inf, 4.0
    for _ in range(max(1, iterations // 3)):
        once, _ = em.step(estimator)
        twice, objective = em.step(once)
        settled, leapt_objective = em.step(_leap(estimator, once, twice, leap_limit))
        if leapt_objective >= objective:
            estimator, objective = settled, leapt_objective
            leap_limit = min(2 * leap_limit, _MAX_LEAP)
        else:
            estimator, leap_limit = twice, max(leap_limit / 4, 2.0)
        gain, reached = objective - reached, objective
        if not gain > _TOLERANCE_PER_STEP * em.steps:
            break
    return estimator, reached


def _leap(start: Estimator, once: Estimator, twice: Estimator, limit: float) -> Estimator:
    """Extrapolates the square roots of the probabilities, which keeps them positive."""
    origin, first, second = ([np.sqrt(t) for t in each.tables] for each in (start, once, twice))
    pace = [b - a for a, b in zip(origin, first, strict=True)]
    bend = [c - 2 * b + a for a, b, c in zip(origin, first, second, strict=True)]
    length = float(np.clip(_norm(pace) / max(_norm(bend), 1e-15), 1.0, limit))
    roots = (a + 2 * length * r + length**2 * v for a, r, v in zip(origin, pace, bend, strict=True))
    return start.with_tables([normalised(root**2 + 1e-12) for root in roots])


def _norm(tables: list[Floats]) -> float:
    return float(np.sqrt(sum(np.square(table).sum() for table in tables)))


def best_restart(
    chains: Chains,
    inputs: int,
    shapes: Mapping[str, tuple[int, ...]],
    rng: np.random.Generator,
    iterations: int = 60,
) -> Estimator:
    """The best of `RESTARTS` fits from random starts, with emission tables of these shapes."""
    em = BaumWelch(chains)
    starts = [random_start(chains, inputs, shapes, rng) for _ in range(RESTARTS)]
    return max((converge(em, start, iterations) for start in starts), key=lambda fit: fit[1])[0]


def random_start(
    chains: Chains, inputs: int, shapes: Mapping[str, tuple[int, ...]], rng: np.random.Generator
) -> Estimator:
    """Sticky transitions, and the symbols' frequencies perturbed alike for every input."""
    states = next(iter(shapes.values()))[-2]
    sticky = _STICKINESS * np.eye(states) + (1 - _STICKINESS) / states
    emission = {}
    for name, shape in shapes.items():
        table = frequencies(chains, name, shape[-1]) * rng.lognormal(0, 0.7, shape[-2:])
        emission[name] = np.broadcast_to(normalised(table), shape).copy()
    return Estimator(np.full(states, 1 / states), np.tile(sticky, (inputs, 1, 1)), emission)


def frequencies(chains: Chains, name: str, size: int) -> Floats:
    """How often each of a feature's symbols occurs, smoothed so that none is impossible."""
    values = chains.symbols.get(name, np.empty(0, np.int64))
    return normalised(np.bincount(values[values != MISSING], minlength=size) + 1.0)
