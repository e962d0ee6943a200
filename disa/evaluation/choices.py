"""What a policy chooses at each logged decision, as it would when serving."""

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.parameters import MISSING
from disa.model import Model
from disa.steps import Trajectories
from disa.transitions import build_transitions


def chosen_deltas(policy: Model | float, data: Trajectories, step: Ints) -> Floats:
    """The greedy δ after each of these steps. A model with no policy leaves δ at 1."""
    if not isinstance(policy, Model):
        return np.full(len(step), float(policy))
    if policy.policy is None:
        return np.ones(len(step))
    rows = build_transitions(policy, data, ())
    at = rows.step.searchsorted(step + policy.requests)
    action = policy.policy.greedy(rows.belief[at], rows.context[at])
    if policy.requests:
        unknown = policy.features.scenario_codes(data)[step + 1] == MISSING
        if unknown.any():
            action[unknown] = _in_any_scenario(policy, data, step[unknown])
    return np.take(policy.policy.deltas, action)


def _in_any_scenario(model: Model, data: Trajectories, step: Ints) -> Ints:
    """The plan's `*` row, which answers a request in a scenario that the model does not know."""
    plan = model.decide(model.tracker.advance(data, None, step)).plan
    if plan is None:
        raise ValueError("the model has no policy")
    gap = np.searchsorted(model.gap_edges_ms, data.ts_ms[step + 1] - data.ts_ms[step], "right")
    action: Ints = plan[np.arange(len(step)), -1, gap]
    return action
