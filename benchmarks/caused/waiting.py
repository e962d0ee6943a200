"""The days that `disa assess` gives for the marketplace, and those that its gate really takes."""

from dataclasses import replace
from math import inf
from pathlib import Path

import orjson

from benchmarks.caused.direct import Trial
from disa.study.marketplace import Market
from disa.study.play import START_MS
from streams.assess.outlook import outlook
from streams.assess.tally import DAY_MS, Tally
from streams.client import ActionCache
from streams.demo.ad_server import serve_page
from streams.logs import LogFormat, SortedLog
from streams.replay.in_process import replay_in_process
from streams.settings import Settings
from streams.terminal import progress_bars
from streams.treatment import Treatment

SHOPPERS_A_DAY = 1_000
_WARM_DAYS = 6
"""Shoppers return for days, so a log starts once the traffic is steady."""
_A_ROUND, _MOST_ROUNDS = 2_000, 150
_SETTINGS = Settings()
_EVERYONE = Treatment.of(_SETTINGS, offline=True)


def ordinary_log(market: Market, seed: int, folder: Path, days: int = 14) -> Path:
    """With δ = 1 throughout."""
    total = _WARM_DAYS + days
    cohort = replace(market, arrivals_h=24 * total).shoppers(SHOPPERS_A_DAY * total, seed)
    with (path := folder / "log.jsonl").open("wb") as log:
        while len(cohort):
            served = serve_page(cohort, ActionCache().lookup, market.scenarios, 0, START_MS)
            for kind, events in served.events.items():
                for event in map(orjson.loads, events):
                    if _WARM_DAYS <= (event["ts"] - START_MS) / DAY_MS < total:
                        log.write(orjson.dumps(event | {"type": kind}) + b"\n")
    return path


def assessed_days(path: Path) -> float:
    tally = Tally(_SETTINGS)
    with SortedLog([path], LogFormat(), False, 2 * START_MS) as log:
        replay_in_process(log, _SETTINGS, {}, tally, progress_bars())
    return outlook(tally, _EVERYONE, 100).until_served or inf


def days_until_served(market: Market, seed: int) -> float:
    """The ledger is fed directly, and looked at after every 2,000 treated shoppers."""
    trial = Trial(market, seed)
    while not trial.evidence.proven and trial.rounds < _MOST_ROUNDS:
        trial.round(_A_ROUND)
    return trial.rounds * _A_ROUND / (SHOPPERS_A_DAY * _EVERYONE.shares[0])
