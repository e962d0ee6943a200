"""The cross-entropy method, as the control of the paper's live test: for the immediate reward."""

from collections.abc import Callable

import numpy as np

from disa.arrays import Floats, Ints
from disa.study.compare.experience import Experience

_POPULATION = 100
_GENERATIONS = 30
_LEAST_DEVIATION = 0.05


def fit_cem(
    rows: Experience, elite_share: float, rng: np.random.Generator
) -> Callable[[Floats], Ints]:
    """The best linear policy found for a log whose actions were drawn evenly.

    In such a log, a policy's immediate reward is proportional to the sum of the rewards at the
    steps where it agrees with the logged action. Steps that earned nothing can be left out.
    """
    centre = rows.seen.mean(axis=0)

    def inputs(seen: Floats) -> Floats:
        return np.column_stack([seen - centre, np.ones(len(seen))]).astype(np.float32)

    paid = rows.chosen[rows.reward[rows.chosen] != 0]
    seen, action, reward = inputs(rows.seen[paid]).T, rows.action[paid], rows.reward[paid]
    mean = np.zeros((rows.actions, len(seen)))
    deviation, elite_count = np.ones_like(mean), max(2, round(elite_share * _POPULATION))
    for _ in range(_GENERATIONS):
        population = rng.normal(mean, deviation, (_POPULATION, *mean.shape)).astype(np.float32)
        scores = population @ seen
        agrees = scores[:, action, np.arange(len(paid))] >= scores.max(axis=1)
        elite = population[np.argsort(agrees @ reward)[-elite_count:]]
        mean, deviation = elite.mean(axis=0), elite.std(axis=0) + _LEAST_DEVIATION
    return lambda now: (inputs(now) @ mean.T).argmax(axis=1)
