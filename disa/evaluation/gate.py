"""Whether a new policy may replace the live one."""

from dataclasses import asdict, replace
from typing import Any

from disa.config import LearnConfig
from disa.evaluation.decisions import COST, REVENUE, REWARD
from disa.evaluation.estimates import Abstention, Estimate
from disa.evaluation.intervals import Interval
from disa.method_table import method_of
from disa.model import Model
from disa.steps import Trajectories

TOLERATED_LOSS = 0.1
"""The gain less its standard error may be this share of the live policy's turnover below zero."""


def judge(
    new: Model, live: Model, training: Trajectories, held_out: Trajectories, config: LearnConfig
) -> dict[str, Any]:
    """The verdict on `new`, as JSON. Only "passed" lets a policy go live.

    Rewards are per trajectory and per 100 of price, so that a few dear items do not decide. Under
    a spend target or a floor, a unit of cost is charged at the multiplier in force.
    """
    served = live.policy is not None and live.policy.deltas == config.deltas
    served &= type(live.policy) is type(new.policy)
    rival = "the live policy" if served else "δ = 1"
    facts: dict[str, Any] = {
        "against": "live" if served else "δ = 1",
        "trajectories": len(held_out),
    }
    if not len(held_out):
        return _verdict("abstained", "No trajectories were held out.") | facts
    if new.frontier and config.objective:
        multiplier = new.frontier.aim(config.objective, config.exploration).multiplier
        config = replace(config, revenue_weight=1 / multiplier, boost_markup=1.0)
        facts["multiplier"] = multiplier
    method = method_of(new.recipe)
    estimate = method.evaluator(new, held_out, config, per_price=True, training=training).estimate
    ours = estimate(new)
    if isinstance(ours, Abstention):
        return _cannot_judge("the new policy", ours.reason) | facts
    theirs = estimate(live if served else 1.0)
    if isinstance(theirs, Abstention):
        return _cannot_judge(rival, theirs.reason) | facts
    rewards = {"new": ours.reward, "live": theirs.reward, "gain": (ours - theirs).reward}
    figures = {name: asdict(each) for name, each in rewards.items() if each}
    if rewards["gain"] is None or len(figures) < len(rewards):
        return _cannot_judge("the new policy", "the estimates are not finite") | facts
    return _weighed(rewards["gain"], _turnover(theirs, config), rival) | facts | figures


def _weighed(gain: Interval, turnover: float, rival: str) -> dict[str, Any]:
    found = (
        f"{gain.value:+.3g} of reward against {rival} on held-out trajectories "
        f"(95% interval {gain.low:+.3g} to {gain.high:+.3g})"
    )
    if gain.value < 0:
        return _verdict("refused", f"The new policy is estimated worse: {found}.")
    if gain.value - gain.error < -TOLERATED_LOSS * turnover:
        return _verdict("abstained", f"The estimate is too uncertain to act on: {found}.")
    return _verdict("passed", f"The new policy is estimated no worse: {found}.")


def _turnover(estimate: Estimate, config: LearnConfig) -> float:
    """Weighted revenue plus cost: a scale for the reward, which may itself be near zero."""
    money = abs(estimate.replicates[0])
    return float(max(config.revenue_weight * money[REVENUE] + money[COST], money[REWARD]))


def _cannot_judge(policy: str, reason: str) -> dict[str, Any]:
    return _verdict("abstained", f"The held-out trajectories cannot judge {policy}: {reason}.")


def _verdict(verdict: str, reason: str) -> dict[str, Any]:
    return {"verdict": verdict, "reason": reason}
