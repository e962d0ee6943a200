"""Each case runs once for a seed, and gives its figures by name. Changes are in per cent."""

import os
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.caused.direct import CONFIG, PILOT, Trial, manual, pilot
from benchmarks.caused.driven import DrivenShop, open_driver
from benchmarks.caused.hillstrom import Customers
from benchmarks.caused.waiting import assessed_days, days_until_served, ordinary_log
from disa.arrays import Floats
from disa.causal.ledger import Ledger
from disa.learn import learn_round
from disa.study.experiment import Shop, WorldShop, run_experiment
from disa.study.marketplace import MARKETPLACE, PLACEBO
from disa.study.world import REFERENCE

Figures = dict[str, float]

_LOG, _ROUNDS = 100_000, 10
OTHER_MARKETS = {
    "weak ads": replace(MARKETPLACE, click_lift=0.5, view_lift=0.03, seed=1),
    "few categories": replace(MARKETPLACE, categories=12, unmoved_share=0.2, seed=2),
    "many categories": replace(MARKETPLACE, categories=600, interests=4, slots=3, seed=3),
    "cheap boosts": replace(MARKETPLACE, rival_spread=1.8, fatigue=0.2, seed=4),
    "dear boosts": replace(MARKETPLACE, slots=1, rival_spread=0.5, bid_share=0.05, seed=5),
}


