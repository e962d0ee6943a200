"""The experiment's totals, by category, bucket of users and strategy. It grows with no user.

Money is divided by the chance that its key had its strategy. So each strategy's total estimates
what the whole experiment would have come to under that strategy alone, whatever the shares were.
Nothing is ever divided by the keys that were seen, since a boost makes a key likelier to be.

Every purchase counts, whether or not an ad came before it.
"""

import io
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from disa.arrays import Floats, Ints
from disa.strategies import NAMES, in_lineup

FORMAT = 1
BUCKETS = 20
"""Users are hashed into these, and the spread between them measures the noise."""
REVENUE, COST, EXPECTED_COST, PURCHASES = range(4)
"""The amounts. The expected cost, bid × pCTR of the impressions, is less noisy than what was paid.
Purchases are counted as they are, and not divided by their chance."""
MOST_CATEGORIES = 20_000
OTHERS = 0
"""The row of the categories that came after the ledger was full."""

_CELL = (BUCKETS, len(NAMES), 4)
_MOST_TIMES_USUAL = 30
"""A purchase counts for at most this many times its category's usual one."""
_USUAL_FROM_ALL = 3
"""A category's usual purchase is made up with so many of the whole shop's."""
_MOST_WAITING = 1_000_000


class Entries(NamedTuple):
    """Sums of money, each of one key. `row` is the category's, as `Ledger.rows_of` gives it."""

    lineup: Ints
    row: Ints
    bucket: Ints
    strategy: Ints
    chance: Floats
    amount: Floats
    ts_ms: Ints


@dataclass(eq=False)
class Period:
    """A stretch of the experiment in which the same strategies were dealt."""

    lineup: int
    totals: Floats
    """[category, bucket, strategy, amount]"""
    outdated: bool = False
    """Its restrained share was far from today's."""
    reach: Floats | float = 1.0
    """By strategy: what it then spent, over what it would today."""

    @property
    def purchases(self) -> float:
        return float(self.totals[..., PURCHASES].sum())


