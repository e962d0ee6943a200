"""Groups beliefs into stages by k-means, and lays them flat by PCA (the paper's Fig. 6)."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.vq import kmeans, vq

from disa.arrays import Bools, Floats, Ints
from disa.report.names import State
from disa.steps import Trajectories

_FITTED_BELIEFS = 10_000
_RESTARTS = 10
_ERRORS = 1.96


@dataclass(frozen=True, eq=False)
class Stage:
    """`belief` is the mean [state], and `state` the most likely in it.

    The reward is per step, with the half-width of its 95% interval. The rates are per exposure,
    and None where there was none.
    """

    state: State
    belief: Floats
    share: float
    shown: float
    click_rate: float | None
    purchase_rate: float | None
    reward: float
    reward_margin: float


@dataclass(frozen=True, eq=False)
class Projection:
    """A random few `beliefs` [n, state] with their `stage`, and their first two components."""

    beliefs: Floats
    stage: Ints
    centre: Floats
    axes: Floats
    explained: Floats

    def flat(self, beliefs: Floats) -> Floats:
        """Beliefs [n, state] as points [n, 2]."""
        return (beliefs - self.centre) @ self.axes.T


def find_stages(
    beliefs: Floats, data: Trajectories, states: list[State]
) -> tuple[list[Stage], Projection | None]:
    """Up to as many stages as states. There is no projection where all beliefs are alike.

    The beliefs [step, state] precede the response, so a stage's reward did not help to define it.
    """
    rng = np.random.default_rng(0)
    few = rng.permutation(len(beliefs))[:_FITTED_BELIEFS]
    distinct = np.unique(beliefs[few].round(3), axis=0)
    if len(distinct) == 1:
        return [_stage(np.ones(len(beliefs), bool), beliefs, data, states)], None
    starts = (rng.permutation(distinct)[: len(states)] for _ in range(_RESTARTS))
    centres, _ = min((kmeans(beliefs[few], start) for start in starts), key=lambda fit: fit[1])
    in_funnel_order = centres[:, [state.index for state in states]].argmax(axis=1).argsort()
    used, stage = np.unique(vq(beliefs, centres[in_funnel_order])[0], return_inverse=True)
    stages = [_stage(stage == each, beliefs, data, states) for each in range(len(used))]
    return stages, _project(beliefs[few], stage[few])


def _project(beliefs: Floats, stage: Ints) -> Projection:
    centre = beliefs.mean(axis=0)
    _, spread, axes = np.linalg.svd(beliefs - centre, full_matrices=False)
    return Projection(beliefs, stage, centre, axes[:2], spread[:2] ** 2 / (spread**2).sum())


def _stage(inside: Bools, beliefs: Floats, data: Trajectories, states: list[State]) -> Stage:
    belief, exposures = beliefs[inside].mean(axis=0), inside & data.shown
    reward = float(data.reward[inside].mean())
    trajectory = np.repeat(np.arange(len(data)), data.lengths)
    residuals = np.bincount(trajectory[inside], data.reward[inside] - reward)
    return Stage(
        state=max(states, key=lambda state: belief[state.index]),
        belief=belief,
        share=float(inside.mean()),
        shown=float(data.shown[inside].mean()),
        click_rate=float(data.clicks[exposures].mean()) if exposures.any() else None,
        purchase_rate=float(data.purchases[exposures].mean()) if exposures.any() else None,
        reward=reward,
        reward_margin=float(_ERRORS * np.linalg.norm(residuals) / inside.sum()),
    )
