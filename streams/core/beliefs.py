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
