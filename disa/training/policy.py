"""Decides whether a log can teach a policy, and trains one if so. Imports torch only then."""

from dataclasses import dataclass, replace

import numpy as np

from disa.config import LearnConfig
from disa.model import Model
from disa.policy.planner import MONEY_COLUMNS, context_width
from disa.policy.spova import Policy
from disa.recipes.features import Features
from disa.steps import Trajectories
from disa.training.heldout import sample
from disa.transitions import UNKNOWN_ACTION, Transitions, build_transitions, reports_actions

_LEAST_ACTION_SHARE = 0.001


@dataclass(frozen=True)
class Trained:
    """A new policy or None, and a sentence that says what was done or why not."""

    policy: Policy | None
    sentence: str


def train_policy(model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
    """Train SPOVA on the data's transitions under the model's estimator."""
    if obstacle := _obstacle(model, data, config):
        return _untrained(obstacle)
    data = sample(data, config.max_policy_rows, np.random.default_rng(seed))
    rows = build_transitions(model, data, config.deltas)
    counts = np.bincount(rows.action[rows.action != UNKNOWN_ACTION], minlength=len(config.deltas))
    needed = max(config.min_action_rows, int(_LEAST_ACTION_SHARE * len(rows)))
    allowed = counts >= needed
    held = ", ".join(f"δ = {d:g}: {n:,}" for d, n in zip(config.deltas, counts, strict=True))
    if allowed.sum() < 2:
        return _untrained(f"fewer than two δ values have {needed:,} decisions each ({held})")
    rows = rows.take(np.isin(rows.action, np.flatnonzero(allowed)))
    if not rows.reward.any():
        return _untrained("no decision in the log earned or cost anything")
    from disa.training.spova import fit_spova

    policy = fit_spova(_on_one_scale(rows), tuple(allowed.tolist()), config, seed)
    if not all(np.isfinite(each).all() for each in policy.weights + policy.biases):
        return _untrained("training did not stay finite")
    rare = "" if allowed.all() else f" A δ with fewer than {needed:,} is never chosen."
    return Trained(policy, f"A policy was trained on {len(rows):,} decisions ({held}).{rare}")


def _untrained(reason: str) -> Trained:
    return Trained(None, f"No policy was trained: {reason}.")


def _obstacle(model: Model, data: Trajectories, config: LearnConfig) -> str | None:
    if not config.policy_steps:
        return "policy_steps is 0"
    if not len(data):
        return "there are no trajectories"
    if (data.delta == data.delta[0]).all():
        return f"the log holds only δ = {data.delta[0]:g}, and shows nothing of any other"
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


def carried_over(live: Model, features: Features) -> Policy | None:
    """The live policy for a wider vocabulary: it treats a new scenario as an average one."""
    added = context_width(features, live.requests) - context_width(live.features, live.requests)
    if live.policy is None or not added:
        return live.policy
    first, *others = live.policy.weights
    average = first[:, live.states + MONEY_COLUMNS :].mean(axis=1, keepdims=True)
    return replace(live.policy, weights=(np.hstack([first, *[average] * added]), *others))
