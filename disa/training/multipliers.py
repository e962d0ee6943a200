"""Finds the multipliers at which a policy plays the three planned strategies."""

import numpy as np

from disa.arrays import first_rows
from disa.causal.table import MOST_NAME_BYTES, MOST_ROWS
from disa.evidence import PlanMultipliers
from disa.method_table import method_of
from disa.model import Model
from disa.steps import Trajectories
from disa.strategies import PLAN_APPETITES
from disa.tracker import bid_ratio
from disa.training.heldout import sample

_BELIEF_STEPS = 3_000
_TRIED = 2.0 ** np.arange(-12, 12, 0.125)
"""As multiples of the log's revenue over cost."""


def plan_multipliers(model: Model, data: Trajectories, seed: int) -> PlanMultipliers:
    """Each is the one at which the policy's appetite is nearest to that strategy's."""
    usual_ratios, usual = _usual_ratios(data)
    some = sample(data, _BELIEF_STEPS, np.random.default_rng(seed))
    carry = model.tracker.advance(some, None, np.arange(len(some.ts_ms)))
    money = model.tracker.money(carry)
    money[:, 0] = usual * (money[:, 0] > 0)
    roas = np.clip((data.revenue.sum() + 1e-9) / (data.cost.sum() + 1e-9), 1e-6, 1e6)
    method, multipliers = method_of(model.recipe), roas * _TRIED
    appetites = np.array([method.appetite(model, carry, each) for each in multipliers])
    chosen = [
        multipliers[abs(appetites - share * appetites[0]).argmin()] for share in PLAN_APPETITES
    ]
    by_strategy = np.clip(usual * np.array(chosen), 1e-12, 1e12)
    return PlanMultipliers(tuple(by_strategy.tolist()), usual_ratios, usual)


def _usual_ratios(data: Trajectories) -> tuple[dict[str, float], float]:
    """Geometric means of bid / price: by category, for the commonest, and over all."""
    firsts = first_rows(data.lengths)
    ratios = bid_ratio(data.bid[firsts], data.price[firsts])
    if not (bids := ratios > 0).any():
        return {}, 1.0
    logs = np.log(ratios[bids].clip(1e-12))
    if data.category is None:
        return {}, float(np.exp(logs.mean()))
    names, codes, counts = np.unique(data.category[bids], return_inverse=True, return_counts=True)
    usual = np.exp((np.bincount(codes, logs) + logs.mean()) / (counts + 1))
    order = np.argsort(-counts, kind="stable")[:MOST_ROWS]
    order = order[np.cumsum([len(name.encode()) for name in names[order]]) <= MOST_NAME_BYTES]
    rounded = np.char.mod("%.4g", usual[order]).astype(float).clip(1e-12, 1e12).tolist()
    return dict(zip(names[order].tolist(), rounded, strict=True)), float(np.exp(logs.mean()))
