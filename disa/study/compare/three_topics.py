"""The `censored` recipe as a method of the study. It is never told of a lost auction."""

from dataclasses import replace

import numpy as np

from disa.arrays import Ints
from disa.config import LearnConfig
from disa.learn import fit_estimator, train_policy
from disa.model import Model
from disa.steps import Steps
from disa.study.envs.interface import Environment
from disa.study.three_topics import PlanServer, play_plans


def learn_plans(env: Environment, episodes: int, study: LearnConfig, seed: int) -> "PlanAgent":
    """From a log of its own, explored with the deck."""
    shared = {name: getattr(study, name) for name in ("deltas", "revenue_weight", "boost_markup")}
    config = LearnConfig.for_recipe("censored", **shared)
    log = play_plans(env, None, episodes, seed, exploration=1, deltas=config.deltas).log
    model = fit_estimator(None, log, config, seed).model
    model = replace(model, policy=train_policy(model, log, config, seed).policy)
    return PlanAgent(env, model, config.deltas)


class PlanAgent:
    def __init__(self, env: Environment, model: Model, deltas: tuple[float, ...]) -> None:
        self._server = PlanServer(env.scenarios, model, deltas, 0, np.random.default_rng(0))
        self._deltas = deltas

    def reset(self, count: int) -> None:
        self._server.reset(count)

    def act(self, episode: Ints, request: Steps) -> Ints:
        delta, self._plan = self._server.look_up(episode, request.scenario, request.ts_ms)
        action: Ints = (delta[:, None] == self._deltas).argmax(axis=1)
        return action

    def note(self, episode: Ints, step: Steps) -> None:
        columns = vars(step) | {"episode": episode, "plan": self._plan, "lengths": None}
        arrays = {name: each for name, each in columns.items() if isinstance(each, np.ndarray)}
        self._server.issue({name: each[step.shown] for name, each in arrays.items()})
