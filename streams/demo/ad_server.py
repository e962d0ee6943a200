"""A simulated shop's ad server: it looks δ up for each page, and reports what happened."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import orjson

from disa.arrays import Bools, Floats
from disa.study.experiment import Cohort
from disa.study.marketplace import Outcome
from disa_client import Choice

Fields = dict[str, Any]
LookUp = Callable[[str, int, str, int], Choice]

_CLICK_MS, _PURCHASE_MS = 2_000, 5_000
"""After their page."""


class Served(NamedTuple):
    events: dict[str, list[bytes]]
    """By kind, in the order in which they happen."""
    outcome: Outcome
    last_ms: int


def user_id(shopper: int) -> str:
    return f"u{shopper}"


def serve_page(
    cohort: Cohort,
    look_up: LookUp,
    scenarios: tuple[str, ...],
    first_shopper: int,
    start_ms: int,
    *,
    requests: bool = False,
) -> Served:
    """Every shopper who is left sees their next page."""
    page, auctions = cohort.page, {}
    delta: Floats = np.ones(page.open.shape)
    at, interest = np.nonzero(page.open)
    by_page = first_shopper + page.shopper[at], start_ms + page.ts_ms[at], page.scenario[at]
    by_ad = (each[at, interest] for each in (page.category, page.bid, page.price, page.pctr))
    columns = (column.tolist() for column in (at, interest, *by_page, *by_ad))
    for row, column, shopper, ts, place, category, bid, price, pctr in zip(*columns, strict=True):
        user, scenario = user_id(shopper), scenarios[place]
        choice = look_up(user, category, scenario, ts)
        delta[row, column] = choice.delta
        auctions[row, column] = user, ts, scenario, category, bid, price, pctr, choice
    outcome = cohort.show(delta)

    def events(happened: Bools, word: Callable[..., Fields]) -> list[bytes]:
        places = zip(*(each.tolist() for each in np.nonzero(happened)), strict=True)
        return [orjson.dumps(word(*auctions[place])) for place in places]

    reported = {
        "request": events(page.open & requests, _request),
        "impression": events(outcome.shown, _impression),
        "click": events(outcome.clicked, _click),
        "purchase": events(outcome.bought, _purchase),
    }
    last_ms = start_ms + int(page.ts_ms.max()) + _PURCHASE_MS
    return Served({kind: each for kind, each in reported.items() if each}, outcome, last_ms)


def _event(user: str, ts: int, category: int, after_ms: int = 0) -> Fields:
    return {"id": f"{ts}-{category}", "ts": ts + after_ms, "user_id": user}


def _ad(category: int, bid: float, price: float, pctr: float, choice: Choice) -> Fields:
    return {"category_id": category, "bid": bid, "price": price, "pctr": pctr, **choice._asdict()}


def _request(user: str, ts: int, scenario: str, category: int, *ad: Any) -> Fields:
    return _event(user, ts, category) | {"scenario": scenario, "candidates": [_ad(category, *ad)]}


def _impression(user: str, ts: int, scenario: str, category: int, *ad: Any) -> Fields:
    event = _event(user, ts, category)
    return event | {"scenario": scenario, "request_id": event["id"]} | _ad(category, *ad)


def _click(user: str, ts: int, _scenario: str, category: int, *_: Any) -> Fields:
    event = _event(user, ts, category, _CLICK_MS)
    return event | {"category_id": category, "impression_id": event["id"]}


def _purchase(
    user: str, ts: int, _scenario: str, category: int, _bid: float, price: float, *_: Any
) -> Fields:
    """The till does not know whether an ad came first."""
    return _event(user, ts, category, _PURCHASE_MS) | {"category_id": category, "price": price}
