"""The plans that a `censored` policy issues most, by state and by how dear a click is."""

from dataclasses import dataclass

import numpy as np

from disa.methods.planning.plan_set import PlanSet
from disa.model import Model
from disa.plans import Choices
from disa.steps import Trajectories


@dataclass(frozen=True, eq=False)
class UsualPlan:
    """`cells` [scenario, gap] are the commonest choices after so many steps in a likely state."""

    state: int
    steps: int
    cells: Choices


@dataclass(frozen=True, eq=False)
class PlanMap:
    """`panels` are by bid ratio: a low and a high one of the log."""

    panels: dict[float, list[UsualPlan]]


def map_plans(model: Model, data: Trajectories) -> PlanMap | None:
    if not isinstance(model.policy, PlanSet):
        return None
    carry = model.tracker.advance(data, None, np.arange(len(data.ts_ms)))
    choices, ratios = np.arange(len(model.policy.deltas)), model.tracker.money(carry)[:, 0].copy()
    states, panels = carry[:, : model.states].argmax(axis=1), {}
    for ratio in np.unique(np.quantile(ratios, (0.1, 0.9), method="lower")).tolist():
        model.tracker.money(carry)[:, 0] = ratio
        chosen = np.equal.outer(choices, np.asarray(model.decide(carry).plan))
        panels[ratio] = [
            UsualPlan(state, int(rows.sum()), chosen[:, rows].sum(axis=1).argmax(axis=0))
            for state in range(model.states)
            if (rows := states == state).any()
        ]
    return PlanMap(panels)
