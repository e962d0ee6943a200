"""The whole loop on a `Driver` and an `ActionCache`, as a team would close it."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from disa.arrays import Floats
from disa.model import Model
from disa.study.experiment import Shop
from disa.study.play import START_MS
from streams import Driver
from streams.client import ActionCache
from streams.demo.ad_server import serve_page

_SEALED_MS = 4 * 3_600_000


@contextmanager
def open_driver(model: Model | None = None, **settings: Any) -> Iterator[Driver]:
    with tempfile.TemporaryDirectory() as folder:
        config, path = Path(folder, "disa.toml"), Path(folder, "model.json")
        lines = (f"{name} = {orjson.dumps(value).decode()}\n" for name, value in settings.items())
        config.write_text("".join(lines))
        path.write_bytes(model.dumps() if model else b"")
        yield Driver(config, path if model else None)


class DrivenShop:
    """Cohorts come one after the other. An ad server that is not `aware` ignores the deal."""

    def __init__(
        self, shop: Shop, driver: Driver, *, requests: bool = False, aware: bool = True
    ) -> None:
        self.driver, self.shoppers = driver, 0
        self._shop, self._requests, self._aware = shop, requests, aware
        self._now_ms = START_MS

    def play(self, count: int, seed: int) -> Floats:
        """The cohort's expected revenue and cost."""
        driver, cache, truth = self.driver, ActionCache(), np.zeros(2)
        for record in driver.control if self._aware else ():
            cache.put_control(*record)
        cohort, place = self._shop.shoppers(count, seed), (self.shoppers, self._now_ms)
        while len(cohort):
            served = serve_page(
                cohort, cache.lookup, self._shop.scenarios, *place, requests=self._requests
            )
            for kind, events in served.events.items():
                driver.send(kind, events)
            newest = {(a["user_id"], a["category_id"]): a for a in driver.read("actions")}
            for key, action in newest.items():
                cache.put_action(orjson.dumps(key), orjson.dumps(action))
            truth += served.outcome.expected_revenue.sum(), served.outcome.expected_cost.sum()
            self._now_ms = max(self._now_ms, served.last_ms + _SEALED_MS)
        driver.advance(self._now_ms - 1)
        self.shoppers += count
        return truth
