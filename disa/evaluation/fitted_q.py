"""Fitted Q evaluation with a linear Q, undiscounted, solved for its fixed point.

Q(s, δ) is needed only at the policy's own δ, and is fitted for each δ over the decisions at which
the policy would choose it. The backup has two stages: from a decision to whether an ad is shown,
and from there to the money and the next decision.

Only decisions that applied the policy's δ inform the first stage. The second also borrows from
the others, since an ad shown under one δ says much about an ad shown under another. All that is
borrowed weighs as much as `BORROWED_REWARDS` rewards, so a large log outweighs it, and then
shows where a boosted ad does differ.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from disa.arrays import Floats, Ints
from disa.evaluation.decisions import REWARD, Decisions
from disa.evaluation.intervals import GROUPS, effective_count, replicated

BORROWED_REWARDS = 50
_RIDGE_ROWS = 2.0
_MONEY = 3


@dataclass(frozen=True, eq=False)
class FittedQ:
    """A policy's value at a decision is its stake times its features times `weights`.

    `weights` are replicates [1 + group, δ, feature, money], and `choice` is the place of each
    `chosen` δ on their δ axis. `settles` is whether repeating the backup would reach them.
    """

    decisions: Decisions
    features: Floats
    chosen: Floats
    choice: Ints
    weights: Floats
    settles: bool

    def total(self, shares: Floats) -> Floats:
        """Replicates [1 + group, money] of the sum of each decision's value times its share."""
        rows = np.flatnonzero(shares)
        count = self.weights.shape[1]
        cell = self.decisions.row_group[rows] * count + self.choice[rows]
        scale = shares[rows] * self.decisions.stake[rows]
        sums = [np.bincount(cell, scale * each, GROUPS * count) for each in self.features[rows].T]
        summed = replicated(np.stack(sums, axis=1, dtype=np.float64).reshape(GROUPS, count, -1))
        total: Floats = np.einsum("rdf,rdfm->rm", summed, self.weights)
        return total

    def onward(self) -> Floats:
        """Replicates of all that the trajectories would earn from their first decisions on."""
        starts = np.zeros(len(self.decisions))
        starts[self.decisions.firsts] = 1
        return self.total(starts)


def fit_q(decisions: Decisions, features: Floats, chosen: Floats) -> FittedQ:
    """The value of the policy that applies the `chosen` δ at each decision."""
    deltas, choice = np.unique(chosen, return_inverse=True)
    own = decisions.agree(chosen)
    rewards = (decisions.money[~own & (choice == d), REWARD] for d in range(len(deltas)))
    on_offer = np.array([effective_count(each) for each in rewards])
    borrowed = BORROWED_REWARDS / np.maximum(on_offer, BORROWED_REWARDS)
    sums = _moments(decisions, features, chosen, choice)
    everything = sums.sum(axis=0)
    backups = [_backup(everything - left_out, borrowed) for left_out in (0, *sums)]
    identity = np.eye(len(backups[0]))
    weights = [np.linalg.solve(identity - b[:, _MONEY:], b[:, :_MONEY]) for b in backups]
    shape = (1 + GROUPS, len(deltas), features.shape[1], _MONEY)
    settles = bool(np.abs(np.linalg.eigvals(backups[0][:, _MONEY:])).max() < 1)
    return FittedQ(decisions, features, chosen, choice, np.reshape(weights, shape), settles)


def _moments(decisions: Decisions, features: Floats, chosen: Floats, choice: Ints) -> Floats:
    """Sums of outer products as [group, δ, own, shown, feature, column].

    The columns are the features, the money, and the next decision's features under its δ.
    """
    count, width = int(choice.max()) + 1, features.shape[1]
    following = np.roll(choice, -1)
    following[decisions.lasts] = count
    shape = (GROUPS, count, 2, 2, count + 1)
    axes = (decisions.row_group, choice, decisions.agree(chosen), decisions.shown, following)
    cell = np.ravel_multi_index(axes, shape)
    narrow = cell.astype(np.min_scalar_type(cell.max()))  # 16 bits sort in linear time
    order = np.argsort(narrow, kind="stable")
    bounds = np.concatenate([[0], np.bincount(cell).cumsum()])
    money = decisions.money_under(chosen)
    sums = np.zeros((*shape[:-1], width, width + _MONEY + count * width))
    for start, end in pairwise(np.unique(bounds)):
        rows = order[start:end]
        *place, after = np.unravel_index(cell[rows[0]], shape)
        into, now = sums[tuple(place)], features[rows].astype(np.float64)
        staked = now.T * decisions.stake[rows]
        into[:, :width] += staked @ now
        into[:, width : width + _MONEY] += now.T @ money[rows]
        if after < count:
            first = width + _MONEY + int(after) * width
            into[:, first : first + width] += staked @ features[rows + 1]
    return sums


def _backup(sums: Floats, borrowed: Floats) -> Floats:
    """The affine map from weights to better ones, as [δ × feature, money + δ × feature]."""
    width = sums.shape[-2]
    ridge = np.diag([1e-6, *[_RIDGE_ROWS] * (width - 1)])  # the constant is left free
    others, own = sums[:, 0], sums[:, 1]
    pooled = own + borrowed[:, None, None, None] * others
    by_outcome = np.linalg.solve(pooled[..., :width] + ridge, pooled[..., width:])
    # The first stage: the δ's plain chance of a showing, then how that varies with the features.
    seen = pooled[..., 0, 0] + 1e-12
    rows = own[..., 0, 0] + seen / seen.sum(axis=1, keepdims=True)
    plain = np.einsum("ds,dsfc->dfc", rows / rows.sum(axis=1, keepdims=True), by_outcome)
    gram = own[..., :width]
    surprise = (gram @ (by_outcome - plain[:, None])).sum(axis=1)
    varied = np.linalg.solve(gram.sum(axis=1) + _RIDGE_ROWS * np.eye(width), surprise)
    backup: Floats = (plain + varied).reshape(-1, plain.shape[-1])
    return backup
