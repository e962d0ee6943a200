"""The facts that the method reads, as ragged columns: trajectories laid end to end."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disa.arrays import Bools, Floats, Ints, rows_of
from disa.records import read_columns

AD_COLUMNS = tuple(
    f"{quantity}_{statistic}"
    for quantity in ("price", "bid", "pctr", "pcvr")
    for statistic in ("mean", "min", "max", "deviation")
)
_PER_TRAJECTORY = frozenset({"lengths", "capped", "arm", "id_hash"})


@dataclass(frozen=True, kw_only=True, eq=False)
class Steps:
    """The N steps of n trajectories. `lengths` has n entries and every other column has N.

    `scenario` indexes `scenario_names`, and `delta` is the δ that was applied to the step.
    `ads` has the columns `AD_COLUMNS`, with NaN for what is missing.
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
        return type(self)(scenario_names=self.scenario_names, **columns)

    def _columns(self) -> dict[str, NDArray[Any]]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


@dataclass(frozen=True, kw_only=True, eq=False)
class Trajectories(Steps):
    """Sealed trajectories: steps with their money and what is known of the actions taken.

    NaN stands for null. `reported` marks the steps whose record names an `action_id`.
    `capped`, `arm` (strings) and `id_hash` (uint64) have one entry per trajectory.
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
        tables = [part._columns() | {"scenario": _recode(part, codes)} for part in parts]
        if any(part.ads is not None for part in parts):
            for table in tables:
                table.setdefault("ads", np.full((len(table["ts_ms"]), len(AD_COLUMNS)), np.nan))
        columns: dict[str, Any] = {
            name: np.concatenate([table[name] for table in tables]) for name in tables[0]
        }
        return cls(scenario_names=tuple(codes), **columns)


def _recode(part: Steps, codes: dict[str, int]) -> Ints:
    lookup = np.zeros(len(part.scenario_names), np.int32)
    for used in np.flatnonzero(np.bincount(part.scenario)):
        lookup[used] = codes.setdefault(part.scenario_names[used], len(codes))
    return lookup[part.scenario]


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
