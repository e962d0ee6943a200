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
from streams.messages.inputs import IMPRESSION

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
            s.kind == IMPRESSION or len(s.shown),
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
        self._start = model.start()[None]

    def load_stale(self, key_states: list[KeyState]) -> None:
        """Another model's carry is of no use, so the filter starts again from the first step."""
        for key_state in key_states:
            if key_state.head.paged is not None and key_state.head.paged.model_tag != self.tag:
                key_state.load()

    def follow(self, key_states: list[KeyState]) -> Floats:
        """The filter's state after each key's last step."""
        self.load_stale(key_states)
        return self.after(key_states, [key_state.head.steps for key_state in key_states])

    def after(self, key_states: list[KeyState], decoded: list[list[Step]]) -> Floats:
        """The filter's state after each key's `decoded`: its decoded steps, or their beginning.

        The keys must have been through `load_stale`.
        """
        runs = [steps[-1 - steps[-1].position :] for steps in decoded]
        start = self._start.repeat(len(runs), axis=0)
        for at, run in enumerate(runs):
            if run[0].position and (paged := key_states[at].head.paged) is not None:
                start[at] = np.frombuffer(paged.carry)
        return self.model.track(columns(runs, self._layouts), start)


def as_bytes(table: NDArray[Any]) -> list[bytes]:
    """Each row's."""
    rows: list[bytes] = np.ascontiguousarray(table).view(f"V{table[0].nbytes}").ravel().tolist()
    return rows
