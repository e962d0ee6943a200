"""Totals the credit for every purchase in a log, by scenario, category and state."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from disa.arrays import Floats, Ints
from disa.model import Model
from disa.report.attribution import Chances, attribute
from disa.report.names import State
from disa.report.reading import Keyed

_MAX_NAMES = 100_000


@dataclass(frozen=True)
class CreditLine:
    """`name` is None for the sum of the names that have no line of their own."""

    name: str | None
    credit: float
    baseline: float
    last_touch: float
    untouched: float


@dataclass
class Breakdown:
    """The fields of `CreditLine` by name. Past `_MAX_NAMES`, new names are summed under None."""

    sums: dict[str | None, Floats] = field(default_factory=dict)

    def add(self, names: Sequence[str], codes: Ints, amounts: Floats) -> None:
        """Add amounts [field, step] to the names that `codes` [step] index."""
        by_code = np.array([np.bincount(codes, row, len(names)) for row in amounts]).T
        for code in np.unique(codes):
            room = names[code] in self.sums or len(self.sums) < _MAX_NAMES
            name = names[code] if room else None
            self.sums[name] = self.sums.get(name, 0.0) + by_code[code]

    def lines(self, most: int) -> list[CreditLine]:
        """The `most` largest, and one line for the rest."""
        named = [name for name in self.sums if name is not None]
        named.sort(key=lambda name: (-self.sums[name].sum(), name))
        lines = [CreditLine(name, *self.sums[name].tolist()) for name in named[:most]]
        if rest := [self.sums[name] for name in (*named[most:], None) if name in self.sums]:
            lines.append(CreditLine(None, *np.sum(rest, axis=0).tolist()))
        return lines

    def rest(self, most: int) -> str:
        """What the last of `lines` stands for."""
        count = sum(name is not None for name in self.sums) - most
        return f"and {'over ' * (None in self.sums)}{count:,} more"

    def total(self) -> CreditLine:
        return CreditLine(None, *sum(self.sums.values(), np.zeros(4)).tolist())


@dataclass
class CreditTotals:
    """In revenue where the log has any (`in_money`), and otherwise in purchases."""

    in_money: bool
    by_view: float = 0.0
    """What was bought at steps with no click."""
    by_scenario: Breakdown = field(default_factory=Breakdown)
    by_category: Breakdown = field(default_factory=Breakdown)
    by_state: Breakdown = field(default_factory=Breakdown)


def total_credits(
    model: Model, chances: Chances, buyers: Iterable[Keyed], states: list[State], in_money: bool
) -> CreditTotals:
    totals = CreditTotals(in_money)
    labels = [state.title for state in sorted(states, key=lambda state: state.index)]
    for block in buyers:
        data = block.data
        found = attribute(model, chances, data)
        fields = (found.credit, found.baseline, found.last_touch, found.untouched)
        amounts = np.array([each[0 if in_money else 1] for each in fields])
        totals.by_view += float(
            (data.revenue if in_money else data.purchases)[data.clicks == 0].sum()
        )
        trajectory = np.repeat(np.arange(len(data)), data.lengths)
        totals.by_scenario.add(data.scenario_names, data.scenario, amounts)
        totals.by_category.add(block.keys[:, 1].tolist(), trajectory, amounts)
        # As in the table of states, a step is shared out by the belief after its response.
        posterior = model.tracker.filter.run(data, model.features.chains(data)).posterior
        totals.by_state.add(labels, np.arange(len(labels)), amounts @ posterior.T)
    return totals
