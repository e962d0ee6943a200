"""Worlds unlike the reference one, to show that a method is not tuned to it."""

from dataclasses import dataclass, replace

import numpy as np

from disa.arrays import Bools, Floats
from disa.study.world import REFERENCE, Episodes, Matrix, Vector, World

# No hidden state. Boosting pays in the cheap categories, and loses in the dear ones.
FLAT = replace(
    REFERENCE,
    scenario_chance=((0.6, 0.4),) * 3,
    gap_chance=((0.3, 0.4, 0.3),) * 3,
    click_chance=((0.2, 0.25),) * 3,
    purchase_chance=(0.012,) * 3,
)
DEARER_RIVALS = replace(REFERENCE, rival_mean=(0.6, 0.9))


@dataclass(frozen=True, kw_only=True)
class Fatigue(World):
    """Not a hidden Markov model. The state is a lasting type, and gaps are log-normal.

    Each ad adds to a fatigue that fades with the clock, lowers the response and drives users off.
    A purchase does not end the episode.
    """

    start: Vector = (0.55, 0.3, 0.15)
    scenarios: tuple[str, ...] = ("home", "feed", "search")
    scenario_chance: Matrix = ((0.6, 0.3, 0.1), (0.3, 0.4, 0.3), (0.2, 0.3, 0.5))
    click_chance: Matrix = ((0.064, 0.08, 0.096), (0.2, 0.25, 0.3), (0.32, 0.4, 0.48))
    purchase_chance: Vector = (0.005, 0.04, 0.25)
    rival_mean: Vector = (0.0, 0.4, 0.8)
    continue_chance: float = 0.94
    median_gap_ms: Vector = (600_000, 240_000, 150_000)
    fading_ms: float = 900_000

    def episodes(self, count: int, rng: np.random.Generator) -> Episodes:
        return _TiringEpisodes(self, count, rng)


class _TiringEpisodes(Episodes):
    world: Fatigue

    def __init__(self, world: Fatigue, count: int, rng: np.random.Generator) -> None:
        super().__init__(world, count, rng)
        self._fatigue, self._pace = np.zeros(count), rng.normal(0, 0.4, count)

    def _responses(self) -> tuple[Floats, Floats]:
        click, purchase = super()._responses()
        fatigue = self._fatigue[self.requests.episode]
        return click * np.exp(-0.7 * fatigue), purchase * np.exp(-0.5 * fatigue)

    def _move(self, shown: Bools, purchase: Bools) -> Bools:
        world, now = self.world, self.requests
        fatigue, spread = self._fatigue[now.episode], self._rng.normal(self._pace[now.episode], 1.4)
        gap_ms = np.take(world.median_gap_ms, now.state) * np.exp(spread)
        stays = self._happens(world.continue_chance * np.exp(-0.15 * shown * fatigue))
        self._fatigue[now.episode] = (fatigue + shown) * np.exp(-gap_ms / world.fading_ms)
        staying = self._requests(now.episode[stays], now.category[stays], now.state[stays])
        self.requests = replace(staying, gap_ms=1000 + gap_ms[stays].astype(np.int64))
        return stays
