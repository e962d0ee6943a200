"""Plans: a δ for each scenario and gap of a key's next request. Also the deck that explores."""

from functools import lru_cache
from hashlib import shake_128
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from disa.arrays import Floats, Ints

Choices = NDArray[np.uint8]
"""Places in a layout's deltas."""

MAX_PLAN_DELTAS = 16
"""A cell is written as one hexadecimal digit."""

DECK = 64
_BOOSTING, _NEUTRAL = 16, 8
_KEEP_CHANCE = 0.7
_DIGITS, _VALUES = b"0123456789abcdef", bytes(range(MAX_PLAN_DELTAS))
_TO_DIGITS = bytes.maketrans(_VALUES, _DIGITS)


class Layout(NamedTuple):
    """A plan has a row for each scenario, a last row for all others, and a column for each gap."""

    scenarios: tuple[str, ...]
    gap_edges_ms: tuple[int, ...]
    deltas: tuple[float, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.scenarios) + 1, len(self.gap_edges_ms) + 1

    def rows_of(self, names: tuple[str, ...]) -> list[int]:
        known = self.scenarios
        return [known.index(name) if name in known else len(known) for name in names]

    def nearest(self, deltas: Floats | tuple[float, ...]) -> Ints:
        """δ is a ratio, so nearness is geometric."""
        wanted, offered = (np.log(np.maximum(each, 1e-300)) for each in (deltas, self.deltas))
        places: Ints = np.abs(wanted[:, None] - offered).argmin(axis=1)
        return places


class Plan(NamedTuple):
    layout: Layout
    cells: bytes
    """The choices, row by row."""

    @classmethod
    def constant(cls, delta: float) -> Self:
        return cls(Layout((), (), (delta,)), b"\0")

    @classmethod
    def parse(cls, layout: Layout, text: str) -> Self:
        """Reads what `text` wrote, or raises ValueError."""
        rows, digits = text.split(" "), text.replace(" ", "").encode()
        fits = [len(row) for row in rows] == [layout.shape[1]] * layout.shape[0]
        if not fits or digits.translate(None, _DIGITS[: len(layout.deltas)]):
            raise ValueError(f"the plan {text[:40]!r} does not fit its layout")
        return cls(layout, digits.translate(bytes.maketrans(_DIGITS, _VALUES)))

    def text(self) -> str:
        """A digit for each cell, and a space between rows."""
        digits, width = self.cells.translate(_TO_DIGITS).decode(), self.layout.shape[1]
        return " ".join([digits[at : at + width] for at in range(0, len(digits), width)])

    def on(self, layout: Layout) -> Choices:
        """The choices [scenario, gap] that come nearest to this plan under another layout."""
        own = np.frombuffer(self.cells, np.uint8).reshape(self.layout.shape)
        if layout == self.layout:
            return own
        rows, columns, choices = _translation(self.layout, layout)
        translated: Choices = choices[own[rows, columns]]
        return translated


NEUTRAL = Plan.constant(1.0)


@lru_cache(maxsize=256)
def _translation(old: Layout, new: Layout) -> tuple[Ints, Ints, Choices]:
    rows = np.array([*old.rows_of(new.scenarios), len(old.scenarios)])
    columns = np.searchsorted(old.gap_edges_ms, (0, *new.gap_edges_ms), side="right")
    return rows[:, None], columns, new.nearest(old.deltas).astype(np.uint8)


@lru_cache(maxsize=64)
def deck(layout: Layout) -> Choices:
    """The plans [plan, scenario, gap] to explore with. Stored actions name them by their place.

    Some boost throughout and some leave δ at 1, so that neither is an extrapolation. In the others
    a row keeps its δ from gap to gap, or draws afresh. A row depends on its scenario's name alone.
    """
    gaps = layout.shape[1]
    streams = (shake_128(name.encode(errors="replace")) for name in (*layout.scenarios, "*"))
    noise = b"".join([stream.digest(4 * DECK * gaps) for stream in streams])
    fresh, keep = np.frombuffer(noise, ">u2").reshape(-1, DECK, gaps, 2).transpose(3, 1, 0, 2)
    plans: Choices = (fresh % len(layout.deltas)).astype(np.uint8, order="C")
    for gap in range(1, gaps):
        kept = keep[..., gap] < _KEEP_CHANCE * 2**16
        plans[..., gap] = np.where(kept, plans[..., gap - 1], plans[..., gap])
    plans[:_BOOSTING] = np.argmax(layout.deltas)
    plans[_BOOSTING : _BOOSTING + _NEUTRAL] = layout.nearest((1.0,))
    plans.flags.writeable = False
    return plans
