"""Runs the model's filter over many keys' steps at once."""

from zlib import crc32

import numpy as np

from disa.arrays import Floats
from disa.model import Model
from disa.steps import Steps
from streams.core.ledger import Ledger
from streams.core.rows import Step

_NO_ADS = [None] * 16


def columns(runs: list[list[Step]]) -> Steps:
    steps = [step for run in runs for step in run]
    codes: dict[str, int] = {}
    scenario = np.array([codes.setdefault(step.scenario, len(codes)) for step in steps])
    ads = None
    if any(run[-1].ads for run in runs):
        ads = np.array([step.ads or _NO_ADS for step in steps], dtype=np.float64)
    return Steps(
        lengths=np.array([len(run) for run in runs]),
        ts_ms=np.array([step.ts for step in steps], dtype=np.int64),
        scenario=scenario,
        scenario_names=tuple(codes),
        shown=np.array([bool(step.impressions) for step in steps], dtype=np.bool_),
        clicks=np.array([step.clicks for step in steps], dtype=np.int64),
        purchases=np.array([step.purchases for step in steps], dtype=np.int64),
        delta=np.array([step.delta for step in steps], dtype=np.float64),
        bid=np.array([step.bid for step in steps], dtype=np.float64),
        price=np.array([step.price for step in steps], dtype=np.float64),
        ads=ads,
    )


class Tracker:
    """A model, and the tag by which a ledger knows whether its stored carry is this model's."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.tag = crc32(model.dumps())
        self._start = model.start().tobytes()

    def carries(self, ledgers: list[Ledger], *, spare: bool = False) -> Floats:
        """The filter's state after each ledger's last step, or after its last spare step."""
        runs, starts = [], []
        for ledger in ledgers:
            head = ledger.head
            if head.cold is not None and head.cold.model_tag != self.tag:
                ledger.thaw()
            end = ledger.spare_steps() if spare else len(head.steps)
            first = end - 1 - head.steps[end - 1].position
            runs.append(head.steps[max(first, 0) : end])
            starts.append(head.cold.carry if first < 0 and head.cold else self._start)
        carry = np.frombuffer(bytearray().join(starts)).reshape(len(ledgers), -1)
        return self.model.track(columns(runs), carry)
