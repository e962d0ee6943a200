"""Enters rewards and trajectories in the experiment's ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from heapq import nlargest
from operator import itemgetter
from typing import Annotated, Any, TypeVar
from zlib import crc32

import numpy as np
from msgspec import Meta, Struct, json

from disa.causal.forgetting import outdate
from disa.causal.ledger import BUCKETS, COST, EXPECTED_COST, Entries, Ledger
from disa.model import Model
from disa.strategies import PLANS, POLICY
from disa_client.deal import Deal
from disa_client.lookup import UNREADABLE, Time
from streams.stages import Stages

_Money = Annotated[float, Meta(ge=0, le=1e30)]
_Sum = tuple[str, str, int, float]
"""A user, a category, a time and an amount."""
_MOST_SPENDERS, _OTHER_LIMITS = 5_000, 0.05
Message = TypeVar("Message")


class _Reward(Struct, gc=False):
    kind: str
    ts: Time
    user_id: str | None
    category_id: str | None
    attributed: bool
    cost: _Money
    revenue: _Money
    refunded: _Money = 0.0
    arm: str | None = None
    advertiser_id: str | None = None


class _Step(Struct, gc=False):
    ts: Time
    shown: bool = True
    bid: _Money = 0.0
    expected_cost: _Money | None = None


class _Trajectory(Struct, gc=False):
    user_id: str
    category_id: str
    steps: Annotated[list[_Step], Meta(min_length=1)]
    arm: str | None = None


class Bookkeeper:
    def __init__(self, ledger: Ledger | None = None) -> None:
        self.ledger = ledger or Ledger()

    def follow(self, live: Model | None) -> None:
        """Lets go of what an operator's rollback or file, or another recipe, has outdated."""
        notes, ledger = self.ledger.notes, self.ledger
        if live is None:
            return
        now = {
            "replaced": live.lineage.replaced,
            "floor": live.lineage.floor,
            "recipe": live.recipe,
        }
        before, notes["model"] = notes.get("model", now), now
        if before["floor"] != now["floor"]:
            ledger.drop(recent=True)
        if before["recipe"] != now["recipe"] or (before != now and live.on_trial):
            ledger.drop_strategies([*PLANS, POLICY])

    def follow_limits(self, deal: Deal) -> None:
        """The ledger measures a strategy as it was applied, within the advertisers' limits.

        Once those behind much of the spend have other limits, it would now spend otherwise.
        """
        notes = self.ledger.notes
        now = {name: str(limit.bounds) for name, limit in deal.advertisers.items()}
        now[""] = str(deal.limit(None).bounds)
        before, spenders = notes.setdefault("limits", now), notes.get("spenders", {})
        changed = [n for n in spenders if before.get(n, before[""]) != now.get(n, now[""])]
        if sum(spenders[name] for name in changed) > _OTHER_LIMITS * sum(spenders.values()):
            outdate(self.ledger)
            notes["limits"], notes["spenders"] = now, {}
        elif not self.ledger.held():
            notes["limits"] = now

    def take_rewards(self, values: Iterable[bytes | None], stages: Stages) -> None:
        costs: list[_Sum] = []
        purchases: list[_Sum] = []
        refunds: list[_Sum] = []
        spenders: dict[str, float] = defaultdict(float, self.ledger.notes.get("spenders", {}))
        for reward in _readable(values, _Reward):
            if reward.user_id is None or reward.arm == "crowd":
                continue
            if reward.cost:
                spenders[reward.advertiser_id or ""] += reward.cost
            if reward.category_id is None:
                uncounted = reward.kind == "purchase" and stages.includes(reward.user_id, reward.ts)
                self.ledger.uncategorised += uncounted
                continue
            key = reward.user_id, reward.category_id, reward.ts
            if reward.kind == "purchase":
                purchases.append((*key, reward.revenue))
                self._known_until(0 if reward.attributed else reward.ts)
            elif reward.refunded:
                refunds.append((*key, reward.refunded))
            elif reward.cost:
                costs.append((*key, reward.cost))
        largest = nlargest(_MOST_SPENDERS, spenders.items(), key=itemgetter(1))
        self.ledger.notes["spenders"] = dict(largest)
        self.ledger.add(COST, self._entries(costs, stages))
        self.ledger.add_purchases(self._entries(purchases, stages))
        self.ledger.add_refunds(self._entries(refunds, stages))

    def take_trajectories(self, values: Iterable[bytes | None], stages: Stages) -> None:
        """Without a pCTR, an impression's bid stands for its expected cost."""
        expected: list[_Sum] = []
        for trajectory in _readable(values, _Trajectory):
            steps = trajectory.steps
            self._known_until(steps[-1].ts)
            if trajectory.arm == "crowd":
                continue
            costs = [s.bid * s.shown if s.expected_cost is None else s.expected_cost for s in steps]
            expected.append((trajectory.user_id, trajectory.category_id, steps[0].ts, sum(costs)))
        self.ledger.add(EXPECTED_COST, self._entries(expected, stages))

    def settle(self) -> None:
        """Call it with both topics read to their ends."""
        self.ledger.settle(self.ledger.notes.get("known_until_ms", 0))

    def _known_until(self, ts_ms: int) -> None:
        """Workers publish these only once their watermark is past them."""
        notes = self.ledger.notes
        notes["known_until_ms"] = max(notes.get("known_until_ms", 0), ts_ms)

    def _entries(self, sums: list[_Sum], stages: Stages) -> Entries:
        rows: list[tuple[Any, ...]] = []
        categories = []
        for user_id, category_id, ts_ms, amount in sums:
            if dealt := stages.dealt(user_id, category_id, ts_ms):
                rows.append((*dealt, crc32(user_id.encode()) % BUCKETS, ts_ms, amount))
                categories.append(category_id)
        lineup, strategy, chance, bucket, times, amounts = np.array(rows).reshape(-1, 6).T
        lineup, strategy, bucket, times = np.array([lineup, strategy, bucket, times], np.int64)
        row = self.ledger.rows_of(categories)
        return Entries(lineup, row, bucket, strategy, chance, amounts, times)


def _readable(values: Iterable[bytes | None], kind: type[Message]) -> Iterator[Message]:
    decode = json.Decoder(kind).decode
    for value in values:
        with suppress(*UNREADABLE):
            yield decode(value or b"")
