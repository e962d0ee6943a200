"""An environment made from a log: its requests come again, and the simulator answers them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from disa.arrays import Bools, Floats, Ints, first_rows
from disa.steps import AD_COLUMNS, Steps
from disa.study.envs.interface import RequestsWithAds
from disa.study.envs.simulator import UNROLLED_STEPS, History, Simulator, request_inputs
from disa.study.world import Outcomes, Requests


@dataclass(frozen=True, eq=False)
class Learned:
    """An episode is the first 25 requests of a logged trajectory, and a purchase ends it.

    No log says what another δ would have won, so the auction is assumed: the ad is shown when
    log δ exceeds a normal draw. `price` and `bid` stand in where a step has none.
    """

    log: Steps
    simulator: Simulator
    price: float = 100.0
    bid: float = 5.0
    rival_mean: float = 0.2
    rival_deviation: float = 1.0

    @property
    def scenarios(self) -> tuple[str, ...]:
        return self.log.scenario_names

    @cached_property
    def inputs(self) -> Floats:
        return request_inputs(self.log, self.simulator.scenarios)

    def episodes(self, count: int, rng: np.random.Generator) -> "Replays":
        return Replays(self, count, rng)


class Replays:
    """Where the log holds only impressions, a lost auction leaves no trace in the LSTM either."""

    requests: Requests

    def __init__(self, env: Learned, count: int, rng: np.random.Generator) -> None:
        self._env, self._rng, self._knows_lost = env, rng, not env.log.shown.all()
        chosen = rng.integers(len(env.log), size=count)
        self._row = first_rows(env.log.lengths)[chosen]
        self._end = self._row + np.minimum(env.log.lengths[chosen], UNROLLED_STEPS)
        self._memory = env.simulator.start(count)
        self._position, self._last_ms = np.zeros((2, count), np.int64)
        self._last_shown, self._last_clicked = np.zeros((2, count), bool)
        self._ask(np.arange(count), np.zeros(count, np.int64))

    def __len__(self) -> int:
        return len(self.requests)

    def apply(self, delta: Floats) -> Outcomes:
        """One draw decides both responses: each keeps its chance, and they overlap all they can."""
        env, episode = self._env, self.requests.episode
        shown = delta > np.exp(self._rng.normal(env.rival_mean, env.rival_deviation, len(episode)))
        seen, chances = shown | self._knows_lost, np.zeros((len(episode), 2))
        chances[seen] = self._advance(episode[seen])
        click, purchase = shown & (self._rng.random(len(episode)) < chances.T)
        self._remember(episode[seen], shown[seen], click[seen])
        self._row[episode] += 1
        stays = ~purchase & (self._row[episode] < self._end[episode])
        rows = self._row[episode[stays]]
        self._ask(episode[stays], np.maximum(env.log.ts_ms[rows] - env.log.ts_ms[rows - 1], 0))
        return Outcomes(shown=shown, click=click, purchase=purchase, done=~stays)

    def _advance(self, episode: Ints) -> Floats:
        env, rows, position = self._env, self._row[episode], self._position[episode]
        gap_ms = np.where(position > 0, env.log.ts_ms[rows] - self._last_ms[episode], 0)
        history = History(position, gap_ms, self._last_shown[episode], self._last_clicked[episode])
        inputs = np.hstack([env.inputs[rows], history.inputs()])
        chances, self._memory[episode] = env.simulator.step(inputs, self._memory[episode])
        return chances

    def _remember(self, episode: Ints, shown: Bools, click: Bools) -> None:
        self._position[episode] += 1
        self._last_ms[episode] = self._env.log.ts_ms[self._row[episode]]
        self._last_shown[episode], self._last_clicked[episode] = shown, click

    def _ask(self, episode: Ints, gap_ms: Ints) -> None:
        env, log, rows = self._env, self._env.log, self._row[episode]
        price = np.where(log.price[rows] > 0, log.price[rows], env.price)
        unknown = np.full(len(rows), -1)
        self.requests = RequestsWithAds(
            episode=episode,
            scenario=log.scenario[rows],
            gap_ms=gap_ms,
            category=unknown,
            bid=np.where(log.bid[rows] > 0, log.bid[rows], env.bid),
            price=price,
            state=unknown,
            ads=np.full((len(rows), len(AD_COLUMNS)), np.nan) if log.ads is None else log.ads[rows],
        )
