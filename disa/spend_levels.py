"""The revenue to expect at each level of spend, as `disa evaluate --frontier` shows it."""

from typing import Any

import numpy as np

from disa.config import LearnConfig
from disa.frontier import Objective
from disa.method_table import method_of
from disa.model import Model
from disa.steps import Trajectories
from disa.training.cleaning import cleaned

LEVELS = (0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_LEAST_GAIN = 0.02


def spend_levels(
    model: Model, data: Trajectories, config: LearnConfig, target: float | None = None
) -> dict[str, Any]:
    """As JSON, in multiples of δ = 1's spend and revenue. May raise `UnteachableError`."""
    curves = method_of(model.recipe).curves(model, cleaned(data, config)[0], config)
    retrained = "The model's policy has no spend target, so one was trained for the frontier."
    notes = [] if model.frontier else [retrained]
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
