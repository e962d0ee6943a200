"""The slow update of Algorithm 1, θ ← (1 - w) θ + w θ', between states that mean the same."""

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.parameters import Estimator


def permuted(estimator: Estimator, order: Ints) -> Estimator:
    """The same model, whose state i is the given one's state `order[i]`."""
    return Estimator(
        estimator.initial[order],
        estimator.transition.take(order, axis=1).take(order, axis=2),
        {name: table.take(order, axis=-2) for name, table in estimator.emission.items()},
    )


def aligned(fitted: Estimator, live: Estimator) -> Estimator:
    """`fitted` with its states in the order that puts them nearest to the live ones."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and only needed here

    ours, theirs = _signatures(live, live), _signatures(fitted, live)
    distance = np.square(ours[:, None] - theirs[None]).sum(axis=2)
    return permuted(fitted, linear_sum_assignment(distance)[1])


def _signatures(estimator: Estimator, live: Estimator) -> Floats:
    """[state, trait]: what can be said of a state without naming the others."""
    traits = [estimator.initial[:, None], estimator.transition.diagonal(axis1=1, axis2=2).T]
    for name, table in live.emission.items():
        shared = estimator.emission[name][..., : table.shape[-1]]
        traits.append(np.moveaxis(shared, -2, 0).reshape(estimator.states, -1))
    signatures: Floats = np.sqrt(np.concatenate(traits, axis=1))
    return signatures


def blend(live: Estimator, fitted: Estimator, weight: float) -> Estimator:
    """(1 - weight) θ + weight θ', for a θ' that is already aligned.

    A symbol that θ lacks has probability 0 in it. A feature that it lacks is taken whole.
    """

    def mix(old: Floats, new: Floats) -> Floats:
        padding = [(0, wide - narrow) for narrow, wide in zip(old.shape, new.shape, strict=True)]
        return (1 - weight) * np.pad(old, padding) + weight * new

    return Estimator(
        mix(live.initial, fitted.initial),
        mix(live.transition, fitted.transition),
        {
            name: mix(live.emission[name], table) if name in live.emission else table
            for name, table in fitted.emission.items()
        },
    )
