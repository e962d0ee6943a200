"""Single trajectories, step by step, with their beliefs, actions, rewards and credit."""

from dataclasses import dataclass

import numpy as np

from disa.arrays import Floats, Ints, first_rows
from disa.model import Model
from disa.report.attribution import Chances, Credits, attribute
from disa.report.reading import Keyed, buyers_among
from disa.steps import Trajectories

_BUYERS, _OTHERS = 3, 2
_READABLE_STEPS = (4, 10)


@dataclass(frozen=True, eq=False)
class Path:
    """One trajectory. `beliefs` [step, state] precede each step's response."""

    user: str
    category: str
    data: Trajectories
    beliefs: Floats
    credits: Credits


def follow(model: Model, chances: Chances, chosen: Keyed) -> list[Path]:
    paths = []
    for index, (user, category) in enumerate(chosen.keys):
        data = chosen.data.take([index])
        credits = attribute(model, chances, data)
        paths.append(Path(user, category, data, model.beliefs(data), credits))
    return paths


def examples(sample: Keyed) -> Keyed:
    """A few buyers and a few others, of a readable length. Otherwise they are drawn at random."""
    data = sample.data
    low, high = _READABLE_STEPS
    misfit = np.abs(data.lengths - data.lengths.clip(low, high))
    few_ads = np.add.reduceat(data.shown, first_rows(data.lengths), dtype=np.int64) < 2
    ranked: Ints = np.lexsort((data.id_hash, few_ads, misfit))
    bought = buyers_among(data)[ranked]
    return sample.take(np.concatenate([ranked[bought][:_BUYERS], ranked[~bought][:_OTHERS]]))
