"""Fits the simulator to a log, and judges it on the held-out tenth of the trajectories."""

from typing import Any

import numpy as np
import torch
from scipy.special import logit, xlogy
from scipy.stats import rankdata
from torch import Tensor, nn

from disa.arrays import Bools, Floats, Ints, first_rows, rows_of
from disa.config import LearnConfig
from disa.steps import Trajectories
from disa.study.envs.simulator import UNITS, UNROLLED_STEPS, Simulator, log_inputs, piece_lengths
from disa.training.heldout import sample, split
from disa.training.vocabulary import choose_features

TARGETS = ("click", "purchase")
_MAX_STEPS = 200_000
_BATCH_STEPS = 512
_LEARNING_RATE = 3e-3
_CALIBRATION_BINS = 5
_RESAMPLES = 200


def fit_simulator(
    log: Trajectories, epochs: int, seed: int, units: int = UNITS
) -> tuple[Simulator, dict[str, Any]]:
    """The simulator after its last epoch, and its held-out AUC, calibration and loss."""
    rng = np.random.default_rng(seed)
    training, held_out = (sample(part, _MAX_STEPS, rng) for part in split(log))
    _require_feedback(training, "training")
    _require_feedback(held_out, "held-out")
    simulator = _train(training, epochs, units, rng)
    chances, labels = simulator.predict(held_out), _labels(held_out)
    base_rates = _labels(training)[training.shown].mean(axis=0)
    report: dict[str, Any] = {
        "units": units,
        "epochs": epochs,
        "training_steps": len(training.ts_ms),
        "held_out_impressions": int(held_out.shown.sum()),
    }
    for column, target in enumerate(TARGETS):
        report[target] = _judge(chances[:, column], labels[:, column], held_out, base_rates[column])
    return simulator, report


def _labels(log: Trajectories) -> Bools:
    return np.column_stack([log.clicks > 0, log.purchases > 0])


def _require_feedback(log: Trajectories, part: str) -> None:
    for target, labels in zip(TARGETS, _labels(log)[log.shown].T, strict=True):
        if labels.all() or not labels.any():
            raise ValueError(
                f"the simulator needs impressions with and without a {target}, and {labels.sum():,}"
                f" of the {len(labels):,} in the log's {part} trajectories have one"
            )


def _train(log: Trajectories, epochs: int, units: int, rng: np.random.Generator) -> Simulator:
    """Minimise the sum of the two cross-entropies over shown steps."""
    torch.set_num_threads(1)
    scenarios = choose_features(None, log, LearnConfig()).scenarios
    raw = log_inputs(log, scenarios)
    centre, scale = raw.mean(axis=0), np.where(np.ptp(raw, axis=0) > 0, raw.std(axis=0), 1)
    inputs, labels, shown = (
        torch.tensor(each, dtype=torch.float32)
        for each in ((raw - centre) / scale, _labels(log), log.shown[:, None])
    )
    with torch.random.fork_rng():
        torch.manual_seed(int(rng.integers(2**31)))
        lstm, head = nn.LSTM(raw.shape[1], units, batch_first=True), nn.Linear(units, 2)
    head.bias.data[:] = torch.tensor(logit(_labels(log)[log.shown].mean(axis=0)))
    optimiser = torch.optim.Adam([*lstm.parameters(), *head.parameters()], fused=True)
    batches = [rows for _ in range(epochs) for rows in _batches(log.lengths, rng)]
    for done, rows in enumerate(batches):
        loss = nn.functional.binary_cross_entropy_with_logits(
            head(lstm(inputs[rows])[0]), labels[rows], shown[rows], reduction="sum"
        )
        optimiser.zero_grad()
        torch.autograd.backward(loss / _BATCH_STEPS)
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - done / len(batches))
        optimiser.step()
    weights = {name: each.numpy() for name, each in (lstm.state_dict() | head.state_dict()).items()}
    return Simulator(
        scenarios=scenarios,
        centre=centre,
        scale=scale,
        input_weight=weights["weight_ih_l0"],
        hidden_weight=weights["weight_hh_l0"],
        bias=weights["bias_ih_l0"] + weights["bias_hh_l0"],
        output_weight=weights["weight"],
        output_bias=weights["bias"],
    )


def _batches(trajectory_lengths: Ints, rng: np.random.Generator) -> list[Tensor]:
    """One epoch of rows [piece, step]. A batch's pieces are equally long, so none is padded."""
    lengths = piece_lengths(trajectory_lengths, UNROLLED_STEPS)
    firsts, batches = first_rows(lengths), []
    for length in np.unique(lengths):
        rows = rng.permutation(firsts[lengths == length])[:, None] + np.arange(length)
        batches += np.array_split(rows, -(-rows.size // _BATCH_STEPS))
    return [torch.from_numpy(batches[index]) for index in rng.permutation(len(batches))]


def auc(chances: Floats, labels: Bools) -> float:
    """The chance that a positive outranks a negative, with ties counted half."""
    positives, negatives = int(labels.sum()), int((~labels).sum())
    if not positives or not negatives:
        return float("nan")
    return float((rankdata(chances)[labels].mean() - (positives + 1) / 2) / negatives)


def _judge(chances: Floats, labels: Bools, log: Trajectories, base_rate: float) -> dict[str, Any]:
    """The AUC's interval resamples whole trajectories. Calibration is by fifths of the chance."""
    rng, resampled = np.random.default_rng(0), []
    for _ in range(_RESAMPLES):
        rows = rows_of(log.lengths, rng.integers(len(log), size=len(log)))
        rows = rows[log.shown[rows]]
        resampled.append(auc(chances[rows], labels[rows]))
    chances, labels = chances[log.shown], labels[log.shown]
    bins = np.array_split(np.argsort(chances), min(_CALIBRATION_BINS, len(chances)))
    return {
        "positives": int(labels.sum()),
        "auc": auc(chances, labels),
        "auc_interval": np.nanquantile(resampled, (0.025, 0.975)).tolist(),
        "predicted": float(chances.mean()),
        "observed": float(labels.mean()),
        "log_loss": _log_loss(chances, labels),
        "constant_log_loss": _log_loss(np.full(len(labels), base_rate), labels),
        "calibration": [[float(chances[b].mean()), float(labels[b].mean())] for b in bins],
    }


def _log_loss(chances: Floats, labels: Bools) -> float:
    chances = chances.clip(1e-9, 1 - 1e-9)
    return float(-(xlogy(labels, chances) + xlogy(~labels, 1 - chances)).mean())
