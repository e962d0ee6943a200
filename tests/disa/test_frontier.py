"""From an objective to a multiplier, and from that to each user's."""

import numpy as np
import pytest

from disa.frontier import Correction, Frontier, Objective
from disa.learn import LearnConfig

FRONTIER = Frontier(
    multipliers=np.array([0.5, 1.0, 2.0, 4.0]),
    exploration=np.array([0.0, 1.0]),
    spend=np.array([[1.8, 1.4, 0.6, 0.3], [1.2] * 4]),
    revenue=np.array([[2.0, 1.8, 1.2, 0.3], [1.0] * 4]),
    roas=2.0,
)


@pytest.mark.parametrize("target", [0.4, 1.0, 1.7])
def test_users_are_split_so_that_spend_meets_the_target(target):
    aim = FRONTIER.aim(Objective(target), 0)
    theirs = FRONTIER.split(aim.multiplier, np.arange(1000) / 1000)
    spend = FRONTIER.spend[0, FRONTIER.multipliers.searchsorted(theirs)].mean()
    assert (spend, aim.spend) == pytest.approx((target, target), abs=0.01)
    assert aim.obstacle is None


def test_exploration_and_the_correction_count_towards_the_target():
    plain = FRONTIER.aim(Objective(1.0), 0)
    exploring = FRONTIER.aim(Objective(1.0), 0.5)
    assert exploring.multiplier > plain.multiplier
    assert exploring.spend == pytest.approx(1, abs=0.01)
    assert FRONTIER.aim(Objective(1.0), 0, Correction(1.25)).spend == pytest.approx(0.8, abs=0.01)


def test_the_tighter_of_target_and_floor_decides():
    assert FRONTIER.aim(Objective(1.4, min_roas=3.5), 0).roas == pytest.approx(3.5, abs=0.02)
    assert FRONTIER.aim(Objective(1.0, min_roas=1.0), 0).spend == pytest.approx(1, abs=0.01)


def test_a_floor_alone_spends_no_more_than_the_reward_would():
    objective = LearnConfig(requests=True, min_roas=0.1, revenue_weight=1.2).objective
    assert FRONTIER.aim(objective, 0).multiplier == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("objective", "spend", "words"),
    [
        (Objective(0.1), 0.3, "spend cannot be brought below 0.30"),
        (Objective(3.0), 1.8, "spend above 1.80 buys no more revenue"),
        (Objective(2.0, min_roas=9), 0.6, "cannot be brought above 4.00"),
    ],
)
def test_what_cannot_be_reached_is_named(objective, spend, words):
    aim = FRONTIER.aim(objective, 0)
    assert aim.spend == pytest.approx(spend)
    assert words in aim.obstacle


@pytest.mark.parametrize("others", [{"requests": False}, {"recipe": "paper", "requests": True}])
def test_a_recipe_that_cannot_aim_refuses_a_target(others):
    with pytest.raises(ValueError, match="spend_target must be"):
        LearnConfig(spend_target=1, **others)
