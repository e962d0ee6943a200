"""Seeded, invented traffic, and the trained models that serve it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import orjson

from disa.learn import LearnConfig, learn_round
from disa.study.play import log_trajectories
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE

T0 = 1_700_000_000_000
SPAN_MS = 9_000_000
"""Under one window, so that every key is open until the end."""
SCENARIOS = tuple(f"scenario-{number}" for number in range(9))
CATEGORIES = 12_401
CANDIDATES = 20

Row = tuple[str, bytes, bytes]
"""The topic's role, the user, and the event."""


@dataclass(frozen=True)
class Workload:
    """Each user makes `steps` impressions or, with `requests`, requests of 20 categories."""

    users: int
    steps: int
    requests: bool = False

    def rows(self) -> Iterator[Row]:
        """In order of time. One impression in seven is clicked, and one click in ten buys."""
        rng, count = np.random.default_rng(0), self.users * self.steps
        users = rng.permutation(np.repeat(np.arange(self.users), self.steps)).tolist()
        times = (T0 + np.sort(rng.integers(SPAN_MS, size=count))).tolist()
        for number, (user, ts, luck) in enumerate(
            zip(users, times, rng.random(count), strict=True)
        ):
            name, key = f"{number:016x}", b"user-%d" % user
            common = {"id": name, "ts": ts, "user_id": key.decode()}
            scenario = {"scenario": SCENARIOS[number % 9]}
            shown = common | scenario | _ad(user, number)
            if self.requests:
                ads = [_ad(user + 97 * place, number) for place in range(CANDIDATES)]
                yield "requests", key, orjson.dumps(common | scenario | {"candidates": ads})
                shown["request_id"] = name
            yield "impressions", key, orjson.dumps(shown)
            feedback = common | {"category_id": shown["category_id"]}
            if luck < 1 / 7:
                click = feedback | {"ts": ts + 2_000, "impression_id": name}
                yield "clicks", key, orjson.dumps(click)
            if luck < 1 / 70:
                yield "purchases", key, orjson.dumps(feedback | {"ts": ts + 20_000})

    def names(self) -> Iterator[tuple[str, str]]:
        """Without requests, a user has one."""
        return ((f"user-{user}", str(user % CATEGORIES)) for user in range(self.users))


def _ad(category: int, number: int) -> dict[str, object]:
    price = 10.0 ** (1 + category % 3)
    return {
        "category_id": str(category % CATEGORIES),
        "item_id": str(number % 72_381),
        "bid": price * (0.02, 0.1)[category % 2],
        "price": price,
        "pctr": 0.05,
        "delta": 1.0,
        "action_id": f"{number * 2_654_435_761:016x}",
    }


@cache
def model_file(folder: Path, *, requests: bool, plans: bool = False) -> Path:
    """An estimator and a policy, trained on the reference world spread over nine scenarios."""

    def spread(table: tuple[tuple[float, ...], ...]) -> np.ndarray:
        return np.array(table)[:, np.arange(9) % 2]

    chances = spread(REFERENCE.scenario_chance)
    world = replace(
        REFERENCE,
        scenarios=SCENARIOS,
        scenario_chance=chances / chances.sum(axis=1, keepdims=True),
        click_chance=spread(REFERENCE.click_chance),
        rival_mean=spread((REFERENCE.rival_mean,))[0],
    )
    if plans:
        data = play_plans(world, None, 20_000, 0, exploration=1).log
        config = LearnConfig.for_recipe("censored", spend_target=1)
    else:
        data = log_trajectories(world, 20_000, 0, requests=requests)
        config = LearnConfig(requests=requests)
    model = learn_round(None, data, config, 0).model
    if model is None or model.policy is None:
        raise RuntimeError("the benchmark's model has no policy")
    path = folder / f"model-{requests}-{plans}.json"
    path.write_bytes(model.dumps())
    return path
