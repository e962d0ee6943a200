"""Runs the model's filter over many keys' steps at once."""

import numpy as np

from disa.arrays import Floats
from disa.model import Model
from disa.plans import Plan
from disa.steps import Steps
from streams.core.plans import PlanLayouts
from streams.core.state.keyed import KeyState
from streams.core.state.rows import Step

_NO_ADS = [None] * 16


def columns(runs: list[list[Step]], layouts: PlanLayouts | None = None) -> Steps:
    """With `layouts`, the steps have their plans."""
    codes: dict[str, int] = {}
    code = codes.setdefault
    flat: list[float] = []
    for run in runs:  # one pass, since the steps lie all over memory
        for s in run:
            scenario, shown = code(s.scenario, len(codes)), len(s.impressions)
            flat += (s.ts, scenario, shown, s.clicks, s.purchases, s.delta, s.bid, s.price)
    table = np.fromiter(flat, np.float64, len(flat)).reshape(-1, 8).T
    whole = table[:5].astype(np.int64, order="C")
    ads = None
    if any(run[-1].ads for run in runs):
        ads = np.array([step.ads or _NO_ADS for run in runs for step in run], np.float64)
    plan = None
    plans: tuple[Plan, ...] = ()
    if layouts is not None:
        stored: dict[bytes | None, int] = {}
        plan = np.array([stored.setdefault(s.plan, len(stored)) for run in runs for s in run])
        plans = tuple(map(layouts.read, stored))
    return Steps(
        lengths=np.array([len(run) for run in runs]),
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
        self._layouts = layouts if model.recipe == "censored" else None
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
        for key_state, carry in zip(key_states, _rows(before), strict=True):
            if not key_state.head.pending:  # provisional credit must not be stored
                key_state.carry = carry
        return both[: len(key_states)]

    def carries(self, key_states: list[KeyState], but_for: list[int]) -> list[bytes]:
        """The filter's state after each key's steps, but for so many of the last.

        The keys must have been through `load_stale`.
        """
        return _rows(self.model.track(*self._runs(key_states, but_for))) if key_states else []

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


def _rows(carries: Floats) -> list[bytes]:
    rows: list[bytes] = carries.view(f"V{carries[0].nbytes}").ravel().tolist()
    return rows
