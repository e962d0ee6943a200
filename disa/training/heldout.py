"""Sets trajectories aside, and judges an estimator on them."""

import numpy as np

from disa.arrays import Floats, first_rows
from disa.method import Scorer
from disa.steps import Trajectories

_ONE_IN = 10
_NOISE_ERRORS = 3.0
_FEWEST_TO_JUDGE = 30
_LEAST_GAIN_SHARE = 0.05


def split(data: Trajectories) -> tuple[Trajectories, Trajectories]:
    """Training and held-out trajectories. A tenth is held out by id, the same in every round."""
    held = data.id_hash % _ONE_IN == 0
    if held.all():
        held = ~held
    return data.take(~held), data.take(held)


def sample(data: Trajectories, max_steps: int, rng: np.random.Generator) -> Trajectories:
    """Whole trajectories, drawn at random until they hold `max_steps` steps."""
    if len(data.ts_ms) <= max_steps:
        return data
    order = rng.permutation(len(data))
    return data.take(np.sort(order[first_rows(data.lengths[order]) < max_steps]))


def per_step(scorer: Scorer, new: Floats, live: Floats | None) -> dict[str, float | None]:
    named = {"new": new, "live": live, "one_state": scorer.one_state}
    return {k: None if v is None else float(v.sum()) / scorer.steps for k, v in named.items()}


def is_clearly_better(scorer: Scorer, fresh: Floats, blended: Floats) -> bool:
    """By more than noise, and by a good part of what hidden states gain at all."""
    worth = (fresh - blended).sum() > _LEAST_GAIN_SHARE * (fresh - scorer.one_state).sum()
    return bool(worth) and is_loss(blended - fresh)


def is_loss(gains: Floats) -> bool:
    """Whether paired gains are below zero by more than noise and rounding."""
    if len(gains) < _FEWEST_TO_JUDGE:
        return False
    error = gains.std(ddof=1) / np.sqrt(len(gains))
    return bool(gains.mean() < -_NOISE_ERRORS * error - 1e-6)
