"""Intervals by the grouped jackknife.

Trajectories fall into groups by id. Every estimate is made once from all of them and once without
each group, so it is an array of *replicates* [1 + group, ...]. A ratio or a difference of
replicates is again one, which pairs two policies on the same trajectories at no cost.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from disa.arrays import Floats, Ints

GROUPS = 20
_STUDENT_95 = 2.093  # two-sided, with GROUPS - 1 degrees of freedom


@dataclass(frozen=True)
class Interval:
    """An estimate and its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def error(self) -> float:
        """The standard error."""
        return (self.high - self.value) / _STUDENT_95

    @classmethod
    def of(cls, replicates: Floats) -> Self | None:
        """None where a replicate is not finite, as for a ratio to nothing."""
        with np.errstate(over="ignore", invalid="ignore"):
            reach = _STUDENT_95 * np.sqrt(GROUPS - 1) * replicates[1:].std()
            figures = replicates[0] + np.array([0, -reach, reach])
        return cls(*figures.tolist()) if np.isfinite(figures).all() else None


def groups_of(id_hash: NDArray[np.uint64]) -> Ints:
    """By the hash's upper half, as its remainder already chose the held-out trajectories."""
    return (id_hash >> np.uint64(32)).astype(np.int64) % GROUPS


def replicated(group_sums: Floats) -> Floats:
    """Sums [group, ...] as replicates of their total."""
    total = group_sums.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - group_sums])


def totals(group: Ints, values: Floats) -> Floats:
    """Replicates [1 + group, column] of the sum of values [n, column]."""
    sums = [np.bincount(group, column, GROUPS) for column in values.T]
    return replicated(np.stack(sums, axis=1).astype(np.float64))


def counts(group: Ints) -> Floats:
    """Replicates [1 + group, 1] of the number of entries."""
    return totals(group, np.ones((len(group), 1)))


def effective_count(weights: Floats) -> float:
    """Kish's (Σ|w|)² / Σw²: how many equal weights would say as much as these."""
    sizes = np.abs(weights)
    if not sizes.any():
        return 0.0
    sizes = sizes / sizes.max()
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def as_jackknife(samples: Floats) -> Floats:
    """Replicates that give the mean of a few samples, and the interval of their own spread."""
    from scipy.special import stdtrit  # slow to import, and only needed here

    count, mean = len(samples), samples.mean(axis=0, keepdims=True)
    scale = stdtrit(count - 1, 0.975) / _STUDENT_95 * np.sqrt(count / (count - 1) / (GROUPS - 1))
    return np.concatenate([mean, mean + scale * (samples - mean)])
