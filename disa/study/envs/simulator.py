"""The paper's simulator (section 5.3): an LSTM that predicts click and purchase. In NumPy."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from disa.arrays import Bools, Floats, Ints, first_rows, previous
from disa.estimator.filter import rounds
from disa.steps import AD_COLUMNS, Steps

UNITS = 256
UNROLLED_STEPS = 25
_DAY_MS = 86_400_000
_PREDICTED = [AD_COLUMNS.index("pctr_mean"), AD_COLUMNS.index("pcvr_mean")]


class History(NamedTuple):
    """What came before each step. Purchases are left out: one may be credited much later."""

    position: Ints
    gap_ms: Ints
    last_shown: Bools
    last_clicked: Bools

    @classmethod
    def of(cls, log: Steps) -> "History":
        firsts = first_rows(log.lengths)
        return cls(
            np.arange(len(log.ts_ms)) - np.repeat(firsts, log.lengths),
            log.ts_ms - previous(log.ts_ms, firsts, log.ts_ms[firsts]),
            previous(log.shown, firsts, False),
            previous(log.clicks > 0, firsts, False),
        )

    def inputs(self) -> Floats:
        gap = np.log1p(np.maximum(self.gap_ms, 0) / 1000)
        columns = (self.position == 0, np.log1p(self.position), gap)
        return np.column_stack([*columns, self.last_shown, self.last_clicked])


def request_inputs(log: Steps, scenarios: tuple[str, ...]) -> Floats:
    """What each request says by itself: scenario, time of day, price, bid, pCTR and pCVR."""
    named = np.array([[name == known for known in scenarios] for name in log.scenario_names])
    angle = 2 * np.pi * (log.ts_ms % _DAY_MS) / _DAY_MS
    rates = np.zeros((len(angle), 2)) if log.ads is None else log.ads[:, _PREDICTED]
    money = (np.log1p(log.price), np.log1p(log.bid))
    columns = (np.sin(angle), np.cos(angle), *money, np.nan_to_num(rates).clip(0, 1))
    return np.column_stack([named[log.scenario], *columns])


def log_inputs(log: Steps, scenarios: tuple[str, ...]) -> Floats:
    """The network's inputs [step, input] for a recorded log."""
    return np.hstack([request_inputs(log, scenarios), History.of(log).inputs()])


def piece_lengths(lengths: Ints, longest: int) -> Ints:
    """The lengths of the pieces that trajectories are cut into, in the order of their rows."""
    pieces = -(-lengths // longest)
    cut = np.full(pieces.sum(), longest)
    cut[pieces.cumsum() - 1] = (lengths - 1) % longest + 1
    return cut


@dataclass(frozen=True, kw_only=True, eq=False)
class Simulator:
    """Weights are [out, in], with torch's order of gates. Inputs are centred and scaled first."""

    scenarios: tuple[str, ...]
    centre: Floats
    scale: Floats
    input_weight: Floats
    hidden_weight: Floats
    bias: Floats
    output_weight: Floats
    output_bias: Floats

    def start(self, count: int) -> Floats:
        """The memory [n, 2, unit] of empty histories."""
        return np.zeros((count, 2, self.hidden_weight.shape[1]), np.float32)

    def step(self, inputs: Floats, memory: Floats) -> tuple[Floats, Floats]:
        """The chances [n, 2] of a click and of a purchase if the ad is shown, and the memory."""
        gates = ((inputs - self.centre) / self.scale).astype(np.float32) @ self.input_weight.T
        gates += self.bias
        if memory.any():
            gates += memory[:, 0] @ self.hidden_weight.T
        admit, keep, new, emit = np.split(gates, 4, axis=1)
        cell = _sigmoid(keep) * memory[:, 1] + _sigmoid(admit) * np.tanh(new)
        hidden = _sigmoid(emit) * np.tanh(cell)
        chances = expit(hidden @ self.output_weight.T + self.output_bias)
        return chances, np.stack([hidden, cell], axis=1)

    def predict(self, log: Steps) -> Floats:
        """The chances [step, 2] along a recorded log. The memory is cleared every 25 steps."""
        inputs = log_inputs(log, self.scenarios)
        lengths = piece_lengths(log.lengths, UNROLLED_STEPS)
        chances, memory = np.empty((len(inputs), 2)), self.start(len(lengths))
        for rows in rounds(lengths):
            chances[rows], memory = self.step(inputs[rows], memory[: len(rows)])
        return chances

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, **{each.name: getattr(self, each.name) for each in fields(self)})

    @classmethod
    def load(cls, path: Path) -> "Simulator":
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        return cls(scenarios=tuple(arrays.pop("scenarios").tolist()), **arrays)


def _sigmoid(values: Floats) -> Floats:
    chance: Floats = 0.5 + 0.5 * np.tanh(0.5 * values)  # vectorised, unlike expit
    return chance
