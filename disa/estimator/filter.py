"""The belief filter (Eq. 1), run over many trajectories at once.

Beliefs are held as [state, step] here, so that every operation runs along the long axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from disa.arrays import Floats, Ints, first_rows
from disa.estimator.parameters import Chains, Estimator

# No observation rules a state out entirely, so the normaliser ρ of Eq. 1 always exists.
_LEAST_LOG_RATIO = -200.0


@dataclass(frozen=True, eq=False)
class Filtered:
    """`predicted` is P(sₜ | o₁..ₜ₋₁) and `posterior` is P(sₜ | o₁..ₜ), both [state, step]."""

    predicted: Floats
    posterior: Floats


def rounds(lengths: Ints) -> Iterator[Ints]:
    """The rows of all first steps, then of all second steps, and so on.

    Longest trajectories come first, so each round's trajectories are a prefix of the last's.
    """
    firsts = first_rows(lengths)[np.argsort(-lengths, kind="stable")]
    running = len(lengths) - np.bincount(lengths).cumsum()[:-1]
    for position, count in enumerate(running.tolist()):
        yield firsts[:count] + position


def relative(log_evidence: Floats) -> Floats:
    """Each step's likelihoods as a share of its greatest, which cannot underflow."""
    ratio: Floats = log_evidence - log_evidence.max(axis=0)
    np.maximum(ratio, _LEAST_LOG_RATIO, out=ratio)
    np.exp(ratio, out=ratio)
    return ratio


def condition(belief: Floats, likelihood: Floats) -> Floats:
    """Weigh beliefs [state, ...] by a likelihood, and normalise them."""
    weighed: Floats = belief * likelihood
    weighed /= weighed.sum(axis=0)
    return weighed


def run_filter(estimator: Estimator, chains: Chains, start: Floats | None = None) -> Filtered:
    """Filter every chain, from b₀ or from the beliefs `start` [state, chain] held before it."""
    if start is None:
        start = np.repeat(estimator.initial[:, None], len(chains.lengths), axis=1)
    likelihood = relative(estimator.log_evidence(chains.inputs, chains.symbols))
    if len(chains.inputs) == len(chains.lengths):  # one new step a key: a worker's usual batch
        prior = estimator.predict(start, chains.inputs)
        return Filtered(prior, condition(prior, likelihood))
    predicted, posterior = np.empty_like(likelihood), np.empty_like(likelihood)
    belief = start.take(np.argsort(-chains.lengths, kind="stable"), axis=1)
    for rows in rounds(chains.lengths):
        prior = estimator.predict(belief[:, : len(rows)], chains.inputs[rows])
        belief = condition(prior, likelihood.take(rows, axis=1))
        predicted[:, rows], posterior[:, rows] = prior, belief
    return Filtered(predicted, posterior)


def log_likelihood(estimator: Estimator, chains: Chains) -> Floats:
    """log P(O | A; θ) of Eq. 4 for each chain."""
    log_evidence = estimator.log_evidence(chains.inputs, chains.symbols)
    joint = run_filter(estimator, chains).predicted * relative(log_evidence)
    per_step = np.log(joint.sum(axis=0)) + log_evidence.max(axis=0)
    return np.add.reduceat(per_step, first_rows(chains.lengths))
