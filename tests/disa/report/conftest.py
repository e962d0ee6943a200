"""Logs whose true states are known, and models fitted to them."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest

from disa.estimator.parameters import Estimator
from disa.learn import LearnConfig, learn_round
from disa.model import Model
from disa.recipes.features import Features
from disa.steps import Trajectories
from disa.study.world import REFERENCE

# The three states are alike, so nothing is hidden. Clicks still depend on the scenario.
STATELESS = replace(
    REFERENCE,
    scenario_chance=((0.6, 0.4),) * 3,
    gap_chance=((0.3, 0.3, 0.4),) * 3,
    click_chance=((0.05, 0.4),) * 3,
    purchase_chance=(0.1,) * 3,
)
WORLDS = {"reference": REFERENCE, "stateless": STATELESS}


def simulate(world, count, seed, requests=True):
    """Trajectory records under random δ. Each step also names its true `state`."""
    rng = np.random.default_rng(seed)
    episodes, clock_ms = world.episodes(count, rng), np.full(count, 1_700_000_000_000)
    categories, steps = episodes.requests.category.tolist(), [[] for _ in range(count)]
    while len(episodes):
        now = episodes.requests
        clock_ms[now.episode] += now.gap_ms
        delta = rng.choice([0.1, 1.0, 10.0], len(now))
        done = episodes.apply(delta)
        cost, revenue = now.bid * done.click, now.price * done.purchase
        columns = {
            "ts": clock_ms[now.episode],
            "scenario": np.array(world.scenarios)[now.scenario],
            "shown": done.shown,
            "clicks": done.click.astype(int),
            "purchases": done.purchase.astype(int),
            "delta": delta,
            "bid": now.bid,
            "price": now.price,
            "cost": cost,
            "revenue": revenue,
            "reward": world.reward(delta, revenue, cost),
            "state": now.state,
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        for episode, row, shown in zip(now.episode.tolist(), rows, done.shown, strict=True):
            if requests or shown:
                steps[episode].append(dict(zip(columns, row, strict=True), action_id="a"))
    return [
        {"id": f"t{seed}-{n}", "user_id": f"u{n}", "category_id": f"c{category}", "steps": each}
        for n, (category, each) in enumerate(zip(categories, steps, strict=True))
        if each
    ]


def true_model(world=REFERENCE):
    """The world's own tables. Its click chance is averaged over each state's exposures."""
    exposures = np.array(world.scenario_chance) * [0.473, 0.425]  # P(shown) under random δ
    click = np.average(world.click_chance, axis=1, weights=exposures)
    purchase = click * world.purchase_chance
    emission = {
        "scenario": np.array(world.scenario_chance),
        "gap": np.array(world.gap_chance),
        "response": np.stack([1 - click, click - purchase, purchase], axis=1),
    }
    moves = np.array([world.next_unshown, world.next_shown])
    return Model(
        version=1,
        features=Features("funnel", world.scenarios, (60_000, 900_000)),
        requests=True,
        estimator=Estimator(np.array(world.start), moves, emission),
    )


@cache
def logged(world, count, seed, requests):
    records = simulate(WORLDS[world], count, seed, requests)
    return records, Trajectories.from_records(records)


@cache
def fitted(world="reference", count=6000, seed=0, requests=True, policy_steps=0, **settings):
    """A log, and the model that a first round learns from it."""
    records, data = logged(world, count, seed, requests)
    config = LearnConfig(requests=requests, policy_steps=policy_steps, **settings)
    model = learn_round(None, data, config, seed).model
    return SimpleNamespace(records=records, data=data, model=model)


@pytest.fixture(scope="session")
def lab():
    return SimpleNamespace(simulate=simulate, true_model=true_model, fitted=fitted, **WORLDS)
