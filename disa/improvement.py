"""Policy improvement: the policy for an estimator, with its frontier where it has one."""

from dataclasses import replace

import numpy as np

from disa.config import LearnConfig
from disa.evaluation.frontier import plan_curves, q_curves
from disa.model import Model
from disa.policy.plan_set import PlanSet
from disa.steps import Trajectories
from disa.training.heldout import sample
from disa.training.plan_set import UnteachableError, plan
from disa.training.policy import Trained, obstacle, q_multipliers, train_spova, untrained

_FRONTIER_STEPS = 500_000


def train_policy(model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
    """Plans for a `censored` model. For the others, SPOVA on the data's transitions."""
    if reason := obstacle(model, data, config):
        return untrained(reason)
    try:
        if model.recipe == "censored":
            return _planned(model, data, config, seed)
        trained = train_spova(model, data, config, seed)
        if trained.policy is None or config.objective is None:
            return trained
        some = sample(data, _FRONTIER_STEPS, np.random.default_rng(seed))
        curves = q_curves(replace(model, policy=trained.policy), some, config, q_multipliers(data))
        frontier = curves.frontier(config.objective)
        return replace(trained, policy=replace(trained.policy, frontier=frontier))
    except UnteachableError as error:
        return untrained(str(error))


def _planned(model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
    def traced(multiplier: float | None) -> tuple[PlanSet, str]:
        policy, sentence = plan(model, data, config, seed, multiplier)
        if not data.cost.any():
            return policy, sentence
        frontier = plan_curves(replace(model, policy=policy), data).frontier(config.objective)
        return replace(policy, frontier=frontier), sentence

    policy, sentence = traced(None)
    if policy.default is not None and policy.frontier and config.objective:
        aim = policy.frontier.aim(config.objective, config.exploration)
        policy, sentence = traced(aim.multiplier)
    return Trained(policy, sentence)
