"""What real traffic has and the reference world lacks, one trait at a time.

Only late feedback needs the driver. The other logs are played directly, and then altered.
"""

from dataclasses import replace

import numpy as np

from benchmarks.gains.cases import Figures, Size, share
from benchmarks.gains.driven import logged, scored, trained
from disa.arrays import first_rows
from disa.steps import Trajectories
from disa.study.play import score
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE, World

_HOUR_MS = 3_600_000
_SPLITS = (0.6, 0.25, 0.1, 0.05), (0.5, 0.25, 0.15, 0.07, 0.03)
_PARENT = [0] * len(_SPLITS[0]) + [1] * len(_SPLITS[1])

NINE_SCENARIOS = replace(
    REFERENCE,
    scenarios=tuple(f"s{number}" for number in range(9)),
    scenario_chance=tuple(
        tuple(chance * part for chance, parts in zip(row, _SPLITS, strict=True) for part in parts)
        for row in REFERENCE.scenario_chance
    ),
    click_chance=tuple(tuple(row[parent] for parent in _PARENT) for row in REFERENCE.click_chance),
    rival_mean=(0.2, -0.2, 0.6, 0.2, 0.5, 0.1, 0.9, 0.5, 0.5),
)
_PRICES = np.geomspace(5, 500, 200)
CONTINUOUS_RATIOS = replace(
    REFERENCE,
    prices=tuple(_PRICES),
    bids=tuple(_PRICES * np.random.default_rng(0).permutation(np.geomspace(0.005, 0.8, 200))),
)


def explored(world: World, episodes: int, seed: int, applied: float = 1.0) -> Trajectories:
    return play_plans(world, None, episodes, seed, exploration=1, applied=applied).log


def still_open(log: Trajectories, hours: float = 8) -> Trajectories:
    """The keys arrive over these hours, and only what has ended by then is in the log."""
    keys, key = np.unique(log.keys, return_inverse=True)
    starts_ms = np.full(len(keys), np.iinfo(np.int64).max)
    np.minimum.at(starts_ms, key, log.ts_ms[first_rows(log.lengths)])
    shifts_ms = (keys % int(hours * _HOUR_MS)).astype(np.int64) - starts_ms
    log = replace(log, ts_ms=log.ts_ms + np.repeat(shifts_ms[key], log.lengths))
    return log.take(log.ts_ms[log.lengths.cumsum() - 1] <= hours * _HOUR_MS)


def coming_back(log: Trajectories) -> Trajectories:
    """Each key has three of the episodes, about a week apart."""
    _, key = np.unique(log.keys, return_inverse=True)
    shifts_ms, keys = key % 3 * 7 * 24 * _HOUR_MS, (key // 3).astype(np.uint64)
    ts_ms = log.ts_ms + np.repeat(shifts_ms, log.lengths)
    return replace(log, ts_ms=ts_ms, key_hash=keys, user_hash=keys)


def real_traffic(size: Size, seed: int) -> Figures:
    figures = {}
    logs = {
        "trajectories still open": still_open(explored(REFERENCE, size.logged, seed)),
        "users who come back": coming_back(explored(REFERENCE, size.logged, seed)),
        "half the actions applied": explored(REFERENCE, size.logged, seed, applied=0.5),
    }
    for name, log in logs.items():
        played = play_plans(REFERENCE, trained(log, seed), 100_000, 100 + seed)
        figures[f"{name}: share of the optimal gain, %"] = share(played.score)
    model = trained(logged(REFERENCE, size.logged, seed, late_s=120), seed)
    late = scored(REFERENCE, model, size.scored, 100 + seed, late_s=120)
    figures["feedback two minutes late: share of the optimal gain, %"] = share(late)
    for name, world in (("nine scenarios", NINE_SCENARIOS), ("any bid/price", CONTINUOUS_RATIOS)):
        model = trained(explored(world, size.logged, seed), seed)
        figures[f"{name}: score"] = play_plans(world, model, 100_000, 100 + seed).score.reward
        figures[f"{name}: the best constant's score"] = best_constant(world)
    return figures


def best_constant(world: World, episodes: int = 100_000) -> float:
    return max(score(world, delta, episodes, 0, requests=False).reward for delta in (0.1, 1, 10))
