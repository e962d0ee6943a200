"""Money as it is published: by arm and scenario since a start, and over the last few minutes."""

from msgspec import Struct, structs

from streams.ops.health.cluster import HISTORY_MS
from streams.ops.monitor.experiment import Paid

MAX_SCENARIOS = 32
NO_SCENARIO = "(none)"
_BIN_MS = 5_000


class Money(Struct):
    clicks: int = 0
    purchases: int = 0
    cost: float = 0.0
    revenue: float = 0.0
    reward: float = 0.0
    click_credited: float = 0.0
    view_credited: float = 0.0
    refunded: float = 0.0

    def add(self, paid: Paid) -> None:
        self.clicks += paid.kind == "click"
        self.purchases += paid.kind == "purchase"
        self.cost += paid.cost
        self.revenue += paid.revenue
        self.reward += paid.reward
        self.refunded += paid.refunded
        if paid.credit == "view":
            self.view_credited += paid.revenue
        elif paid.attributed:
            self.click_credited += paid.revenue


class MoneyTotals:
    def __init__(self, start_ms: int) -> None:
        self.start_ms = start_ms
        self._scenarios: set[str] = set()
        self._totals: dict[tuple[str, str], Money] = {}
        self._bins: dict[int, Money] = {}

    def add(self, paid: Paid, at_ms: int, now_ms: int) -> None:
        if at_ms >= now_ms - HISTORY_MS:
            self._bins.setdefault(at_ms // _BIN_MS, Money()).add(paid)
        if at_ms >= self.start_ms:
            place = paid.arm or "none", self._label(paid.scenario)
            self._totals.setdefault(place, Money()).add(paid)

    def _label(self, scenario: str | None) -> str:
        """A metric's labels must not change, so the first scenarios keep theirs."""
        if scenario is None:
            return NO_SCENARIO
        if len(self._scenarios) < MAX_SCENARIOS:
            self._scenarios.add(scenario)
        return scenario if scenario in self._scenarios else "(other)"

    def totals(self) -> list[tuple[str, str, Money]]:
        """Arm, scenario and a copy of their money."""
        return [(*place, structs.replace(self._totals[place])) for place in sorted(self._totals)]

    def timeline(self, now_ms: int) -> list[dict[str, float]]:
        """Money a second, for each stretch of time that is complete."""
        first, current = (now_ms - HISTORY_MS) // _BIN_MS + 1, now_ms // _BIN_MS
        self._bins = {number: money for number, money in self._bins.items() if number >= first}
        points = []
        for number in range(min(self._bins, default=current), current):
            money = structs.asdict(self._bins.get(number, Money()))
            rates = {name: 1000 * amount / _BIN_MS for name, amount in money.items()}
            points.append({"ts": (number + 1) * _BIN_MS} | rates)
        return points
