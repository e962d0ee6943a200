"""Figures over seeds: a mean with its 95% interval, set against manual bid on the same seeds."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from disa.arrays import Floats
from disa.study.compare.plan import Cell, Study

_METHODS = {
    "manual": "Manual bid",
    "boost": "Always boost",
    "restrain": "Always restrain",
    "bandit": "Bandit",
    "cem": "CEM",
    "dqn": "DQN",
    "em-dqn": "EM-DQN",
    "adrqn": "ADRQN",
    "disa": "DISA",
    "online": "DISA online",
    "censored": "DISA (censored, impressions only)",
    "optimum": "Optimum",
}
_VIEWS = {"funnel": " (funnel)", "ten": " (ten features)"}
PAPER_ORDER = ("disa", "adrqn", "em-dqn", "dqn", "bandit", "manual")  # Table 1, γ = 0.9


def label(cell: Cell) -> str:
    return _METHODS[cell.method] + _VIEWS.get(cell.view, "")


class SeedEstimate(NamedTuple):
    """Student's t interval is `mean` ± `margin`. Both are NaN where a figure has no meaning."""

    mean: float
    margin: float

    @classmethod
    def of(cls, values: Floats) -> "SeedEstimate":
        error = values.std(ddof=1) / np.sqrt(len(values))
        return cls(float(values.mean()), float(stdtrit(len(values) - 1, 0.975) * error))

    def text(self, digits: int = 1) -> str:
        if np.isnan(self.mean):
            return "n/a"
        return f"{self.mean:z.{digits}f} ± {self.margin:.{digits}f}"


@dataclass(frozen=True)
class Figures:
    study: Study
    results: dict[Cell, dict[str, Any]]

    def values(self, cell: Cell, metric: str) -> Floats:
        """The metric on each seed."""
        if metric == "roi":
            return _percent(self.values(cell, "revenue"), self.values(cell, "cost")) / 100
        return np.array([self.results[each][metric] for each in self.study.over_seeds(cell)], float)

    def absolute(self, cell: Cell, metric: str) -> SeedEstimate:
        return SeedEstimate.of(self.values(cell, metric))

    def against_manual(self, cell: Cell, metric: str) -> SeedEstimate:
        manual = self.values(self.study.cell(cell.env, "manual"), metric)
        return SeedEstimate.of(_percent(self.values(cell, metric), manual))

    def share_of_gain(self, cell: Cell) -> SeedEstimate:
        """The reward gained over manual bid, in percent of what the optimum gains."""
        optimum = self.optimum(cell.env)
        if optimum is None:
            return SeedEstimate(np.nan, np.nan)
        manual = self.values(self.study.cell(cell.env, "manual"), "reward")
        gains = (self.values(each, "reward") - manual for each in (cell, optimum))
        return SeedEstimate.of(_percent(*gains))

    def optimum(self, env: str) -> Cell | None:
        return next((row for row in self.study.headline(env) if row.method == "optimum"), None)

    def lead(self, first: Cell, second: Cell, metric: str = "reward") -> SeedEstimate:
        """The first less the second, seed by seed."""
        return SeedEstimate.of(self.values(first, metric) - self.values(second, metric))

    def by_visits(self, cell: Cell) -> list[SeedEstimate]:
        return [SeedEstimate.of(group) for group in self.values(cell, "by_visits").T]


def _percent(values: Floats, base: Floats) -> Floats:
    """A percentage of nothing, or of a loss, would mislead."""
    return 100 * values / np.where(base > 0, base, np.nan)
