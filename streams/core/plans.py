"""A plan's shape: how the choices stored with an action are read, and their propensities."""

from bisect import bisect_right
from functools import cached_property
from hashlib import blake2b

from msgspec import Struct, msgpack

from streams.core.rows import Issued, Step
from streams.core.store import PLAN_SHAPE, Changes, Store

ANY_SCENARIO = "*"


class Shape(Struct, array_like=True, frozen=True, dict=True):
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

    def served(self, issued: Issued, cell: int = 0) -> tuple[float, float]:
        """The δ that was published in a cell (0 is the single δ), and the chance of that."""
        if not issued.served:
            return 1.0, 1.0
        greedy = issued.greedy[cell]
        choice = greedy if issued.explored is None else issued.explored
        chance = self.exploration / len(self.deltas)
        return self.deltas[choice], chance + (1 - self.exploration) * (choice == greedy)

    def applied_propensity(self, issued: Issued, step: Step) -> float | None:
        """None when the step reports a δ that the plan does not hold for its scenario and gap."""
        known = step.scenario in self.scenarios
        row = self.scenarios.index(step.scenario) if known else len(self.scenarios)
        column = bisect_right(self.gap_edges_ms, step.ts - issued.ts)
        delta, propensity = self.served(issued, 1 + row * self.columns + column)
        # The tolerance admits an ad server that keeps δ as a 32-bit float.
        return propensity if abs(step.delta - delta) <= 1e-6 * delta else None


class Shapes:
    """The shapes in the table, by id."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[int, Shape] = {}

    def __getitem__(self, shape_id: int) -> Shape:
        if shape_id not in self._known:
            (row,) = self._store.get_many([PLAN_SHAPE + shape_id.to_bytes(4)])
            self._known[shape_id] = msgpack.decode(row or b"", type=Shape)
        return self._known[shape_id]

    def keep(self, shape: Shape, changes: Changes) -> None:
        if shape.id not in self._known:
            self._known[shape.id] = shape
            changes[PLAN_SHAPE + shape.id.to_bytes(4)] = msgpack.encode(shape)
