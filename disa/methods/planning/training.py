"""Decides what a log of impressions can teach, and plans within that."""

import numpy as np

from disa.arrays import Bools, Floats
from disa.config import LearnConfig
from disa.frontier import UnteachableError
from disa.methods.planning.auctions import Auctions
from disa.methods.planning.episodes import Episodes, build_episodes
from disa.methods.planning.plan_set import PlanSet
from disa.methods.planning.value_iteration import LADDER, Problem, spread_out
from disa.model import Model
from disa.steps import Trajectories
from disa.training.ads import Ads
from disa.training.heldout import sample

_BELIEF_STEPS = 10_000
_FEWEST_PURCHASES = 10


def plan(model: Model, data: Trajectories, config: LearnConfig, seed: int) -> tuple[PlanSet, str]:
    """The plans, and a sentence."""
    episodes, deltas = build_episodes(model.features, data), np.array(model.features.input_deltas)
    allowed = tried(episodes, deltas, config.min_action_rows)
    if sees_no_losses(model):
        raise UnteachableError("the estimator was fitted before any plan was applied")
    if (purchases := int((data.revenue > 0).sum())) < _FEWEST_PURCHASES:
        raise UnteachableError(f"only {purchases} purchases in the log earned anything")
    auctions, ads = Auctions.of(model.estimator, model.features.bounds_ms), Ads.of(data)
    neutral = np.full(len(allowed), np.abs(deltas - 1).argmin())
    problem = Problem(auctions, deltas, allowed, neutral)
    beliefs = _beliefs(model, auctions, data, np.random.default_rng(seed))
    prices = LADDER * purchases_per_click(data)
    markup = config.boost_markup if config.objective is None else 1.0
    plans, values = problem.solve(beliefs, prices, markup)

    places = deltas.searchsorted(config.deltas)
    ours = np.argsort(places).astype(np.uint8)
    policy = PlanSet(
        deltas=config.deltas,
        allowed=tuple(allowed[:, places].max(axis=0).tolist()),
        plans=ours[plans],
        values=_rounded(values),
        constants=_rounded(problem.constants()[places]),
        scales=ads.scales,
        revenue_weight=config.revenue_weight,
        boost_markup=config.boost_markup,
    )
    return policy, f"{len(plans)} plans were computed from {len(episodes):,} episodes."


def sees_no_losses(model: Model) -> bool:
    """A `censored` θ from a log in which no plan was applied wins every auction."""
    return "win" in model.estimator.emission and model.estimator.emission["win"][..., 1].min() > 0.9


def tried(episodes: Episodes, deltas: Floats, fewest: int) -> Bools:
    """[scenario, δ]: whether the log has enough of both. δ = 1 is always allowed."""
    if not episodes.followed:
        raise UnteachableError(
            "the impressions do not report the δ of our actions, so nothing is known of a δ under "
            "which no ad was shown"
        )
    waits = np.append(episodes.wait[episodes.gap < episodes.cells.shape[1] - 1], episodes.last_wait)
    planned = episodes.cells[:, :-1, :, None] == np.arange(len(deltas))
    issued = np.tensordot(np.bincount(waits, minlength=len(planned)), planned.any(axis=1), 1)
    seen = np.bincount(episodes.scenario % len(issued), minlength=len(issued))
    allowed: Bools = (issued >= fewest) & (seen >= fewest)[:, None]
    if allowed.any(axis=0).sum() < 2:
        raise UnteachableError(f"fewer than two δ values are in {fewest:,} plans each")
    allowed[:, np.abs(deltas - 1).argmin()] = True
    return allowed


def purchases_per_click(data: Trajectories) -> float:
    bought = data.purchases > 0
    return float(max(bought.sum(), 1) / max((bought | (data.clicks > 0)).sum(), 1))


def _beliefs(
    model: Model, auctions: Auctions, data: Trajectories, rng: np.random.Generator
) -> Floats:
    data = sample(data, _BELIEF_STEPS, rng)
    carry = model.tracker.advance(data, None, np.arange(len(data.ts_ms)))
    staying = auctions.moves.sum(axis=2)[model.tracker.inputs(carry)] * carry[:, : model.states]
    return spread_out(model.tracker.ahead(carry).T, staying.sum(axis=1), rng)


def _rounded(values: Floats) -> Floats:
    """Six digits keep the model file small."""
    return np.char.mod("%.6g", values.clip(0, 1e7)).astype(np.float64)
