"""Reads trajectory records once, in bounded memory: totals, a sample, and the buyers on disk."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import orjson
from numpy.typing import NDArray

from disa.arrays import Bools, Ints, first_rows
from disa.records import TrajectoryRecord, sift
from disa.steps import Trajectories

SAMPLE_STEPS = 200_000
_PATHS_PER_USER = 20
_BLOCK_STEPS = 10_000
_MAX_MONEY = 1e100  # sums of squares are still finite


class ReportError(ValueError):
    """The data cannot be reported on. The text names the cause."""


@dataclass(frozen=True, eq=False)
class Keyed:
    """Trajectories with their `keys`: [trajectory, 2] of user and category."""

    data: Trajectories
    keys: NDArray[Any]

    def take(self, indices: Ints) -> "Keyed":
        return Keyed(self.data.take(indices), self.keys[indices])

    def followed_by(self, other: "Keyed") -> "Keyed":
        data = Trajectories.concat([self.data, other.data])
        return Keyed(data, np.concatenate([self.keys, other.keys]))


@dataclass
class Totals:
    """Sums over every record read."""

    trajectories: int = 0
    steps: int = 0
    exposures: int = 0
    clicks: int = 0
    purchases: int = 0
    unpriced_purchases: int = 0
    revenue: float = 0.0
    cost: float = 0.0

    def add(self, data: Trajectories) -> None:
        self.trajectories += len(data)
        self.steps += len(data.ts_ms)
        self.exposures += int(data.shown.sum())
        self.clicks += int(data.clicks.sum())
        self.purchases += int(data.purchases.sum())
        self.unpriced_purchases += int(data.purchases[data.revenue == 0].sum())
        self.revenue += float(data.revenue.sum())
        self.cost += float(data.cost.sum())


@dataclass(frozen=True, eq=False)
class Log:
    """`sample` holds whole keys, whatever the order. `chosen` belongs to the users asked for."""

    totals: Totals
    sample: Keyed
    chosen: Keyed
    spool: IO[bytes]

    def buyers(self) -> Iterator[Keyed]:
        """Every trajectory with a purchase, a block at a time."""
        self.spool.seek(0)
        return (_keyed(block, 0) for block in _blocks(map(orjson.loads, self.spool)))


def read_log(
    records: Iterable[TrajectoryRecord],
    spool: IO[bytes],
    users: Collection[str] = (),
    sample_steps: int = SAMPLE_STEPS,
) -> Log:
    """Read all the records. Those with a purchase are written to `spool`, an empty file."""
    totals, sample, chosen = Totals(), _keyed([], 0), _keyed([], 0)
    limit, room = np.iinfo(np.uint64).max, dict.fromkeys(users, _PATHS_PER_USER)
    for block in _blocks(records):
        part = _keyed(block, totals.trajectories)
        totals.add(part.data)
        for index in np.flatnonzero(buyers_among(part.data)):
            spool.write(orjson.dumps(block[index], option=orjson.OPT_APPEND_NEWLINE))
        if wanted := _claim(room, part):
            chosen = chosen.followed_by(part.take(np.array(wanted)))
        sample = sample.followed_by(part.take(np.flatnonzero(part.data.keys <= limit)))
        if len(sample.data.ts_ms) > sample_steps:
            sample = _lowest_hashes(sample, sample_steps)
            limit = int(sample.data.keys[-1])
    if not totals.trajectories:
        raise ReportError("the data holds no trajectories")
    return Log(totals, _lowest_hashes(sample, sample_steps), chosen, spool)


def purchase_steps(data: Trajectories) -> Bools:
    """The steps that led to a purchase."""
    return (data.purchases > 0) | (data.revenue > 0)


def buyers_among(data: Trajectories) -> Bools:
    """The trajectories that hold a purchase."""
    return np.logical_or.reduceat(purchase_steps(data), first_rows(data.lengths))


def _claim(room: dict[str, int], part: Keyed) -> list[int]:
    """The trajectories of the users who still have room for one, which they then use up."""
    wanted = []
    for index, user in enumerate(part.keys[:, 0]):
        if room.get(user):
            room[user] -= 1
            wanted.append(index)
    return wanted


def _lowest_hashes(sample: Keyed, max_steps: int) -> Keyed:
    """By key, since training may split by a key's first trajectory."""
    order = np.lexsort((sample.data.id_hash, sample.data.keys))
    return sample.take(order[first_rows(sample.data.lengths[order]) < max_steps])


def _blocks(records: Iterable[TrajectoryRecord]) -> Iterator[list[TrajectoryRecord]]:
    block, held = [], 0
    for record in records:
        steps = record.get("steps") if isinstance(record, Mapping) else None
        block.append(record)
        held += len(steps) if isinstance(steps, list) and steps else _BLOCK_STEPS
        if held >= _BLOCK_STEPS:
            yield block
            block, held = [], 0
    if block:
        yield block


def _keyed(block: list[TrajectoryRecord], read_before: int) -> Keyed:
    data, faults = sift(block, _columns)
    if faults:
        raise ReportError(f"trajectory {read_before + min(faults) + 1}: {faults[min(faults)]}")
    keys = [[_name(record.get(field)) for field in ("user_id", "category_id")] for record in block]
    return Keyed(data, np.array(keys, object).reshape(-1, 2))


def _columns(block: Sequence[TrajectoryRecord]) -> Trajectories:
    data = Trajectories.from_records(block)
    if np.abs([data.revenue, data.cost, data.reward]).max(initial=0) > _MAX_MONEY:
        raise ValueError(f"an amount of money is over {_MAX_MONEY:g}")
    return data


def _name(value: object) -> str:
    return "(unknown)" if value is None else str(value)
