"""Array types, index arithmetic for trajectories laid end to end, and a ceiling for outliers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

_TOP_SHARE, _TOP_FEWEST = 0.01, 5
_HEADROOM = 2.0
_NO_CEILING = 1e100  # its square is still finite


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


def sum_before(values: NDArray[Any], lengths: Ints) -> Ints:
    """By row: the sum of the earlier rows of its trajectory."""
    earlier: Ints = values.cumsum() - values
    return earlier - np.repeat(earlier[first_rows(lengths)], lengths)


def ceiling(values: Floats) -> float:
    """Twice the largest positive value, once the top hundredth, or five, are set aside."""
    positive = np.sort(values[values > 0])
    aside = max(_TOP_FEWEST, int(_TOP_SHARE * len(positive)))
    return _HEADROOM * float(positive[-aside - 1]) if len(positive) > 2 * aside else _NO_CEILING