class Ledger:
    """Evidence is `recent` until it has been checked for drift, and then `older`."""

    def __init__(self) -> None:
        self.categories: dict[str, int] = {}
        """Their rows."""
        self.recent: dict[int, Floats] = {}
        self.older: dict[int, Floats] = {}
        """Both hold a period's totals by its lineup."""
        self.counted = 0
        """All purchases that were ever entered."""
        self.uncategorised = 0
        self.spoilt = False
        """The recent purchases that could not be, and whether the last block had too many."""
        self.first_ms = self.last_ms = 0
        self.changes = 0
        """How often evidence was let go all at once."""
        self.restrained: float | None = None
        self.outdated = False
        """The restrained share of the recent evidence, and whether the older had quite another."""
        self.proven = False
        """Whether this ledger has passed the gate, and so may be held to the lower bar."""
        self.levers = ""
        """Names what the strategies did. Evidence says nothing of other levers."""
        self.notes: dict[str, Any] = {}
        """For whoever feeds it: free JSON that is stored with it."""
        self._prices: Floats = np.zeros((1, 3))
        """By category, of the priced purchases: their number, logarithms and capped sum."""
        self._waiting = np.empty((len(Entries._fields), 0))

    def rows_of(self, categories: list[str]) -> Ints:
        known = self.categories
        for name in categories:
            if name not in known and len(known) < MOST_CATEGORIES:
                known[name] = len(known) + 1
        return np.array([known.get(name, OTHERS) for name in categories], np.int64)

    def add(self, amount: int, entries: Entries) -> None:
        """Takes costs or expected costs."""
        self._enter(amount, entries, entries.amount / entries.chance)

    def add_refunds(self, entries: Entries) -> None:
        """Each takes back at most what a purchase can count for."""
        if self._prices.any():
            most = _MOST_TIMES_USUAL * np.exp(_usual(self._grown(self._prices), 1))[entries.row]
            self._enter(REVENUE, entries, -np.minimum(entries.amount, most) / entries.chance)

    def add_purchases(self, entries: Entries) -> None:
        """They count once `settle` has passed their time."""
        self._waiting = np.hstack([self._waiting, np.array(entries, np.float64)])
        if self._waiting.shape[1] > _MOST_WAITING:
            self.settle(float(np.median(self._waiting[-1])))

    def settle(self, until_ms: float) -> None:
        """Enters the purchases up to a time by which all of them are known.

        One that names its ad is reported sooner than one that no ad led to. Counted as they come,
        they would favour the strategies that show more ads. For the same reason a purchase with
        no price counts as a usual one, since only an ad can lend it a price.
        """
        due = self._waiting[-1] <= until_ms
        if not due.any():
            return
        entries, self._waiting = _as_entries(self._waiting[:, due]), self._waiting[:, ~due]
        self._enter(REVENUE, entries, self._worth(entries) / entries.chance)
        self._enter(PURCHASES, entries, np.ones(len(entries.row)))
        self.first_ms = self.first_ms if self.counted else int(entries.ts_ms.min())
        self.last_ms = max(self.last_ms, int(entries.ts_ms.max()))
        self.counted += len(entries.row)

    def _worth(self, purchases: Entries) -> Floats:
        self._prices = prices = self._grown(self._prices)
        row, amount = purchases.row, purchases.amount
        if (priced := amount > 0).any():
            np.add.at(prices[:, 0], row[priced], 1)
            np.add.at(prices[:, 1], row[priced], np.log(amount[priced]))
            amount = np.minimum(amount, _MOST_TIMES_USUAL * np.exp(_usual(prices, 1))[row])
            np.add.at(prices[:, 2], row, amount)
        return np.where(priced, amount, _usual(prices, 2)[row] if prices.any() else 1.0)

    def _enter(self, amount: int, entries: Entries, values: Floats) -> None:
        for lineup in np.unique(entries.lineup).tolist():
            own = entries.lineup == lineup
            totals = self.recent[lineup] = self._grown(self.recent.get(lineup))
            cells = entries.row[own], entries.bucket[own], entries.strategy[own], amount
            np.add.at(totals, cells, values[own])

    def _grown(self, table: Floats | None) -> Floats:
        """With a row for each category that is known by now."""
        if table is None:
            return np.zeros((len(self.categories) + 1, *_CELL))
        lacking = np.zeros((len(self.categories) + 1 - len(table), *table.shape[1:]))
        return np.concatenate([table, lacking]) if len(lacking) else table

    def held(self, *, recent: bool = True, older: bool = True) -> float:
        """How many purchases the evidence amounts to."""
        parts = [self.older] * older + [self.recent] * recent
        return float(sum(totals[..., PURCHASES].sum() for p in parts for totals in p.values()))

    def periods(self, *, recent: bool = True, older: bool = True) -> list[Period]:
        if self.outdated and older:
            before = self._merged(recent=False, older=True)
            now = self._merged(recent=recent, older=False)
            return [*(replace(period, outdated=True) for period in before), *now]
        return self._merged(recent=recent, older=older)

    def _merged(self, *, recent: bool, older: bool) -> list[Period]:
        merged: dict[int, Floats] = {}
        for part in [self.older] * older + [self.recent] * recent:
            for lineup, totals in part.items():
                part[lineup] = grown = self._grown(totals)
                merged[lineup] = merged[lineup] + grown if lineup in merged else grown
        return [Period(*each) for each in sorted(merged.items())]

    def fold(self, most_purchases: float) -> None:
        """Makes the recent evidence older, and fades what was older to keep within this amount."""
        new, old = self.held(older=False), self.held(recent=False)
        for totals in self.older.values():
            totals[:] *= np.clip((most_purchases - new) / max(old, 1), 0, 1)
        self.older = {each.lineup: each.totals for each in self._merged(recent=True, older=True)}
        self.recent, self.uncategorised = {}, 0

    def drop(self, *, recent: bool) -> None:
        (self.recent if recent else self.older).clear()
        self.outdated &= recent
        self.uncategorised *= not recent
        self.changes += 1

    def drop_strategies(self, strategies: list[int]) -> None:
        """For those that have come to mean something else."""
        gone = sum(1 << strategy for strategy in strategies)
        for part in (self.recent, self.older):
            for lineup in [lineup for lineup in part if lineup & gone]:
                totals, kept = self._grown(part.pop(lineup)), lineup & ~gone
                totals[:, :, in_lineup(gone)] = 0
                part[kept] = self._grown(part.get(kept)) + totals
                self.changes += 1

    def dumps(self) -> bytes:
        """A NumPy archive. It leaves out the empty cells, which are most."""
        facts = {name: getattr(self, name) for name in _FACTS} | {"v": FORMAT}
        arrays: dict[str, Any] = {"prices": self._prices, "waiting": self._waiting}
        for age in ("recent", "older"):
            for lineup, totals in getattr(self, age).items():
                cells = np.flatnonzero(totals)
                arrays[f"{age} {lineup} steps"] = np.diff(cells, prepend=0).astype(np.uint32)
                arrays[f"{age} {lineup} values"] = totals.ravel()[cells]
        np.savez(file := io.BytesIO(), facts=np.frombuffer(orjson.dumps(facts), np.uint8), **arrays)
        return file.getvalue()

    @classmethod
    def loads(cls, data: bytes) -> Self:
        """Raises `ValueError` for a newer format."""
        ledger, arrays = cls(), np.load(io.BytesIO(data))
        facts = orjson.loads(arrays["facts"].tobytes())
        if facts["v"] > FORMAT:
            raise ValueError(f"its format v={facts['v']} is newer than v={FORMAT}: upgrade")
        vars(ledger).update({name: facts[name] for name in _FACTS})
        ledger._prices, ledger._waiting = arrays["prices"], arrays["waiting"]
        for name in (name.removesuffix(" steps") for name in arrays if name.endswith(" steps")):
            age, lineup = name.split()
            totals = getattr(ledger, age)[int(lineup)] = ledger._grown(None)
            totals.ravel()[arrays[f"{name} steps"].cumsum()] = arrays[f"{name} values"]
        return ledger


_FACTS = (
    *("categories", "counted", "uncategorised", "first_ms", "last_ms"),
    *("changes", "restrained", "outdated", "spoilt", "proven", "levers", "notes"),
)


def _as_entries(table: Floats) -> Entries:
    lineup, row, bucket, strategy = table[:4].astype(np.int64)
    return Entries(lineup, row, bucket, strategy, table[4], table[5], table[6].astype(np.int64))


def _usual(prices: Floats, column: int) -> Floats:
    """By category: the mean of that column, drawn towards the whole shop's."""
    overall = prices[:, column].sum() / prices[:, 0].sum()
    usual: Floats = (prices[:, column] + _USUAL_FROM_ALL * overall) / (
        prices[:, 0] + _USUAL_FROM_ALL
    )
    return usual
