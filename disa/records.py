"""Turns trajectory records into columns, a block at a time, so that no record is kept."""

import hashlib
import sys
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from disa.plans import MAX_PLAN_DELTAS, Layout, Plan

TrajectoryRecord = Mapping[str, Any]
Item = TypeVar("Item")
Read = TypeVar("Read")

NO_PLAN = -1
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
    next_plan: str | None = None


class _Layout(msgspec.Struct, gc=False, frozen=True):
    scenarios: tuple[str, ...]
    gap_edges_ms: tuple[Annotated[int, msgspec.Meta(ge=0, le=2**53)], ...]
    deltas: Annotated[tuple[_Amount, ...], msgspec.Meta(min_length=1, max_length=MAX_PLAN_DELTAS)]


class _PlanCodes:
    """Numbers the plans as they come, and parses each text once."""

    def __init__(self) -> None:
        self.plans: list[Plan] = []
        self._known: dict[_Layout | None, dict[str | None, int]] = {}

    def of(self, trajectory: "_Trajectory") -> list[int]:
        """Its default plan, and then the plan after each step."""
        layout, texts = trajectory.plan_layout, [step.next_plan for step in trajectory.steps]
        known = self._known.setdefault(layout, {None: NO_PLAN})
        texts.insert(0, trajectory.default_plan)
        for text in texts:
            if text is not None and text not in known:
                if layout is None:
                    raise ValueError("it has plans but no plan_layout")
                self.plans.append(Plan.parse(Layout(*msgspec.structs.astuple(layout)), text))
                known[text] = len(self.plans) - 1
        return [known[text] for text in texts]


class _Trajectory(msgspec.Struct, gc=False):
    id: str | int
    steps: Annotated[list[_Step], msgspec.Meta(min_length=1)]
    v: Literal[1] | None = None
    arm: str | None = None
    end: Literal["window", "cap"] | None = None
    user_id: str | int | None = None
    category_id: str | int | None = None
    plan_layout: _Layout | None = None
    default_plan: str | None = None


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
    plans, before, after = _PlanCodes(), array("i"), array("i")
    for number, record in enumerate(records, start=1):
        try:
            trajectory = msgspec.convert(record, _Trajectory)
            in_force = plans.of(trajectory)
        except (msgspec.ValidationError, ValueError) as error:
            raise ValueError(f"trajectory {number}: {error}") from None
        before.extend(in_force[:-1])
        after.extend(in_force[1:])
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
    columns |= {"plan": np.array(before, np.int32), "next_plan": np.array(after, np.int32)}
    return {**columns, "scenario_names": tuple(codes), "plans": tuple(plans.plans)}


def is_crowds(record: object) -> bool:
    """Is it the trajectory of an id that is no one person's? Nothing is learned from those."""
    return isinstance(record, dict) and record.get("arm") == "crowd"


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
        "id_hash": _hashes(str(each.id) for each in trajectories),
        "user_hash": _hashes(map(_user, trajectories)),
        "key_hash": _hashes(f"{_user(each)}\0{each.category_id}" for each in trajectories),
        "category": np.array([sys.intern(f"{each.category_id}") for each in trajectories], object),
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


def _user(trajectory: _Trajectory) -> str:
    return str(trajectory.id if trajectory.user_id is None else trajectory.user_id)


def _hashes(texts: Iterable[str]) -> NDArray[np.uint64]:
    hashed = (hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8) for text in texts)
    return np.frombuffer(b"".join([each.digest() for each in hashed]), ">u8").astype(np.uint64)
