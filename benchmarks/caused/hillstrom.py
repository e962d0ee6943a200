"""The ledger on a real randomised test: Kevin Hillstrom's MineThatData e-mail challenge of 2008.

The women's e-mail stands for a boost that costs 1, no e-mail for restraint, and a visit for a sale
of 1. The budget mails half of the customers, and kinds of customer are the categories.
"""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.caused.direct import CONFIG
from disa.allocation import allocate
from disa.arrays import Bools, Floats, Ints
from disa.causal.ledger import BUCKETS, COST, EXPECTED_COST, Entries, Ledger
from disa.causal.verdict import judge
from disa.evidence import Evidence
from disa.strategies import NAMES, NEUTRAL, PLAN_APPETITES, RESTRAIN

_MAILED = np.array([0.5, 0, 1, 1, 0.5, *PLAN_APPETITES, 0])
"""Each strategy's chance of an e-mail."""
_CHANCES = np.array([0.2, 0.37, 0.27, 0, 0.02, 0.04, 0.05, 0.05, 0])
_LINEUP = sum(1 << strategy for strategy in np.flatnonzero(_CHANCES).tolist())
_KIND = ("mens", "womens", "channel", "zip_code", "newbie")


@dataclass(frozen=True)
class Customers:
    kind: list[str]
    mailed: Bools
    visited: Bools

    @classmethod
    def read(cls, path: Path) -> Self:
        with path.open(encoding="utf-8") as file:
            rows = [row for row in csv.DictReader(file) if row["treatment"] != "Mens E-Mail"]
        flags = np.array([(r["treatment"] != "No E-Mail", float(r["visit"]) > 0) for r in rows])
        return cls([" ".join(row[name] for name in _KIND) for row in rows], *flags.T)

    def evidence(self, some: Ints, mailed: Bools, rng: np.random.Generator) -> Evidence:
        """Deals strategies, and gives each a real customer of the arm that its coin asks for."""
        strategy = rng.choice(len(NAMES), len(some), p=_CHANCES)
        wants_mail, customer = rng.random(len(some)) < _MAILED[strategy], np.full(len(some), -1)
        for arm in (False, True):
            slots, pool = np.flatnonzero(wants_mail == arm), some[mailed[some] == arm]
            customer[slots[: len(pool)]] = rng.permutation(pool)[: len(slots)]
        customer = customer[: np.append(customer, -1).argmin()]  # until an arm runs out
        ledger, count = Ledger(), len(customer)
        ledger.restrained = _CHANCES[RESTRAIN] / (1 - _CHANCES[NEUTRAL])
        rows, strategy = ledger.rows_of([self.kind[at] for at in customer]), strategy[:count]
        dealt = np.full(count, _LINEUP), rows, rng.integers(BUCKETS, size=count), strategy
        entries = Entries(*dealt, _CHANCES[strategy], np.ones(count), np.zeros(count, np.int64))
        for amount in (COST, EXPECTED_COST):
            ledger.add(amount, Entries._make(column[wants_mail[:count]] for column in entries))
        ledger.add_purchases(Entries._make(column[self.visited[customer]] for column in entries))
        ledger.settle(0)
        return judge(ledger, CONFIG, has_plans=True).evidence

    def judged(self, evidence: Evidence, unseen: Ints) -> Floats:
        """The changes in visits and in e-mails that its choices bring, against mailing any half."""
        if (effects := evidence.effects) is None:
            raise RuntimeError(evidence.forecast.reason)
        shares = allocate(effects, CONFIG.goal, by_category=False).shares
        by_row = shares @ _MAILED[[NAMES.index(name) for name in effects.strategies]]
        rows = {name: row for row, name in enumerate(effects.categories)}
        chance = by_row[[rows.get(self.kind[at], -1) for at in unseen]]
        mailed, visited = self.mailed[unseen], self.visited[unseen]
        earned = (chance * visited)[mailed].mean() + ((1 - chance) * visited)[~mailed].mean()
        plain = (visited[mailed].mean() + visited[~mailed].mean()) / 2
        return np.array([earned / plain - 1, 2 * chance.mean() - 1])
