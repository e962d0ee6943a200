"""What a policy chooses at each logged decision, as it would when serving."""

from collections.abc import Iterable, Iterator

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.parameters import MISSING
from disa.model import Model
from disa.policy import StepwisePolicy
from disa.steps import Trajectories
from disa.transitions import build_transitions


def chosen_deltas(policy: Model | float, data: Trajectories, step: Ints) -> Floats:
    """The greedy δ after each of these steps. A model with no policy leaves δ at 1."""
    if not isinstance(policy, Model):
        return np.full(len(step), float(policy))
    if policy.policy is None:
        return np.ones(len(step))
    draws = np.repeat(data.users >> np.uint64(11), data.lengths)[step] / 2**53
    return next(deltas_by_multiplier(policy, data, step, [policy.multipliers(draws)]))


def deltas_by_multiplier(
    model: Model, data: Trajectories, step: Ints, multipliers: Iterable[Floats | float | None]
) -> Iterator[Floats]:
    """A Q network's choices under each multiplier, which may be one for each decision."""
    if not isinstance(policy := model.policy, StepwisePolicy):
        raise ValueError("the model has no Q network")
    rows = build_transitions(model, data, ())
    at = rows.step.searchsorted(step + model.requests)
    unknown = np.zeros(len(step), bool)
    if model.requests:
        unknown = model.features.scenario_codes(data)[step + 1] == MISSING
    for multiplier in multipliers:
        context, each = rows.context[at], None
        if multiplier is not None:
            each = np.broadcast_to(multiplier, len(step))[unknown]
            context[:, 0] *= multiplier
        action = policy.greedy(rows.belief[at], context)
        if unknown.any():
            action[unknown] = _in_any_scenario(model, data, step[unknown], each)
        yield np.take(policy.deltas, action)


def _in_any_scenario(
    model: Model, data: Trajectories, step: Ints, multipliers: Floats | None
) -> Ints:
    """The plan's `*` row, which answers a request in a scenario that the model does not know."""
    plan = model.decide(model.tracker.advance(data, None, step), multipliers).plan
    if plan is None:
        raise ValueError("the model has no policy")
    gap = np.searchsorted(model.gap_edges_ms, data.ts_ms[step + 1] - data.ts_ms[step], "right")
    action: Ints = plan[np.arange(len(step)), -1, gap]
    return action
