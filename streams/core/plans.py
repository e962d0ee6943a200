"""A plan's layout: how the choices stored with an action are read, and their propensities."""

from bisect import bisect_right
from functools import cached_property, lru_cache
from hashlib import blake2b
from itertools import pairwise

import numpy as np
from msgspec import Struct, msgpack, structs

from disa.plans import NEUTRAL, Layout, Plan, deck
from disa.recipes.features import ANY_SCENARIO
from disa.steps import same_delta
from streams.core.state.rows import IssuedAction, Step
from streams.core.state.store import PLAN_LAYOUT, Changes, KeyValueStore

_ID_BYTES = 4
_CACHED_PLANS = 20_000


class PlanLayout(Struct, array_like=True, omit_defaults=True, frozen=True, dict=True):
    """Stored once for all its actions, which must stay readable when models or settings change."""

    scenarios: tuple[str, ...]
    gap_edges_ms: tuple[int, ...]
    deltas: tuple[float, ...]
    exploration: float
    deck: bool = False
    """Whether it explores with the deck, and not with one δ throughout."""

    @cached_property
    def id(self) -> int:
        return int.from_bytes(self.id_bytes)

    @cached_property
    def id_bytes(self) -> bytes:
        """Action ids depend on it, so without a deck it is as in format 1."""
        fields = structs.astuple(self)[: None if self.deck else -1]
        return blake2b(msgpack.encode(fields), digest_size=_ID_BYTES).digest()

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.scenarios, self.gap_edges_ms, self.deltas)

    @property
    def columns(self) -> int:
        return len(self.gap_edges_ms) + 1

    @cached_property
    def neutral(self) -> bytes:
        return self.constant(1)

    @cached_property
    def explorers(self) -> list[bytes]:
        """The choices to explore with. A deck plan's single δ is its first cell of `*`."""
        if self.deck:
            return [plan[-1, :1].tobytes() + plan.tobytes() for plan in deck(self.layout)]
        return list(map(self.constant, self.deltas))

    def constant(self, delta: float) -> bytes:
        """The same choice as the single δ and in every cell."""
        return bytes([self.deltas.index(delta)]) * (1 + (len(self.scenarios) + 1) * self.columns)

    @cached_property
    def _served(self) -> list[list[list[tuple[float, float]]]]:
        """[cell, choice, whether it is the greedy one]: its δ, and the chance that it is there."""
        cells = np.array([list(choices) for choices in self.explorers])
        counts = (cells[..., None] == np.arange(len(self.deltas))).sum(axis=0)
        return [
            [
                [(delta, explored), (delta, explored + (1 - self.exploration))]
                for delta, explored in zip(self.deltas, chances, strict=True)
            ]
            for chances in (self.exploration * counts / len(cells)).tolist()
        ]

    @cached_property
    def _first_cells(self) -> dict[str, int]:
        """Where each scenario's row starts among the choices."""
        rows = enumerate((*self.scenarios, ANY_SCENARIO))
        return {name: 1 + row * self.columns for row, name in rows}

    def plan(self, choices: bytes) -> dict[str, list[float]]:
        cells = [self.deltas[choice] for choice in choices[1:]]
        rows = enumerate((*self.scenarios, ANY_SCENARIO))
        return {name: cells[row * self.columns : (row + 1) * self.columns] for row, name in rows}

    def stored(self, default_plan: dict[str, float]) -> bytes:
        """A plan with one δ for each scenario, as a step keeps it."""
        others = default_plan[ANY_SCENARIO]
        rows = [default_plan.get(name, others) for name in (*self.scenarios, ANY_SCENARIO)]
        return self.id_bytes + b"".join(bytes([self.deltas.index(d)]) * self.columns for d in rows)

    def chosen(self, issued: IssuedAction) -> bytes:
        """The choices that were published or, in shadow mode, would have been."""
        return issued.greedy if issued.explored is None else self.explorers[issued.explored]

    def served(self, issued: IssuedAction, cell: int = 0) -> tuple[float, float]:
        """The δ that was published in a cell (0 is the single δ), and the chance of that."""
        if not issued.served:
            return 1.0, 1.0
        greedy = issued.greedy[cell]
        choice = greedy if issued.explored is None else self.explorers[issued.explored][cell]
        return self._served[cell][choice][choice == greedy]

    def applied_propensity(self, issued: IssuedAction, step: Step) -> float | None:
        """None when the step reports a δ that the plan does not hold for its scenario and gap."""
        starts = self._first_cells
        first = starts.get(step.scenario) or starts[ANY_SCENARIO]
        column = bisect_right(self.gap_edges_ms, step.ts - issued.ts)
        delta, propensity = self.served(issued, first + column)
        return propensity if step.delta == delta or same_delta(step.delta, delta) else None

    def spliced(self, actions: list[IssuedAction]) -> bytes:
        """The cells in force after one step: each gap has the newest action out by its middle."""
        first, *later = [(self.chosen(a) if a.served else self.neutral)[1:] for a in actions]
        for action, cells in zip(actions[1:], later, strict=True):
            if (kept := bisect_right(self._middles_ms, action.after_ms)) and cells != first:
                rows = range(0, len(cells), self.columns)
                parts = (first[r : r + kept] + cells[r + kept : r + self.columns] for r in rows)
                first = b"".join(parts)
            else:
                first = cells
        return first

    @cached_property
    def _middles_ms(self) -> list[float]:
        edges = self.gap_edges_ms
        return [(low + high) / 2 for low, high in pairwise((0, *edges, 2 * max((1, *edges))))]


class PlanLayouts(dict[int, PlanLayout]):
    """The layouts in the table, by id. A stored plan is its layout's id, and then its cells."""

    def __init__(self, store: KeyValueStore) -> None:
        self._store = store
        self.read = lru_cache(_CACHED_PLANS)(self._read)
        self.text = lru_cache(_CACHED_PLANS)(self._text)

    def __missing__(self, layout_id: int) -> PlanLayout:
        (row,) = self._store.get_many([PLAN_LAYOUT + layout_id.to_bytes(_ID_BYTES)])
        return self.setdefault(layout_id, msgpack.decode(row or b"", type=PlanLayout))

    def keep(self, layouts: list[PlanLayout], changes: Changes) -> None:
        for layout in layouts:
            if layout.id not in self:
                self[layout.id] = layout
                changes[PLAN_LAYOUT + layout.id_bytes] = msgpack.encode(layout)

    def in_force_after(self, step: Step) -> bytes | None:
        """A step that drew no action of its own leaves the plan as it was."""
        if not step.issued:
            return step.plan
        newest = step.issued[-1]
        layout = self[newest.layout]
        if len(step.issued) == 1:
            return (
                layout.id_bytes + (layout.chosen(newest) if newest.served else layout.neutral)[1:]
            )
        return layout.id_bytes + layout.spliced([a for a in step.issued if a.layout == layout.id])

    def _read(self, stored: bytes | None) -> Plan:
        if stored is None:
            return NEUTRAL
        return Plan(self[int.from_bytes(stored[:_ID_BYTES])].layout, stored[_ID_BYTES:])

    def _text(self, stored: bytes | None, layout_id: int) -> str:
        layout = self[layout_id].layout
        return Plan(layout, self.read(stored).on(layout).tobytes()).text()
