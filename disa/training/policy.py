"""Decides whether a log can teach a policy, and trains one if so. Imports torch only then."""

from dataclasses import dataclass, replace

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.model import Model
from disa.policy.plan_set import PlanSet
from disa.policy.planner import MONEY_COLUMNS
from disa.policy.spova import Policy
from disa.steps import Trajectories
from disa.training.heldout import sample
from disa.transitions import UNKNOWN_ACTION, Transitions, build_transitions, reports_actions

_LEAST_ACTION_SHARE = 0.001
_Q_LADDER: Floats = 1.5 ** np.arange(-6, 3)


@dataclass(frozen=True)
class Trained:
    """A new policy or None, and a sentence that says what was done or why not."""

    policy: Policy | PlanSet | None
    sentence: str


def train_spova(model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
    """Train SPOVA on the data's transitions under the model's estimator."""
    data = sample(data, config.max_policy_rows, np.random.default_rng(seed))
    rows = _rows(model, data, config, np.random.default_rng(seed))
    counts = np.bincount(rows.action[rows.action != UNKNOWN_ACTION], minlength=len(config.deltas))
    needed = max(config.min_action_rows, int(_LEAST_ACTION_SHARE * len(rows)))
    allowed = counts >= needed
    held = ", ".join(f"δ = {d:g}: {n:,}" for d, n in zip(config.deltas, counts, strict=True))
    if allowed.sum() < 2:
        return untrained(f"fewer than two δ values have {needed:,} decisions each ({held})")
    rows = rows.take(np.isin(rows.action, np.flatnonzero(allowed)))
    if not rows.reward.any():
        return untrained("no decision in the log earned or cost anything")
    from disa.training.spova import fit_spova

    policy = fit_spova(_on_one_scale(rows), tuple(allowed.tolist()), config, seed)
    if not all(np.isfinite(each).all() for each in policy.weights + policy.biases):
        return untrained("training did not stay finite")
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


def untrained(reason: str) -> Trained:
    return Trained(None, f"No policy was trained: {reason}.")


def obstacle(model: Model, data: Trajectories, config: LearnConfig) -> str | None:
    if not config.policy_steps:
        return "policy_steps is 0"
    if not len(data):
        return "there are no trajectories"
    if (data.delta == data.delta[0]).all():
        return f"the log holds only δ = {data.delta[0]:g}, and shows nothing of any other"
    if config.objective and not (data.revenue.any() and data.cost.any()):
        return "the log holds no revenue or no cost to aim at"
    if not model.requests and not reports_actions(data):
        return (
            "the ad system does not report our actions, so without the requests topic "
            "nothing is known of a δ under which no ad was shown"
        )
    return None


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
