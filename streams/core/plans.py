"""A plan's layout: how the choices stored with an action are read, and their propensities."""

from bisect import bisect_right
from functools import cached_property
from hashlib import blake2b

from msgspec import Struct, msgpack

from disa.recipes.features import ANY_SCENARIO
from disa.steps import same_delta
from streams.core.state.rows import IssuedAction, Step
from streams.core.state.store import PLAN_LAYOUT, Changes, KeyValueStore


class PlanLayout(Struct, array_like=True, frozen=True, dict=True):
    """Stored once for all its actions, which must stay readable when models or settings change."""

    scenarios: tuple[str, ...]
    gap_edges_ms: tuple[int, ...]
    deltas: tuple[float, ...]
    exploration: float

    @cached_property
    def id(self) -> int:
        return int.from_bytes(blake2b(msgpack.encode(self), digest_size=4).digest())

    @property
    def columns(self) -> int:
        return len(self.gap_edges_ms) + 1

    def constant(self, choice: int) -> bytes:
        """The same choice as the single δ and in every cell."""
        return bytes([choice]) * (1 + (len(self.scenarios) + 1) * self.columns)

    def plan(self, choices: bytes) -> dict[str, list[float]]:
        cells = [self.deltas[choice] for choice in choices[1:]]
        rows = enumerate((*self.scenarios, ANY_SCENARIO))
        return {name: cells[row * self.columns : (row + 1) * self.columns] for row, name in rows}

    def served(self, issued: IssuedAction, cell: int = 0) -> tuple[float, float]:
        """The δ that was published in a cell (0 is the single δ), and the chance of that."""
        if not issued.served:
            return 1.0, 1.0
        greedy = issued.greedy[cell]
        choice = greedy if issued.explored is None else issued.explored
        chance = self.exploration / len(self.deltas)
        return self.deltas[choice], chance + (1 - self.exploration) * (choice == greedy)

    def applied_propensity(self, issued: IssuedAction, step: Step) -> float | None:
        """None when the step reports a δ that the plan does not hold for its scenario and gap."""
        known = step.scenario in self.scenarios
        row = self.scenarios.index(step.scenario) if known else len(self.scenarios)
        column = bisect_right(self.gap_edges_ms, step.ts - issued.ts)
        delta, propensity = self.served(issued, 1 + row * self.columns + column)
        return propensity if same_delta(step.delta, delta) else None


class PlanLayouts:
    """The layouts in the table, by id."""

    def __init__(self, store: KeyValueStore) -> None:
        self._store = store
        self._known: dict[int, PlanLayout] = {}

    def __getitem__(self, layout_id: int) -> PlanLayout:
        if layout_id not in self._known:
            (row,) = self._store.get_many([PLAN_LAYOUT + layout_id.to_bytes(4)])
            self._known[layout_id] = msgpack.decode(row or b"", type=PlanLayout)
        return self._known[layout_id]

    def keep(self, layout: PlanLayout, changes: Changes) -> None:
        if layout.id not in self._known:
            self._known[layout.id] = layout
            changes[PLAN_LAYOUT + layout.id.to_bytes(4)] = msgpack.encode(layout)
