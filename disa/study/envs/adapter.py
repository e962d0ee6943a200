"""Any environment as a Gymnasium one, an episode at a time. Needs the `gymnasium` extra."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from disa.config import LearnConfig
from disa.study.envs.interface import Batch, Environment, money, reward

try:
    import gymnasium
except ImportError as error:
    raise ImportError("the adapter needs: pip install '.[gymnasium]' in the source") from error

Observation = NDArray[np.float32]
_LOG_LIMIT = 710.0  # above log(1 + x) for every finite x


class GymEnvironment(gymnasium.Env[Observation, np.int64]):
    """An action is an index into `config.deltas`, and the reward is in money.

    An observation is the waiting request (a one-hot of its scenario, then log(1 + x) of its gap
    in seconds, its bid and its price) and the last step's shown, click and purchase.
    """

    def __init__(self, environment: Environment, config: LearnConfig | None = None) -> None:
        self._environment, self._config = environment, config or LearnConfig()
        self._batch: Batch | None = None
        high = np.array([1] * len(environment.scenarios) + [_LOG_LIMIT] * 3 + [1] * 3, np.float32)
        self.observation_space = gymnasium.spaces.Box(np.zeros_like(high), high)
        self.action_space = gymnasium.spaces.Discrete(len(self._config.deltas))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch = self._environment.episodes(1, self.np_random)
        return self._observe(self._batch, (False, False, False)), {}

    def step(self, action: np.int64) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._batch:
            raise gymnasium.error.ResetNeeded("no episode is running: call reset()")
        if not self.action_space.contains(action):
            raise ValueError(f"an action is an index into {self._config.deltas}, not {action!r}")
        now, delta = self._batch.requests, np.take(self._config.deltas, [action])
        outcomes = self._batch.apply(delta)
        revenue, cost = money(now, outcomes)
        response = (outcomes.shown[0], outcomes.click[0], outcomes.purchase[0])
        earned = float(reward(self._config, delta, revenue, cost)[0])
        info = {"revenue": float(revenue[0]), "cost": float(cost[0])}
        return self._observe(self._batch, response), earned, bool(outcomes.done[0]), False, info

    def _observe(self, batch: Batch, response: tuple[bool, bool, bool]) -> Observation:
        now, scenarios = batch.requests, len(self._environment.scenarios)
        observation = np.zeros(scenarios + 6, np.float32)
        observation[-3:] = response
        if len(now):
            observation[now.scenario[0]] = 1
            observation[scenarios:-3] = np.log1p([now.gap_ms[0] / 1000, now.bid[0], now.price[0]])
        return observation