def driven(seed: int) -> Figures:
    """Default settings but no holdout. What it serves at the end is judged on fresh shoppers."""
    with open_driver(holdout=0) as driver:
        shop, money, base, served_from = DrivenShop(MARKETPLACE, driver), [], [], np.nan
        for number, count in enumerate([PILOT, *[_LOG // 5] * 5]):
            money.append(shop.play(count, cohort_seed := 1_000 * seed + number))
            base.append(manual(MARKETPLACE, count, cohort_seed))
            if (forecast := driver.learn()["forecast"])["served"]:
                served_from = np.fmin(served_from, forecast["purchases"])
            for output in ("rewards", "trajectories"):
                driver.read(output)
    evidence, name = driver.model and driver.model.evidence, "marketplace, 100,000, driven"
    change = (
        Trial(MARKETPLACE, seed, driver.model, evidence=evidence).truth()
        if evidence
        else np.zeros(2)
    )
    return {
        **_changes(name, change * forecast["served"]),
        **{f"{name}: forecast {part}": 100 * at for part, at in forecast["revenue"].items()},
        **_changes(f"{name}, all along the way", np.sum(money, 0) / np.sum(base, 0) - 1),
        f"{name}: purchases when first served": served_from,
        f"{name}: still experimenting": 100 * evidence.share if evidence else 100,
    }


def million(seed: int) -> Figures:
    return _both_scopes("marketplace, 1,000,000", MARKETPLACE, 1_000_000, seed)


def reference(seed: int) -> Figures:
    return _both_scopes("reference, 250,000", WorldShop(REFERENCE), 250_000, seed)


def second_price(seed: int) -> Figures:
    """The learner is told only what each click cost, and no spend controller helps it."""
    shop, count = replace(MARKETPLACE, second_price=True), 30_000
    trial, name = Trial(shop, seed), "second price, 300,000"
    costs = [
        trial.round(count)[1] / manual(shop, count, trial.cohort_seed)[1] for _ in range(_ROUNDS)
    ]
    return _changes(name, trial.truth(count=_LOG)) | {
        f"{name}: served": trial.evidence.proven,
        f"{name}: the experiment's cost": float(np.mean(costs[1:])),
    }


def waiting(seed: int) -> Figures:
    """With 1,000 shoppers a day, all treated but for the holdout."""
    with tempfile.TemporaryDirectory() as folder:
        foretold = assessed_days(ordinary_log(MARKETPLACE, seed, Path(folder)))
    return {
        "days until served: by disa assess": foretold,
        "days until served: in truth": days_until_served(MARKETPLACE, seed),
    }


def _both_scopes(name: str, shop: Shop, count: int, seed: int) -> Figures:
    trial, figures = Trial(shop, seed, pilot(shop, seed)).run(count, 2 * _ROUNDS), {}
    for scope in ("total", "category"):
        forecast = trial.verdict(spend_scope=scope).forecast
        figures |= _changes(f"{name}, {scope}", trial.truth(by_category=scope == "category"))
        figures[f"{name}, {scope}: served"] = forecast.served
        figures[f"{name}, {scope}: forecast"] = 100 * (
            (forecast.revenue and forecast.revenue.value) or 0
        )
    constant = replace(trial, model=None)
    constant.evidence = constant.verdict()
    return figures | _changes(f"{name}, total, without beliefs", constant.truth())


def intervals(seed: int) -> Figures:
    """Twenty logs, which share one θ."""
    held = served = 0
    for log in range(20):
        trial = Trial(MARKETPLACE, 100 * (seed + 1) + log, pilot(MARKETPLACE, seed)).run(_LOG, 5)
        served += trial.evidence.forecast.served
        if forecast := trial.verdict(gate=False).forecast.revenue:
            held += forecast.low <= trial.truth(count=_LOG)[0] <= forecast.high
    return {"20 logs: the interval holds the truth": held, "20 logs: served": served}


def placebo(seed: int) -> Figures:
    """Thirty logs, which share one θ."""
    served, costs, count = 0, [], _LOG // _ROUNDS
    for log in range(30):
        trial, looks = Trial(PLACEBO, 100 * (seed + 1) + log, pilot(PLACEBO, seed)), []
        for _ in range(_ROUNDS):
            looks.append((trial.round(count)[1], trial.evidence.forecast.served))
        costs.append(sum(cost for cost, _ in looks) / manual(PLACEBO, 10 * _LOG, 0)[1] * 10)
        served += any(was_served for _, was_served in looks)
    return {"placebo, 30 logs: ever served": served, "placebo: the dearest log's cost": max(costs)}


def hillstrom(seed: int) -> Figures:
    """Twenty splits. HILLSTROM names the CSV file."""
    customers, found = Customers.read(Path(os.environ["HILLSTROM"])), []
    mailed = customers.mailed
    for split in range(20):
        rng = np.random.default_rng([seed, split])
        seen, unseen = np.array_split(rng.permutation(len(mailed)), 2)
        evidence = customers.evidence(seen, mailed, rng)
        sham = customers.evidence(np.flatnonzero(~mailed), rng.random(len(mailed)) < 0.5, rng)
        found.append([*customers.judged(evidence, unseen), evidence.proven, sham.proven])
    table = np.array(found)
    served = dict(zip(("served", "placebos served"), table[:, 2:].sum(axis=0), strict=True))
    changes = _changes("Hillstrom, 20 splits", np.median(table[:, :2], axis=0))
    return changes | {f"Hillstrom, 20 splits: {name}": count for name, count in served.items()}


def wide(seed: int) -> Figures:
    """A whole round, θ and its plans included, on 12,000 categories."""
    shop, ledger = replace(MARKETPLACE, categories=12_000), Ledger()
    trial = Trial(shop, seed, live := pilot(shop, seed), ledger).run(900_000, 9)
    log = run_experiment(shop, trial.design, live, ledger, 20_000, seed, logged=True).log
    started_s = time.perf_counter()
    if log and (model := learn_round(live, log, CONFIG, seed, ledger=ledger).model):
        trial.model, trial.evidence = model, model.evidence or trial.evidence
    stored = len(ledger.dumps())
    return {
        "12,000 categories: a round's seconds": time.perf_counter() - started_s,
        "12,000 categories: the process's MB": resource.getrusage(resource.RUSAGE_SELF)[2] / 1024,
        "12,000 categories: the stored ledger's MB": stored / 2**20,
    } | _changes("12,000 categories, 920,000", trial.truth())


def others(seed: int) -> Figures:
    """Markets with other numbers, with 300,000 shoppers and no beliefs."""
    figures = {}
    for name, market in OTHER_MARKETS.items():
        trial = Trial(market, seed)
        costs = [
            trial.round(30_000)[1] / manual(market, 30_000, trial.cohort_seed)[1]
            for _ in range(_ROUNDS)
        ]
        forecast = trial.verdict(gate=False).forecast.revenue
        figures |= _changes(name, trial.truth(count=_LOG)) | {
            f"{name}: forecast": 100 * forecast.value if forecast else np.nan,
            f"{name}: served": trial.evidence.proven,
            f"{name}: the experiment's dearest round": max(costs),
        }
    return figures


def _changes(name: str, change: Floats) -> Figures:
    return {f"{name}: revenue": 100 * change[0], f"{name}: spend": 100 * change[1]}


CASES = (
    driven,
    million,
    reference,
    second_price,
    waiting,
    intervals,
    placebo,
    hillstrom,
    wide,
    others,
)
