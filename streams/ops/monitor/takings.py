"""Money by scenario and arm for the dashboard, which lists the largest scenarios first."""

from collections import defaultdict

from msgspec import structs

from streams.ops.monitor.experiment import Paid
from streams.ops.monitor.money import MAX_SCENARIOS, NO_SCENARIO, Money

_MOST_KEPT = 10_000


class Takings:
    def __init__(self) -> None:
        self._money: dict[str | None, dict[str, Money]] = defaultdict(lambda: defaultdict(Money))
        """By scenario and arm. The scenario None stands for those that found no room."""

    def add(self, paid: Paid) -> None:
        name = NO_SCENARIO if paid.scenario is None else paid.scenario
        has_room = name in self._money or len(self._money) < _MOST_KEPT
        self._money[name if has_room else None][paid.arm or "none"].add(paid)

    def rows(self) -> list[tuple[str, str, Money]]:
        """Scenario, arm and a copy of their money. The last rows add up all the small ones."""
        named = sorted(filter(None, self._money), key=self._size, reverse=True)
        groups: dict[str, list[str | None]] = {name: [name] for name in named[:MAX_SCENARIOS]}
        if rest := named[MAX_SCENARIOS:]:
            groups[f"and {'over ' * (None in self._money)}{len(rest):,} more"] = [*rest, None]
        rows = []
        for label, names in groups.items():
            by_arm = defaultdict(list)
            for name in names:
                for arm, money in self._money.get(name, {}).items():
                    by_arm[arm].append(structs.astuple(money))
            rows += [
                (label, arm, Money(*map(sum, zip(*by_arm[arm], strict=True))))
                for arm in sorted(by_arm)
            ]
        return rows

    def _size(self, name: str) -> tuple[float, float]:
        arms = self._money[name].values()
        return sum(money.revenue for money in arms), sum(money.cost for money in arms)
