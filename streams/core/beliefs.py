"""Runs the model's filter over many keys' steps at once."""

from collections import defaultdict
from itertools import chain, count
from struct import Struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from disa.arrays import Floats
from disa.model import Model
from disa.plans import Plan
from disa.steps import Steps
from streams.core.plans import PlanLayouts
from streams.core.state.keyed import KeyState
from streams.core.state.rows import Step

_NO_ADS = [None] * 16
_pack = Struct("5q3d").pack


def columns(runs: list[list[Step]], layouts: PlanLayouts | None = None) -> Steps:
    """With `layouts`, the steps have their plans."""
    steps = list(chain.from_iterable(runs))
    codes = defaultdict[str, int](count().__next__)
    packed = [
        _pack(
            s.ts,
            codes[s.scenario],
            len(s.impressions),
            s.clicks,
            s.purchases,
            s.delta,
            s.bid,
            s.price,
        )
        for s in steps
    ]
    whole = np.frombuffer(b"".join(packed), np.int64).reshape(-1, 8).T.copy()
    table = whole.view(np.float64)
    ads = None
    if any(run[-1].ads for run in runs):
        ads = np.array([step.ads or _NO_ADS for step in steps], np.float64)
    plan = None
    plans: tuple[Plan, ...] = ()
    if layouts is not None:
        stored = defaultdict[bytes | None, int](count().__next__)
        plan = np.array([stored[step.plan] for step in steps])
        plans = tuple(map(layouts.read, stored))
    return Steps(
        lengths=np.fromiter(map(len, runs), np.int64, len(runs)),
        ts_ms=whole[0],
        scenario=whole[1],
        scenario_names=tuple(codes),
        shown=whole[2] > 0,
        clicks=whole[3],
        purchases=whole[4],
        delta=table[5],
        bid=table[6],
        price=table[7],
        ads=ads,
        plan=plan,
        plans=plans,
    )


class BeliefUpdater:
    """A model, and the tag by which a key knows whether its stored carry is this model's."""

    def __init__(self, model: Model, layouts: PlanLayouts) -> None:
        self.model = model
        self._layouts = layouts if model.infers_lost_auctions else None
        self.tag = model.checksum
        self._start = model.start().tobytes()

    def load_stale(self, key_states: list[KeyState]) -> None:
        """Another model's carry is of no use, so the filter starts again from the first step."""
        for key_state in key_states:
            if key_state.head.spilled is not None and key_state.head.spilled.model_tag != self.tag:
                key_state.load()

    def follow(self, key_states: list[KeyState]) -> Floats:
        """The filter's state after each key's last step. Sets `KeyState.carry` on the way."""
        self.load_stale(key_states)
        steps, start = self._runs(key_states, [0] * len(key_states))
        last = steps.lengths.cumsum() - 1
        both = self.model.tracker.advance(steps, start, np.concatenate([last, last - 1]))
        before = np.where(steps.lengths[:, None] > 1, both[len(key_states) :], start)
        for key_state, carry in zip(key_states, as_bytes(before), strict=True):
            if not key_state.head.pending:  # provisional credit must not be stored
                key_state.carry = carry
        return both[: len(key_states)]

    def carries(self, key_states: list[KeyState], but_for: list[int]) -> list[bytes]:
        """The filter's state after each key's steps, but for so many of the last.

        The keys must have been through `load_stale`.
        """
        return as_bytes(self.model.track(*self._runs(key_states, but_for))) if key_states else []

    def _runs(self, key_states: list[KeyState], but_for: list[int]) -> tuple[Steps, Floats]:
        """The steps that have to be filtered, and the states to go on from."""
        runs, starts = [], []
        for key_state, left_out in zip(key_states, but_for, strict=True):
            head = key_state.head
            end = len(head.steps) - left_out
            first = end - 1 - head.steps[end - 1].position
            if first < 0 and head.spilled is not None:
                runs.append(head.steps[:end])
                starts.append(head.spilled.carry)
            else:
                runs.append(head.steps[first:end])
                starts.append(self._start)
        start = np.frombuffer(bytearray().join(starts)).reshape(len(key_states), -1)
        return columns(runs, self._layouts), start


def as_bytes(table: NDArray[Any]) -> list[bytes]:
    """Each row's."""
    rows: list[bytes] = np.ascontiguousarray(table).view(f"V{table[0].nbytes}").ravel().tolist()
    return rows
