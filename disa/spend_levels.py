"""The revenue to expect at each level of spend, as `disa evaluate --frontier` shows it."""

from dataclasses import replace
from typing import Any

import numpy as np

from disa.config import LearnConfig
from disa.evaluation.estimates import Abstention
from disa.evaluation.frontier import Curves, plan_curves, q_curves
from disa.evaluation.model_based import ModelBased
from disa.improvement import train_policy
from disa.model import Model
from disa.policy.frontier import Objective
from disa.policy.plan_set import PlanSet
from disa.steps import Trajectories
from disa.training.cleaning import cleaned
from disa.training.plan_set import UnteachableError

LEVELS = (0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_HALVES = 4
_LEAST_GAIN = 0.02


def spend_levels(
    model: Model, data: Trajectories, config: LearnConfig, target: float | None = None
) -> dict[str, Any]:
    """As JSON, in multiples of δ = 1's spend and revenue. May raise `UnteachableError`."""
    curves, notes = _curves(model, cleaned(data, config)[0], config)
    frontier, rows = curves.frontier(None), {}
    for level in sorted({*LEVELS, target or 1.0}):
        aim = frontier.aim(Objective(level), 0)
        gain, moved = aim.revenue - 1, aim.revenue - curves.revenue_band_by_band(aim.spend)
        rows[aim.multiplier] = {
            "spend": aim.spend,
            "revenue": aim.revenue,
            "roi": aim.roas,
            "multiplier": aim.multiplier,
            "moved": float(np.clip(moved / gain, 0, 1)) if gain > _LEAST_GAIN else None,
        }
    order = np.argsort(frontier.spend[0])
    curve = np.column_stack([frontier.spend[0, order], frontier.revenue[0, order]])
    return {"levels": list(rows.values()), "curve": curve.tolist(), "notes": notes}


def _curves(model: Model, data: Trajectories, config: LearnConfig) -> tuple[Curves, list[str]]:
    if isinstance(model.policy, PlanSet):
        judges = ModelBased(model, data, config, _HALVES, per_price=False)
        if isinstance(refusal := judges.refusal(model), Abstention):
            raise UnteachableError(refusal.reason)
        return plan_curves(model, data, judges.judges), []
    if (model.recipe, model.requests, config.requests) != ("funnel", True, True):
        raise UnteachableError("it needs plans, or the funnel recipe and a log with requests")
    notes = []
    if model.frontier is None:
        trained = train_policy(model, data, replace(config, recipe="funnel", spend_target=1.0), 0)
        model = replace(model, policy=trained.policy)
        if model.frontier is None:
            raise UnteachableError(trained.sentence.removesuffix("."))
        notes.append("The model's policy has no spend target, so one was trained for the frontier.")
    return q_curves(model, data, config, model.frontier.multipliers), notes
