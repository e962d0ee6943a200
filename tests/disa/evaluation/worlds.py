"""Worlds, logs and yardsticks that the evaluation's tests and measurements share."""

from dataclasses import replace

import numpy as np

from disa.learn import LearnConfig, learn_round
from disa.study.play import log_trajectories
from disa.study.world import REFERENCE
from tests.support.shared import shared_model

CONFIG = LearnConfig(requests=True)
# Ads now do to shoppers what their absence did, and the other way round.
REVERSED = replace(REFERENCE, next_shown=REFERENCE.next_unshown, next_unshown=REFERENCE.next_shown)


@shared_model
def learned(requests=True):
    """A model from the reference world, trained on no log that a test evaluates on."""
    data = log_trajectories(REFERENCE, 10_000, 1000, requests=requests)
    return learn_round(None, data, LearnConfig(requests=requests, gate=False), 0).model


def true_reward(world, policy, episodes, *, requests=True, per_price=True):
    """The mean reward of a recorded trajectory when the policy is played."""
    log = log_trajectories(world, episodes, 2000, requests=requests, policy=policy, exploration=0)
    return (log.reward * (100 / log.price if per_price else 1)).sum() / len(log)


def transition_gap(estimator, target):
    return float(np.abs(estimator.transition - target.transition).sum())


def blend_rounds(model, world, seeds, episodes):
    """The model after a round of the estimator alone on a fresh log for each seed."""
    for seed in seeds:
        data = log_trajectories(world, episodes, seed)
        model = learn_round(model, data, replace(CONFIG, policy_steps=0), seed).model or model
    return model
