"""A trained model of the censored recipe, and its log."""

from functools import cache

from disa.learn import LearnConfig, learn_round
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE
from tests.support.paths import FIXTURES
from tests.support.shared import shared_model

CONFIG = LearnConfig.for_recipe("censored")
MODEL = FIXTURES / "model-v2.json"
"""Trained on the reference world, with `spend_target = 1` and a default plan."""


@cache
def explored(episodes=15_000, seed=0):
    return play_plans(REFERENCE, None, episodes, seed, exploration=1).log


@shared_model
def planned():
    return learn_round(None, explored(), CONFIG, 0).model
