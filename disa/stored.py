"""The checks that the parts of a model file share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
from msgspec import Meta

from disa.arrays import Floats

MAX_DELTAS = 255
Deltas = Annotated[tuple[Annotated[float, Meta(ge=0)], ...], Meta(max_length=MAX_DELTAS)]


class ModelError(ValueError):
    """The bytes are not a model that this release can serve."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ModelError(otherwise)


def require_rising(values: Sequence[float], name: str) -> None:
    require(all(low < high for low, high in pairwise(values)), f"{name} must be rising")


def checked_array(values: list[Any], shape: tuple[int, ...], name: str) -> Floats:
    cells = np.array(values, object)
    require(cells.shape == shape, f"{name} has the shape {cells.shape}, and needs {shape}")
    require({*map(type, cells.flat)} <= {int, float}, f"{name} must hold finite numbers only")
    return cells.astype(np.float64)


def check_deltas(deltas: Sequence[float], allowed: Sequence[bool]) -> None:
    require(len(set(deltas)) == len(deltas), "policy.deltas holds a value twice")
    require(len(allowed) == len(deltas), "policy.allowed needs one entry for each δ")
    require(any(allowed), "policy.allowed allows no δ")
