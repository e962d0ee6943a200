"""Traces a policy's frontier: its revenue and cost at each multiplier, beside those of δ = 1."""

from dataclasses import dataclass

import numpy as np

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.evaluation import decisions, forecast
from disa.evaluation.choices import deltas_by_multiplier
from disa.evaluation.estimates import Evaluator
from disa.evaluation.forecast import Forecast, Run
from disa.evaluation.hmm import QUICK, EvaluationHMM
from disa.model import Model
from disa.policy.frontier import Frontier, Objective
from disa.steps import Trajectories
from disa.training.ads import Ads
from disa.training.plan_set import UnteachableError, purchases_per_click
from disa.training.planning import LADDER

_IMPRESSIONS = 100_000
_EXPLORATION = np.array([0.0, 0.2, 1.0])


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
        levels = _EXPLORATION[: len(whole)]
        return Frontier(self.multipliers, levels, spend, revenue, roas, objective)

    def revenue_band_by_band(self, spend: float) -> float:
        """Revenue over δ = 1's, if each band of ads had to keep to this multiple of its cost."""
        revenue = 0.0
        for band, (_, manual_cost) in enumerate(self.manual):
            earned, cost = self.money[0, np.argsort(self.money[0, :, band, 1]), band].T
            revenue += np.interp(spend * manual_cost, cost, np.maximum.accumulate(earned))
        return float(revenue / self.manual[:, 0].sum())


def plan_curves(model: Model, data: Trajectories, judges: list[Forecast] | None = None) -> Curves:
    """By playing the plans against the model's own θ, or without exploration against `judges`."""
    ads = Ads.of(data)
    typical = (ads.share @ ads.cost + 1e-300) / (ads.share @ ads.revenue + 1e-300)
    multipliers = LADDER * np.clip(purchases_per_click(data) / typical, 1e-9, 1e9)
    runs = [
        Run(each, level) for level in _EXPLORATION[: 1 if judges else -1] for each in multipliers
    ]
    if explored := not judges:
        runs.append(Run(multipliers[0], 1.0))
    judges = judges or [
        Forecast(model.features, model.estimator, ads, min(_IMPRESSIONS, 4 * len(data.ts_ms)), 0)
    ]
    columns = [forecast.REVENUE, forecast.COST]
    money = np.mean([judge.money(model, runs) for judge in judges], axis=0)[..., columns]
    manual = np.mean([judge.money(1.0, [Run()])[0] for judge in judges], axis=0)[..., columns]
    if explored:
        money = np.concatenate([money, np.repeat(money[-1:], len(multipliers) - 1, axis=0)])
    return Curves(multipliers, money.reshape(-1, len(multipliers), *manual.shape), manual)


def q_curves(model: Model, data: Trajectories, config: LearnConfig, multipliers: Floats) -> Curves:
    """By fitted Q evaluation. Exploration is drawn once for each logged decision."""
    evaluator = Evaluator(data, config, hmm=EvaluationHMM.fit(data, config, QUICK))
    step, rng, ads = evaluator.decisions.step, np.random.default_rng(0), Ads.of(data)
    explored, draws = rng.choice(config.deltas, len(step)), rng.random(len(step))
    greedy = list(deltas_by_multiplier(model, data, step, multipliers))

    def money(chosen: Floats) -> Floats:
        by_band = evaluator.by_part(chosen, ads.band[ads.group])
        if by_band is None:
            raise UnteachableError("the log cannot tell what the policy would spend")
        return by_band[:, [decisions.REVENUE, decisions.COST]]

    levels = [[money(np.where(draws < e, explored, g)) for g in greedy] for e in _EXPLORATION[:-1]]
    levels.append([money(explored)] * len(multipliers))
    return Curves(multipliers, np.array(levels), money(np.ones(len(step))))
