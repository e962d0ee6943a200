"""A policy's revenue and cost at each multiplier, beside those of δ = 1."""

from dataclasses import dataclass

import numpy as np

from disa.arrays import Floats
from disa.frontier import Frontier, Objective
from disa.method import UnteachableError

EXPLORATION = np.array([0.0, 0.2, 1.0])


@dataclass(frozen=True, eq=False)
class Curves:
    """`money` is [exploration, multiplier, band of ads, revenue or cost], and `manual` δ = 1's."""

    multipliers: Floats
    money: Floats
    manual: Floats

    def frontier(self, objective: Objective | None) -> Frontier:
        whole, manual = self.money.sum(axis=2), self.manual.sum(axis=0)
        if not (manual > 0).all() or not np.isfinite(whole).all():
            raise UnteachableError("the log holds no revenue or no cost to measure spend against")
        revenue, spend = np.moveaxis(whole / manual, 2, 0).clip(1e-6, 1e6)
        roas = float(np.clip(manual[0] / manual[1], 1e-12, 1e12))
        levels = EXPLORATION[: len(whole)]
        return Frontier(self.multipliers, levels, spend, revenue, roas, objective)

    def revenue_band_by_band(self, spend: float) -> float:
        """Revenue over δ = 1's, if each band of ads had to keep to this multiple of its cost."""
        revenue = 0.0
        for band, (_, manual_cost) in enumerate(self.manual):
            earned, cost = self.money[0, np.argsort(self.money[0, :, band, 1]), band].T
            revenue += np.interp(spend * manual_cost, cost, np.maximum.accumulate(earned))
        return float(revenue / self.manual[:, 0].sum())
