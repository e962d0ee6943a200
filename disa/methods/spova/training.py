"""Decides whether a log can teach a Q network, and trains one if so. Imports torch only then."""

from dataclasses import replace

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.frontier import UnteachableError
from disa.method import Trained
from disa.model import Model
from disa.steps import Trajectories
from disa.training.heldout import sample
from disa.transitions import (
    MONEY_COLUMNS,
    UNKNOWN_ACTION,
    Transitions,
    build_transitions,
)

_LEAST_ACTION_SHARE = 0.001
_Q_LADDER: Floats = 1.5 ** np.arange(-6, 3)


def train_spova(model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
    """Train SPOVA on the data's transitions under the model's estimator."""
    data = sample(data, config.max_policy_rows, np.random.default_rng(seed))
    rows = _rows(model, data, config, np.random.default_rng(seed))
    counts = np.bincount(rows.action[rows.action != UNKNOWN_ACTION], minlength=len(config.deltas))
    needed = max(config.min_action_rows, int(_LEAST_ACTION_SHARE * len(rows)))
    allowed = counts >= needed
    held = ", ".join(f"δ = {d:g}: {n:,}" for d, n in zip(config.deltas, counts, strict=True))
    if allowed.sum() < 2:
        raise UnteachableError(f"fewer than two δ values have {needed:,} decisions each ({held})")
    rows = rows.take(np.isin(rows.action, np.flatnonzero(allowed)))
    if not rows.reward.any():
        raise UnteachableError("no decision in the log earned or cost anything")
    from disa.methods.spova.q_learning import fit_spova

    policy = fit_spova(_on_one_scale(rows), tuple(allowed.tolist()), config, seed)
    if not all(np.isfinite(each).all() for each in policy.weights + policy.biases):
        raise UnteachableError("training did not stay finite")
    rare = "" if allowed.all() else f" A δ with fewer than {needed:,} is never chosen."
    return Trained(policy, f"A policy was trained on {len(rows):,} decisions ({held}).{rare}")


def q_multipliers(data: Trajectories) -> Floats:
    """Those that a Q network is trained for, around the log's revenue over cost."""
    roas = data.revenue.sum() / max(data.cost.sum(), 1e-300)
    return _Q_LADDER * float(np.clip(roas, 1e-9, 1e9))


def _rows(
    model: Model, data: Trajectories, config: LearnConfig, rng: np.random.Generator
) -> Transitions:
    """Under a spend target, each row is told as if its ad were dearer by a random multiplier."""
    if config.objective is None:
        return build_transitions(model, data, config.deltas)
    low, high = np.log(q_multipliers(data)[[0, -1]])
    multiplier = np.exp(rng.uniform(low, high, len(data.ts_ms)))
    charged = replace(data, reward=data.revenue - multiplier * data.cost)
    rows = build_transitions(model, charged, config.deltas)
    for context in (rows.context, rows.next_context):
        context[:, 0] *= multiplier[rows.paid_step]
    return rows


def _on_one_scale(rows: Transitions) -> Transitions:
    """Rewards without a price are in money, and would drown those that are in prices."""
    if not rows.context.shape[1]:
        return rows
    unpriced = rows.context[:, MONEY_COLUMNS - 1] > 0
    groups = [rows.reward[each & (rows.reward != 0)] for each in (~unpriced, unpriced)]
    if not all(map(len, groups)):
        return rows
    in_prices, in_money = (np.sqrt(np.square(group).mean()) for group in groups)
    if in_money <= in_prices:
        return rows
    return replace(rows, reward=np.where(unpriced, in_prices / in_money, 1.0) * rows.reward)
