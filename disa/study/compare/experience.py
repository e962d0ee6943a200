"""A log as the baselines learn from it."""

from dataclasses import dataclass

import numpy as np

from disa.arrays import Bools, Floats, Ints, first_rows
from disa.config import LearnConfig
from disa.method_table import method_of
from disa.steps import Trajectories
from disa.study.compare.observers import Observer, observe_log
from disa.transitions import action_index


@dataclass(frozen=True, kw_only=True, eq=False)
class Experience:
    """One row a step, with trajectories end to end. `chosen` lists the steps that had a choice.

    The reward is the recipe's training reward, scaled to a root mean square of 1.
    """

    lengths: Ints
    seen: Floats
    action: Ints
    actions: int
    reward: Floats
    last: Bools
    chosen: Ints

    @classmethod
    def of(cls, log: Trajectories, observer: Observer, config: LearnConfig) -> "Experience":
        reward = log.reward / log.price if method_of(config.recipe).recipe.per_price else log.reward
        first = np.zeros(len(reward), bool)
        first[first_rows(log.lengths)] = True
        return cls(
            lengths=log.lengths,
            seen=observe_log(observer, log),
            action=action_index(log.delta, config.deltas),
            actions=len(config.deltas),
            reward=(reward / (np.sqrt(np.square(reward).mean()) or 1)).astype(np.float32),
            last=np.roll(first, -1),
            chosen=np.flatnonzero(~first),
        )
