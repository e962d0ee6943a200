"""A simulated ad system on the driver: the product's own actions in, its own trajectories out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import orjson

from benchmarks.caused.driven import open_driver
from disa.model import Model
from disa.steps import Trajectories
from disa.study.play import START_MS, Score
from disa.study.three_topics import expected_money
from disa.study.world import World
from streams import Driver
from streams.client import ActionCache
from streams.learner.buffer import run_round
from streams.settings import load

_ARRIVALS_MS = 5 * 86_400_000
_AT_ONCE = 10_000


def records(world: World, episodes: int, seed: int, **settings: Any) -> Iterator[dict[str, Any]]:
    """What a new deployment records. With `late_s`, feedback takes that long on average."""
    for _, sealed in _play(world, None, episodes, seed, settings):
        yield from sealed()


def logged(world: World, episodes: int, seed: int, **settings: Any) -> Trajectories:
    return Trajectories.from_records(records(world, episodes, seed, **settings))


def trained(log: Trajectories, seed: int, **settings: Any) -> Model:
    """As by `disa train`."""
    result = run_round(None, log, load(**{"spend_target": "none"} | settings), seed)
    if result.model is None:
        raise RuntimeError(result.report["reason"])
    return result.model


def scored(world: World, model: Model, episodes: int, seed: int, **settings: Any) -> Score:
    """With exploration off and no holdout. Money is as expected of each auction's true chances."""
    settings |= {"exploration": 0, "holdout": 0, "spend_target": "none"}
    money = np.concatenate([each for each, _ in _play(world, model, episodes, seed, settings)])
    reward, revenue, cost = money.mean(axis=0).tolist()
    return Score(reward, revenue, cost, float(money[:, 0].std() / np.sqrt(len(money))))


def _play(
    world: World, model: Model | None, episodes: int, seed: int, settings: dict[str, Any]
) -> Iterator[tuple[Any, Any]]:
    """For each batch of episodes: their money, and a function that seals their trajectories."""
    rng, late_s = np.random.default_rng(seed), settings.pop("late_s", 0)
    for first in range(0, episodes, _AT_ONCE):
        with open_driver(model, **settings) as driver:
            count, requests = min(_AT_ONCE, episodes - first), settings.get("requests", False)
            money = _play_batch(world, driver, first, count, requests, late_s, rng)

            def sealed(driver: Driver = driver) -> list[dict[str, Any]]:
                driver.advance(2**53)
                return driver.read("trajectories")

            yield money, sealed


def _play_batch(
    world: World,
    driver: Driver,
    first: int,
    count: int,
    requests: bool,
    late_s: float,
    rng: np.random.Generator,
) -> Any:
    going, cache, money = world.episodes(count, rng), ActionCache(), np.zeros((count, 3))
    clock_ms = START_MS + rng.integers(_ARRIVALS_MS, size=count)
    for record in driver.control:
        cache.put_control(*record)
    feedback: list[tuple[str, int, dict[str, Any]]] = []

    def deliver(until_ms: Any) -> None:
        """The feedback that has happened by each episode's time, and the actions that follow."""
        due = [each for each in feedback if each[2]["ts"] <= until_ms[each[1]]]
        feedback[:] = [each for each in feedback if each[2]["ts"] > until_ms[each[1]]]
        for kind in ("click", "purchase"):
            driver.send(kind, [orjson.dumps(event) for sort, _, event in due if sort == kind])
        newest = {(a["user_id"], a["category_id"]): a for a in driver.read("actions")}
        for key, action in newest.items():
            cache.put_action(orjson.dumps(key), orjson.dumps(action))

    while len(going):
        now = going.requests
        clock_ms[now.episode] += now.gap_ms
        deliver(clock_ms)
        columns = (first + now.episode, now.category, now.scenario, clock_ms[now.episode])
        auctions = []
        for user, category, place, ts, bid, price in zip(
            *(each.tolist() for each in (*columns, now.bid, now.price)), strict=True
        ):
            scenario = world.scenarios[place]
            delta, action = cache.lookup(user, category, scenario, ts)
            event = {"id": f"{user}-{ts}", "ts": ts, "user_id": user, "scenario": scenario}
            ad = {"category_id": category, "bid": bid, "price": price}
            auctions.append((event, ad | {"delta": delta, "action_id": action}))
        deltas = np.array([ad["delta"] for _, ad in auctions])
        money[now.episode] += expected_money(going, deltas)
        outcomes = going.apply(deltas)
        if requests:
            driver.send("request", [orjson.dumps(e | {"candidates": [ad]}) for e, ad in auctions])
        shown = (auctions[at] for at in np.flatnonzero(outcomes.shown))
        driver.send(
            "impression", [orjson.dumps(e | ad | {"request_id": e["id"]}) for e, ad in shown]
        )
        for at in np.flatnonzero(outcomes.click):
            event, ad = auctions[at]
            event |= {"category_id": ad["category_id"], "impression_id": event["id"]}
            for kind in ("click", "purchase")[: 1 + outcomes.purchase[at]]:
                event = event | {"ts": event["ts"] + int(1000 * min(rng.exponential(late_s), 3600))}
                feedback.append((kind, now.episode[at], event))
    deliver(np.full(count, np.inf))
    return money
