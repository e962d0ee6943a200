"""Adds up what a replay publishes, in memory that does not grow with the log."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from msgspec import structs

from streams.learner.buffer import ReplayBuffer
from streams.ops.monitor.audience import Audience, user_hash
from streams.ops.monitor.experiment import Paid, decode_reward
from streams.ops.monitor.power import Traffic
from streams.settings import Settings

DAY_MS = 86_400_000
_MINUTE_MS = 60_000
_STRAY_SHARE = 0.005
"""Of the events at either end of the log. A few wrong clocks must not stretch it."""
_KEPT_CROWDS = 1_000


@dataclass
class Amounts:
    """Of clicks or of purchases."""

    count: int = 0
    stated: int = 0
    """Those with an amount above 0."""
    total: float = 0.0
    squares: float = 0.0

    def add(self, amount: float) -> None:
        self.count += 1
        self.stated += amount > 0
        self.total += amount
        self.squares += amount**2

    @property
    def unevenness(self) -> float:
        """E[x²] / E[x]²: how many it takes to tell as much as one would if all were equal."""
        return self.stated * self.squares / self.total**2 if self.total else 1.0


class Tally:
    """Takes the place of a replay's folder."""

    model = None

    def __init__(self, settings: Settings) -> None:
        self.counts: Counter[str] = Counter()
        self.costs, self.purchases = Amounts(), Amounts()
        self.uncategorised_purchases = 0
        self.credited: Counter[str] = Counter()
        self.credited_revenue: dict[str, float] = {"click": 0.0, "view": 0.0}
        self.crowds: set[str] = set()
        self.refusals: Counter[str] = Counter()
        self.refused_for_category = 0
        self.first_refusal: str | None = None
        self.by_day: dict[str, Counter[int]] = {
            k: Counter() for k in ("impression", "click", "purchase")
        }
        self.by_revenue, self.by_orders = Traffic(), Traffic()
        self.sample = ReplayBuffer(settings)
        self._by_minute: Counter[int] = Counter()
        self._shoppers, self._shopper_days = Audience(), Audience()

    def learn(self) -> bool:
        return False

    def write(self, output: str, values: list[bytes]) -> None:
        if output == "rewards":
            for value in values:
                self._add_reward(decode_reward(value))
        elif output == "dead-letters":
            for value in values:
                self._add_refusal(orjson.loads(value))
        elif output == "trajectories":
            self.sample.add(values)
            for value in values:
                self._add_trajectory(orjson.loads(value))

    def _add_trajectory(self, trajectory: dict[str, Any]) -> None:
        for step in trajectory["steps"]:
            if step["shown"]:
                self._see("impression", trajectory["user_id"], trajectory["arm"], step["ts"])

    def _add_reward(self, paid: Paid) -> None:
        if paid.kind in ("click", "purchase") and paid.ts is not None:
            self._see(paid.kind, paid.user_id, paid.arm, paid.ts)
        if paid.kind == "click" or paid.cost:
            self.costs.add(paid.cost)
        if paid.kind != "purchase":
            return
        self.purchases.add(paid.revenue)
        self.uncategorised_purchases += paid.category_id is None
        self.by_revenue.add(paid)
        self.by_orders.add(structs.replace(paid, revenue=1.0))
        if paid.credit:
            self.credited[paid.credit] += 1
            self.credited_revenue[paid.credit] += paid.revenue

    def _add_refusal(self, letter: dict[str, Any]) -> None:
        self.refusals[letter["reason"]] += 1
        self.refused_for_category += "category" in letter["detail"]
        place = "{file}, line {line}".format_map(letter["source"])
        self.first_refusal = self.first_refusal or f"{place}: {letter['detail']}"

    def _see(self, kind: str, user_id: str | None, arm: str | None, ts_ms: int) -> None:
        self.by_day[kind][day := ts_ms // DAY_MS] += 1
        self._by_minute[ts_ms // _MINUTE_MS] += 1
        if user_id is None:
            return
        if arm == "crowd" and len(self.crowds) < _KEPT_CROWDS:
            self.crowds.add(user_id)
        self._shoppers.see(user := user_hash(user_id), "", 0)
        if self._shopper_days.wants(user):  # the day lies above the bits that choose the sample
            self._shopper_days.see(day << 64 | user, "", 0)

    @property
    def impressions(self) -> int:
        return self.by_day["impression"].total()

    @property
    def shoppers(self) -> int:
        return self._shoppers.census().users

    @property
    def shopper_days(self) -> int:
        return self._shopper_days.census().users

    def span_ms(self) -> tuple[int, int]:
        """From and to when the log runs, but for stray events."""
        if not self._by_minute:
            return 0, 0
        minutes, counts = np.array(sorted(self._by_minute.items())).T
        levels = counts.sum() * np.array([_STRAY_SHARE, 1 - _STRAY_SHARE])
        first, last = minutes[counts.cumsum().searchsorted(levels)].tolist()
        return first * _MINUTE_MS, (last + 1) * _MINUTE_MS

    @property
    def days(self) -> float:
        first_ms, last_ms = self.span_ms()
        return (last_ms - first_ms) / DAY_MS / (1 - 2 * _STRAY_SHARE)
