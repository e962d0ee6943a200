"""The spend controller, period by period, while rivals raise their bids.

Millions of episodes are too many for the driver, so the model's own filter, policy and frontier
are played directly, with the workers' controller on the realised costs.
"""

import numpy as np

from disa.arrays import Floats
from disa.frontier import Correction, Objective
from disa.model import Model
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE, World
from disa.study.worlds import DEARER_RIVALS
from disa_client.control import SpendControl
from streams.spend.controller import observe
from streams.spend.sums import GROUPS, arm_sums

_HOLDOUT, _EXPLORATION = 0.1, 0.05
_BASELINE_EPISODES = 200_000


def spend_by_period(
    model: Model, periods: int, rise_at: int, episodes: int, seed: int, *, corrects: bool = True
) -> list[float]:
    """Treatment's expected cost per user, over that of δ = 1 among the same rivals."""
    if (frontier := model.frontier) is None:
        raise RuntimeError("the model has no frontier")
    worlds = [REFERENCE] * rise_at + [DEARER_RIVALS] * (periods - rise_at)
    manual = {each: play_plans(each, None, _BASELINE_EPISODES, 0).score.cost for each in {*worlds}}
    control, spends, rng = SpendControl(), [], np.random.default_rng(seed)

    def play(
        world: World, served: Model | None, share: float, **how: float
    ) -> tuple[Floats, float]:
        played = play_plans(world, served, round(share * episodes), rng.integers(2**32), **how)
        log = played.log
        group = np.repeat(log.users % GROUPS, log.lengths).astype(np.int64)
        sums = (np.bincount(group, money, GROUPS) for money in (log.revenue, log.cost))
        return np.column_stack(list(sums)), played.score.cost

    for period, world in enumerate(worlds):
        correction = Correction(control.spend.factor if corrects else 1.0)
        aim = frontier.aim(Objective(1.0), _EXPLORATION, correction)
        how = {"exploration": _EXPLORATION, "multiplier": aim.multiplier}
        treated, cost = play(world, model, 1 - _HOLDOUT, **how)
        arms = arm_sums(np.array([treated, play(world, None, _HOLDOUT)[0]]))
        control = observe(control, aim, arms, (1 - _HOLDOUT, _HOLDOUT), period)
        spends.append(cost / manual[world])
    return spends
