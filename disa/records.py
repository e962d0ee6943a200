"""Turns trajectory records into columns, a block at a time, so that no record is kept."""

import hashlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

TrajectoryRecord = Mapping[str, Any]
Item = TypeVar("Item")
Read = TypeVar("Read")

_BLOCK_STEPS = 20_000
_AD_WIDTH = 16
_Finite = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)]
_Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
_Share = Annotated[float, msgspec.Meta(ge=0, le=1 + 1e-9)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
_Ads = Annotated[list[_Finite | None], msgspec.Meta(min_length=_AD_WIDTH, max_length=_AD_WIDTH)]


class _Step(msgspec.Struct, gc=False):
    ts: Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]
    scenario: str | None = None
    shown: bool | None = None
    clicks: _Count | None = None
    purchases: _Count | None = None
    delta: _Amount | None = None
    bid: _Amount | None = None
    price: _Amount | None = None
    cost: _Amount | None = None
    revenue: _Amount | None = None
    reward: _Finite | None = None
    propensity: _Share | None = None
    next_delta: _Amount | None = None
    next_propensity: _Share | None = None
    action_id: str | int | None = None
    ads: _Ads | None = None


class _Trajectory(msgspec.Struct, gc=False):
    id: str | int
    steps: Annotated[list[_Step], msgspec.Meta(min_length=1)]
    v: Literal[1] | None = None
    arm: str | None = None
    end: Literal["window", "cap"] | None = None


# Column: its type, and what null or absence means.
_PLAIN_COLUMNS: dict[str, tuple[type, float]] = {
    "shown": (np.bool_, 1),
    "clicks": (np.int32, 0),
    "purchases": (np.int32, 0),
    "delta": (np.float64, 1),
    **dict.fromkeys(("bid", "price", "cost", "revenue", "reward"), (np.float64, 0)),
    **dict.fromkeys(("propensity", "next_delta", "next_propensity"), (np.float64, np.nan)),
}


def read_columns(records: Iterable[TrajectoryRecord]) -> dict[str, Any]:
    """The keyword arguments of `Trajectories` for these records."""
    codes: dict[str, int] = {}
    blocks, pending, pending_steps = [], [], 0
    for number, record in enumerate(records, start=1):
        try:
            trajectory = msgspec.convert(record, _Trajectory)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise ValueError(f"trajectory {number}: {error}") from None
        pending.append(trajectory)
        pending_steps += len(trajectory.steps)
        if pending_steps >= _BLOCK_STEPS:
            blocks.append(_block(pending, codes))
            pending, pending_steps = [], 0
    blocks.append(_block(pending, codes))
    if any("ads" in block for block in blocks):
        for block in blocks:
            block.setdefault("ads", np.full((len(block["ts_ms"]), _AD_WIDTH), np.nan))
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
    return {**columns, "scenario_names": tuple(codes)}


def sift(
    items: Sequence[Item], read: Callable[[Sequence[Item]], Read]
) -> tuple[Read, dict[int, str]]:
    """What `read` makes of the good items, and by position why it refuses each of the others."""
    faults = {}
    with suppress(ValueError):
        return read(items), {}
    for position, item in enumerate(items):
        try:
            read([item])
        except ValueError as error:
            faults[position] = str(error).removeprefix("trajectory 1: ")
    return read([item for position, item in enumerate(items) if position not in faults]), faults


def _block(trajectories: list[_Trajectory], codes: dict[str, int]) -> dict[str, NDArray[Any]]:
    steps = [step for trajectory in trajectories for step in trajectory.steps]
    names = ("default" if step.scenario is None else step.scenario for step in steps)
    block: dict[str, NDArray[Any]] = {
        "lengths": np.array([len(each.steps) for each in trajectories], np.int64),
        "capped": np.array([each.end == "cap" for each in trajectories], bool),
        "arm": np.array([sys.intern(each.arm or "treatment") for each in trajectories], object),
        "id_hash": np.array([_stable_hash(str(each.id)) for each in trajectories], np.uint64),
        "ts_ms": np.array([step.ts for step in steps], np.int64),
        "scenario": np.array([codes.setdefault(name, len(codes)) for name in names], np.int32),
        "reported": np.array([step.action_id is not None for step in steps], bool),
    }
    for name, (dtype, default) in _PLAIN_COLUMNS.items():
        column = np.array(list(map(attrgetter(name), steps)), np.float64)
        column[np.isnan(column)] = default
        block[name] = column.astype(dtype, copy=False)
    if any(step.ads for step in steps):
        block["ads"] = np.array([step.ads or [None] * _AD_WIDTH for step in steps], np.float64)
    return block


def _stable_hash(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)
