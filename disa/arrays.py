"""Array types, and index arithmetic for trajectories that are laid end to end."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]


def first_rows(lengths: Ints) -> Ints:
    """The row at which each trajectory begins."""
    firsts: Ints = lengths.cumsum() - lengths
    return firsts


def rows_of(lengths: Ints, indices: Ints) -> Ints:
    """The rows of the chosen trajectories, in the order of `indices`."""
    chosen = lengths[indices]
    shift = first_rows(lengths)[indices] - first_rows(chosen)
    return np.repeat(shift, chosen) + np.arange(chosen.sum())


def previous(values: NDArray[Any], firsts: Ints, before_first: Any) -> NDArray[Any]:
    """Each step's predecessor's value; a trajectory's first step gets `before_first`."""
    shifted = np.empty_like(values)
    shifted[1:] = values[:-1]
    shifted[firsts] = before_first
    return shifted
