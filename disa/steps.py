"""The facts that the method reads, as ragged columns: trajectories laid end to end."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disa.arrays import Bools, Floats, Ints, first_rows, previous, rows_of
from disa.plans import Plan
from disa.records import NO_PLAN, read_columns

AD_COLUMNS = tuple(
    f"{quantity}_{statistic}"
    for quantity in ("price", "bid", "pctr", "pcvr")
    for statistic in ("mean", "min", "max", "deviation")
)
_PER_TRAJECTORY = frozenset(
    {"lengths", "capped", "arm", "id_hash", "user_hash", "key_hash", "category"}
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    """The N steps of n trajectories. `lengths` has n entries and every other column has N.

    `scenario` indexes `scenario_names`, and `delta` is the δ that was applied to the step.
    `ads` has the columns `AD_COLUMNS`, with NaN for what is missing. `plan` is the place in `plans`
    of the plan in force before the step, or `NO_PLAN`. Before a first step it is the default plan.
    """

    lengths: Ints
    ts_ms: Ints
    scenario: Ints
    scenario_names: tuple[str, ...]
    shown: Bools
    clicks: Ints
    purchases: Ints
    delta: Floats
    bid: Floats
    price: Floats
    ads: Floats | None = None
    plan: Ints | None = None
    plans: tuple[Plan, ...] = ()

    def __len__(self) -> int:
        """The number of trajectories."""
        return len(self.lengths)

    def take(self, indices: ArrayLike) -> Self:
        """The trajectories at `indices`, or those that a boolean mask selects."""
        index = np.asarray(indices)
        chosen = np.flatnonzero(index) if index.dtype == bool else index.astype(np.int64)
        rows = rows_of(self.lengths, chosen)
        columns: dict[str, Any] = {
            name: column[chosen if name in _PER_TRAJECTORY else rows]
            for name, column in self._columns().items()
        }
        return replace(self, **columns)

    def plans_in_force(self) -> tuple[Ints, tuple[Plan, ...]]:
        """`plan` and `plans`. Where none is known, the step's own δ stands for a whole plan."""
        return _or_constant(self.plan, self.delta, self.plans)

    def _columns(self) -> dict[str, NDArray[Any]]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Trajectories(Steps):
    """Sealed trajectories: steps with their money and what is known of the actions taken.

    NaN stands for null. `reported` marks the steps whose record names an `action_id`.
    `next_plan` is the plan in force after the step. `capped`, `arm` (strings), the hashes (uint64)
    and `category` (strings) are per trajectory.
    """

    cost: Floats
    revenue: Floats
    reward: Floats
    propensity: Floats
    next_delta: Floats
    next_propensity: Floats
    reported: Bools
    capped: Bools
    arm: NDArray[Any]
    id_hash: NDArray[np.uint64]
    user_hash: NDArray[np.uint64] | None = None
    key_hash: NDArray[np.uint64] | None = None
    next_plan: Ints | None = None
    category: NDArray[Any] | None = None

    @property
    def users(self) -> NDArray[np.uint64]:
        """A trajectory that names no user counts as a user, and a key, of its own."""
        return self.id_hash if self.user_hash is None else self.user_hash

    @property
    def keys(self) -> NDArray[np.uint64]:
        return self.id_hash if self.key_hash is None else self.key_hash

    def plans_issued(self) -> tuple[Ints, tuple[Plan, ...]]:
        """`next_plan` and `plans`. An action that is logged without its plan had one δ."""
        return _or_constant(self.next_plan, np.nan_to_num(self.next_delta, nan=1.0), self.plans)

    def plans_in_force(self) -> tuple[Ints, tuple[Plan, ...]]:
        issued, plans = self.plans_issued()
        firsts = first_rows(self.lengths)
        default = None if self.plan is None else self.plan[firsts]
        default, plans = _or_constant(default, np.ones(len(self)), plans)
        return previous(issued, firsts, default), plans

    @classmethod
    def from_records(cls, records: Iterable[Mapping[str, Any]]) -> Self:
        """Read trajectory records one at a time; a bad one raises ValueError with the cause."""
        return cls(**read_columns(records))

    @classmethod
    def concat(cls, parts: Sequence["Trajectories"]) -> Self:
        """All the parts' trajectories, in order. Scenario names that no step uses are dropped."""
        if not parts:
            return cls.from_records([])
        codes: dict[str, int] = {}
        plans: dict[Plan, int] = {}
        tables = [
            part._columns() | {"scenario": _recode(part, codes)} | _optional_columns(part, plans)
            for part in parts
        ]
        if any(part.ads is not None for part in parts):
            for table in tables:
                table.setdefault("ads", np.full((len(table["ts_ms"]), len(AD_COLUMNS)), np.nan))
        columns: dict[str, Any] = {
            name: np.concatenate([table[name] for table in tables]) for name in tables[0]
        }
        return cls(scenario_names=tuple(codes), plans=tuple(plans), **columns)


def _recode(part: Steps, codes: dict[str, int]) -> Ints:
    lookup = np.zeros(len(part.scenario_names), np.int32)
    for used in np.flatnonzero(np.bincount(part.scenario)):
        lookup[used] = codes.setdefault(part.scenario_names[used], len(codes))
    return lookup[part.scenario]


def _optional_columns(part: Trajectories, codes: dict[Plan, int]) -> dict[str, NDArray[Any]]:
    unknown = np.full(len(part.ts_ms), NO_PLAN)
    before, after = (unknown if each is None else each for each in (part.plan, part.next_plan))
    lookup = np.full(len(part.plans) + 1, NO_PLAN, np.int32)
    for used in np.setdiff1d(np.concatenate([before, after]), [NO_PLAN]):
        lookup[used] = codes.setdefault(part.plans[used], len(codes))
    category = np.full(len(part), "", object) if part.category is None else part.category
    plans = {"plan": lookup[before], "next_plan": lookup[after], "category": category}
    return plans | {"user_hash": part.users, "key_hash": part.keys}


def _or_constant(
    plan: Ints | None, delta: Floats, plans: tuple[Plan, ...]
) -> tuple[Ints, tuple[Plan, ...]]:
    if plan is not None and plan.min(initial=0) != NO_PLAN:
        return plan, plans
    filled = np.full(len(delta), NO_PLAN) if plan is None else plan.copy()
    deltas, places = np.unique(delta[filled == NO_PLAN], return_inverse=True)
    filled[filled == NO_PLAN] = len(plans) + places
    return filled, (*plans, *map(Plan.constant, deltas.tolist()))


def same_delta(applied: Any, delta: Any) -> Any:
    """For numbers or arrays. The tolerance admits an ad server that keeps δ as a 32-bit float."""
    return abs(applied - delta) <= 1e-6 * delta


def summarise_ads(
    rows: Sequence[tuple[float, float, float | None, float | None]],
) -> list[float | None]:
    """The `AD_COLUMNS` of one category's candidates, each given as (price, bid, pCTR, pCVR)."""
    summary: list[float | None] = []
    for column in range(4):
        values = [value for row in rows if (value := row[column]) is not None]
        summary.extend(_statistics(values) if values else (None,) * 4)
    return summary


def _statistics(values: list[float]) -> tuple[float, float, float, float]:
    low, high = float(min(values)), float(max(values))
    if low == high:
        return low, low, high, 0.0
    unit = max(high, -low)  # sums and squares of huge prices would overflow
    scaled = [value / unit for value in values]
    mean = math.fsum(scaled) / len(scaled)
    variance = math.fsum((value - mean) ** 2 for value in scaled) / len(scaled)
    return mean * unit, low, high, math.sqrt(variance) * unit
