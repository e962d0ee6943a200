"""Seeded, invented traffic, and the trained models that serve it."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path

import numpy as np
import orjson

from disa.learn import LearnConfig, learn_round
from disa.study.play import log_trajectories
from disa.study.three_topics import play_plans
from disa.study.world import REFERENCE
from streams.core.local import LocalEngine
from streams.core.repartition.watermark import END_OF_TIME
from streams.core.result import Result
from streams.messages.outputs import encode
from streams.models.files import read_model
from streams.serde.events import parse
from streams.serving import resolve
from streams.settings import load

T0 = 1_700_000_000_000
SPAN_MS = 9_000_000
"""Under one window, so that every key is open until the end."""
SCENARIOS = tuple(f"scenario-{number}" for number in range(9))
CATEGORIES = 12_401
CANDIDATES = 20
WINDOW_MS = 10_800_000
_RETURNS = 0.05
"""Of the gaps between a key's steps: those that are longer than a window."""
MAX_DELAY_MS = 25_000
_SCATTER = 0x9E3779B97F4A7C15
"""Odd, so that ids stay distinct and compress no better than real ones."""

Row = tuple[str, bytes, bytes]
"""The topic's role, the user, and the event."""


@dataclass(frozen=True)
class Workload:
    """Each user makes `steps` impressions or, with `requests`, requests of 20 categories."""

    users: int
    steps: int
    requests: bool = False

    def rows(self, model: Path) -> Iterable[Row]:
        """Nearly in order of time: 1% come up to 25 s late, and another 1% come twice."""
        return _rows(self, model)

    def times(self, rng: np.random.Generator) -> list[list[int]]:
        """By key, those of its steps."""
        times = T0 + np.sort(rng.integers(SPAN_MS, size=(self.users, self.steps)), axis=1)
        return list(times.tolist())

    def keys(self, rng: np.random.Generator) -> list[tuple[int, int]]:
        """Each one's user and category."""
        return [(user, user) for user in range(self.users)]

    def names(self) -> Iterator[tuple[str, str]]:
        """Without requests, a user has one."""
        return ((f"user-{user}", str(user % CATEGORIES)) for user in range(self.users))


@dataclass(frozen=True)
class ShopWorkload(Workload):
    """A real shop's shape. `users` counts keys, which open and seal all the time.

    Half of the trajectories have one step, and the longest a hundred; the mean is about 2.3, as in
    the Taobao log. A shopper has three categories, of Zipf popularity, and some come back.
    """

    steps: int = 0
    windows: int = 8
    usual_gap_ms: int = 45_000

    def times(self, rng: np.random.Generator) -> list[list[int]]:
        lengths = np.minimum(rng.pareto(2.2, self.users) * 2.3, 99).astype(int) + 1
        gaps = rng.lognormal(np.log(self.usual_gap_ms), 1.3, lengths.sum()).clip(
            1_000, WINDOW_MS / 2
        )
        gaps += (rng.random(len(gaps)) < _RETURNS) * rng.uniform(1.1, 2, len(gaps)) * WINDOW_MS
        starts = T0 + rng.integers(self.windows * WINDOW_MS, size=self.users)
        by_key = zip(starts, np.split(gaps.astype(int), lengths.cumsum()[:-1]), strict=True)
        return [(start + own.cumsum() - own[0]).tolist() for start, own in by_key]

    def keys(self, rng: np.random.Generator) -> list[tuple[int, int]]:
        popularity = 1 / np.arange(1, CATEGORIES + 1)
        categories = rng.choice(CATEGORIES, self.users, p=popularity / popularity.sum()).tolist()
        taken: set[tuple[int, int]] = set()
        for number, category in enumerate(categories):
            user = number // 3
            while (user, category) in taken:
                category += 1  # noqa: PLW2901
            taken.add((user, category))
        return sorted(taken)


class _AdServer:
    """Reports the actions that the engine issues for its events, as a real one would."""

    def __init__(self, workload: Workload, model: Path) -> None:
        self._actions: dict[bytes | None, bytes] = {}
        settings = load(requests=workload.requests)
        self._engine = LocalEngine(
            settings, read_model(model), lambda done: self._actions.update(done.records["actions"])
        )
        if (serving := resolve(settings, read_model(model), offline=True)).issues_plans:
            self._engine.serve(serving)  # with the experiment, as by default

    def ad(self, user: str, category: int, number: int, ts: int) -> dict[str, object]:
        price, category_id = 10.0 ** (1 + category % 3), str(category % CATEGORIES)
        ad = {"category_id": category_id, "item_id": str(number % 72_381)}
        money = {"bid": price * (0.02, 0.1)[category % 2], "price": price, "pctr": 0.05}
        if (newest := self._actions.get(orjson.dumps([user, category_id]))) is None:
            return {**ad, **money, "delta": 1.0}
        if (action := orjson.loads(newest))["expires_at"] < ts:
            return {**ad, **money, "delta": 1.0}
        gap = bisect_right(action["gap_edges_ms"], ts - action["ts"])
        delta = action["plan"][SCENARIOS[number % 9]][gap]
        return {**ad, **money, "delta": delta, "action_id": action["id"]}

    def send(self, rows: list[Row], watermark: int) -> None:
        events = [parse(role[:-1], value, END_OF_TIME) for role, _, value in rows]
        self._engine.run(events, watermark, Result())


@cache
def _rows(workload: Workload, model: Path) -> list[Row]:
    """Every key's first step is made and served, then every key's second, and so on."""
    rng, server, timed, numbers = np.random.default_rng(0), _AdServer(workload, model), [], count()
    left = list(zip(workload.keys(rng), workload.times(rng), strict=True))
    while left:
        made = [
            each
            for (key, times), luck in zip(left, rng.random(len(left)), strict=True)
            for each in _step(workload, server, key, next(numbers), times[0], luck)
        ]
        if left := [(key, times[1:]) for key, times in left if times[1:]]:
            server.send([row for _, row in made], min(times[0] for _, times in left))
        timed += made
    due = np.array([ts for ts, _ in timed])
    luck, delay = rng.random(len(due)), rng.integers(1, MAX_DELAY_MS, size=len(due))
    repeated = np.flatnonzero(luck > 0.99)
    arrival = np.concatenate([due + delay * (luck < 0.01), (due + delay)[repeated]])
    places = np.concatenate([np.arange(len(due)), repeated])[arrival.argsort(kind="stable")]
    return [timed[place][1] for place in places.tolist()]


def _step(
    workload: Workload, server: _AdServer, key: tuple[int, int], number: int, ts: int, luck: float
) -> Iterator[tuple[int, Row]]:
    """One impression in seven is clicked, and one click in ten buys."""
    name, user_id, category = f"{number * _SCATTER % 2**64:016x}", f"user-{key[0]}", key[1]
    common = {"id": name, "ts": ts, "user_id": user_id}
    scenario = {"scenario": SCENARIOS[number % 9]}
    shown = common | scenario | server.ad(user_id, category, number, ts)
    feedback = common | {"category_id": shown["category_id"]}
    events = []
    if workload.requests:
        ads = [server.ad(user_id, category + 97 * place, number, ts) for place in range(CANDIDATES)]
        events.append(("requests", ts, common | scenario | {"candidates": ads}))
        shown["request_id"] = name
    events.append(("impressions", ts, shown))
    if luck < 1 / 7:
        events.append(("clicks", ts + 2_000, feedback | {"impression_id": name}))
    if luck < 1 / 70:
        events.append(("purchases", ts + 20_000, feedback))
    for role, at, event in events:
        yield at, (role, user_id.encode(), encode(event | {"ts": at}))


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
