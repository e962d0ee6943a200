"""An allocation in words, and the revenue to expect at other levels of spend."""

from typing import Any

import numpy as np

from disa.allocation import Allocation, Effects, allocate
from disa.evidence import Choice
from disa.frontier import Objective
from disa.model import Model
from disa.strategies import BOOST, NAMES, RESTRAIN

LEVELS = (0.5, 0.75, 1.0, 1.25, 1.5, 2.0)
_LEAST_GAIN = 0.01


def choices(effects: Effects, allocation: Allocation, *, by_category: bool) -> list[Choice]:
    """For each category, with those that spend most first, and then for all the others."""
    revenue, cost = effects.tables
    low, high = (effects.strategies.index(NAMES[each]) for each in (RESTRAIN, BOOST))
    found = []
    for row, category in enumerate([*effects.categories, None]):
        shares = allocation.shares[row]
        mixed = [(effects.strategies[at], shares[at]) for at in np.flatnonzero(shares >= 0.005)]
        gets = ", ".join(name + f" {share:.0%}" * (len(mixed) > 1) for name, share in mixed)
        why = "Each has too few purchases to be judged by itself."
        if not shares[0] and (more := cost[row, high] - cost[row, low]) > 0:
            caused = effects.roas * (revenue[row, high] - revenue[row, low]) / more
            bar = f"the budget stops at {allocation.multiplier:.3g}"
            bar = "it keeps to its own budget" if by_category else bar
            why = f"Boosting causes {caused:.3g} of revenue for each 1 that it costs, and {bar}."
        found.append(Choice(category, gets, why))
    return found


def spend_levels(model: Model, target: float | None = None) -> dict[str, Any] | None:
    """As JSON, in multiples of δ = 1's spend and revenue. `caused` says if an experiment found it.

    `moved` is the part of the gain that is lost if each category must keep to the same multiple.
    """
    if model.evidence and model.evidence.effects:
        unproven = [] if model.evidence.proven else ["The experiment has not shown a gain yet."]
        return _caused(model.evidence.effects, target) | {"caused": True, "notes": unproven}
    if (frontier := model.frontier) is None:
        return None
    aims = [frontier.aim(Objective(level), 0) for level in sorted({*LEVELS, target or 1.0})]
    levels = [
        {"spend": a.spend, "revenue": a.revenue, "roi": a.roas, "multiplier": a.multiplier}
        for a in {round(aim.spend, 3): aim for aim in aims}.values()
    ]
    return {
        "levels": [level | {"moved": None} for level in levels],
        "curve": np.column_stack([frontier.spend[0], frontier.revenue[0]]).tolist(),
        "caused": False,
        "notes": ["No experiment has tested this model. The revenue is credited, and not caused."],
    }


def _caused(effects: Effects, target: float | None) -> dict[str, Any]:
    rows = {}
    for level in sorted({*LEVELS, target or 1.0}):
        whole, apart = (allocate(effects, Objective(level), by_category=b) for b in (False, True))
        gain = whole.revenue - 1
        moved = float(np.clip((whole.revenue - apart.revenue) / max(gain, _LEAST_GAIN), 0, 1))
        rows[round(whole.spend, 3)] = {
            "spend": whole.spend,
            "revenue": whole.revenue,
            "roi": whole.roas,
            "multiplier": whole.multiplier,
            "moved": moved if gain > _LEAST_GAIN else None,
        }
    curve = [allocate(effects, Objective(at), by_category=False) for at in np.linspace(0.1, 3, 30)]
    return {"levels": list(rows.values()), "curve": [[each.spend, each.revenue] for each in curve]}
