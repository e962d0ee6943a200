"""A model beside its rivals on one log, as JSON."""

from dataclasses import asdict
from typing import Any

import numpy as np

from disa.config import LearnConfig
from disa.evaluation.estimates import Abstention, Appraisal, Estimate, OffPolicy
from disa.evaluation.intervals import Interval
from disa.method_table import method_of
from disa.model import Model
from disa.steps import Trajectories
from disa.training.cleaning import settled_reward

MODEL, LIVE, MANUAL = "model", "live", "δ = 1"
METHODS = ("fitted_q", "doubly_robust", "importance_sampling")
FIGURES = ("reward", "revenue", "cost", "roi")


def evaluate(
    model: Model,
    live: Model | None,
    data: Trajectories,
    config: LearnConfig,
    *,
    per_price: bool = False,
) -> dict[str, Any]:
    """Estimates for the model, the live model and each constant δ, ranked by the model's method."""
    evaluator = OffPolicy(data, config, per_price=per_price)
    policies: dict[str, Model | float] = {MODEL: model, **({LIVE: live} if live else {})}
    policies |= {f"δ = {delta:g}": delta for delta in sorted({1.0, *config.deltas})}
    found = {name: evaluator.appraise(policy) for name, policy in policies.items()}
    appraisals = {name: _appraisal(each) for name, each in found.items()}
    ranked = {name: each.fitted_q for name, each in found.items()}
    own = method_of(model.recipe).evaluator(model, data, config, per_price=per_price)
    if own.name != evaluator.name:
        ranked = {name: own.estimate(policy) for name, policy in policies.items()}
        appraisals = {n: appraisals[n] | {own.name: _figures(ranked[n])} for n in ranked}
    rivals = [name for name in (MANUAL, LIVE) if name in found]
    return {
        "v": 1,
        "model": model.version,
        "live": live.version if live else None,
        "trajectories": len(data),
        "decisions": len(evaluator.decisions),
        "requests": config.requests,
        "unit": "100 of price" if per_price and data.price.any() else "money",
        "method": own.name,
        "supported": isinstance(ranked[MODEL], Estimate),
        "logged": _figures(evaluator.logged()),
        "policies": appraisals,
        "ranking": _ranking(ranked),
        "gain": {name: _gain(ranked[MODEL], ranked[name]) for name in rivals},
        "notes": _notes(evaluator, live, data, config),
    }


def _appraisal(appraisal: Appraisal) -> dict[str, Any]:
    methods = {method: _figures(getattr(appraisal, method)) for method in METHODS}
    return methods | {"effective_sample": appraisal.effective_sample}


def _figures(estimate: Estimate | Abstention) -> dict[str, Any]:
    if isinstance(estimate, Abstention):
        return {"abstained": estimate.reason}
    return {name: _plain(getattr(estimate, name)) for name in FIGURES}


def _plain(interval: Interval | None) -> dict[str, float] | None:
    return asdict(interval) if interval else None


def _ranking(found: dict[str, Estimate | Abstention]) -> list[str]:
    rewards = {
        name: each.reward.value
        for name, each in found.items()
        if isinstance(each, Estimate) and each.reward
    }
    return sorted(rewards, key=lambda name: -rewards[name])


def _gain(ours: Estimate | Abstention, theirs: Estimate | Abstention) -> dict[str, float] | None:
    """The difference in reward."""
    if isinstance(ours, Abstention) or isinstance(theirs, Abstention):
        return None
    return _plain((ours - theirs).reward)


def _notes(
    evaluator: OffPolicy, live: Model | None, data: Trajectories, config: LearnConfig
) -> list[str]:
    notes = []
    if live and live.policy is None:
        notes.append(f"Live model {live.version} serves no policy, so it is δ = 1.")
    if not config.requests:
        notes.append(
            "The log holds only impressions, so keys that were never shown an ad are not in it, "
            "and estimates far from the logged policy are rough."
        )
    if any(len(set(plan.cells)) > 1 for plan in data.plans):
        notes.append(
            "The log was made under plans that change δ between impressions. Only the model-based "
            "estimate of a censored model allows for that."
        )
    if unknown := int((~(evaluator.decisions.propensity > 0)).sum()):
        notes.append(
            f"{unknown:,} decisions have no propensity. If their δ was chosen from something "
            "that the log does not hold, fitted Q is biased."
        )
    if differing := int((~np.isclose(settled_reward(data, config), data.reward, 1e-4)).sum()):
        notes.append(
            f"The logged reward of {differing:,} steps does not follow from their money with "
            f"revenue_weight = {config.revenue_weight:g} and boost_markup = "
            f"{config.boost_markup:g}. These figures use the money and those settings."
        )
    return notes
