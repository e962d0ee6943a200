"""The funnel model seen through impressions alone: sums over the lost auctions between them.

Time since a key's last impression falls into the bins of its plan, and a last bin in which the
action has expired. Times are taken as even within a bin. The arithmetic is the same for NumPy
arrays and torch tensors, so that serving, planning and fitting cannot disagree.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any, Self

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.parameters import Estimator

LOST = 0
"""The input after a lost auction. After an impression it is 1 + the response."""

_LEAST_CHANCE = 1e-12
_MOST_STAYING = 1 - 1e-6  # so that every key leaves in the end, and the sums exist


@lru_cache(maxsize=16)
def _jumps(bounds_ms: tuple[int, ...]) -> Floats:
    """[gap, from, to]: the bin of the next auction, for an auction in `from` and such a gap."""
    low = np.array((0, *bounds_ms), np.float64)
    widths = np.maximum(np.diff(low), 1)
    gaps = low[:-1, None] + widths[:, None] * (np.arange(64) + 0.5) / 64
    room = np.append(low, np.inf) - gaps[:, :, None, None] - low[:-1, None]
    jumps = np.zeros((len(low),) * 3)
    jumps[:-1, :-1] = np.diff((room / widths[:, None]).clip(0, 1).mean(axis=1))
    jumps[-1, :, -1] = jumps[:, -1, -1] = 1
    return jumps


@dataclass(frozen=True, eq=False)
class Auctions:
    """θ, for plans given as `cells` [plan, bin, scenario]: places on `win`'s δ axis.

    `moves` [input, from, to] lacks the chance that the key leaves. The other tables are `start`
    [state], `scenario` [state, scenario], `gap` [state, bin], `response` [scenario, state,
    response] and `win` [scenario, δ]. `bounds_ms` are the gap edges and then the window.
    """

    start: Any
    moves: Any
    scenario: Any
    gap: Any
    response: Any
    win: Any
    bounds_ms: tuple[int, ...]
    arrays: ModuleType = np

    @classmethod
    def of(cls, estimator: Estimator, bounds_ms: tuple[int, ...], arrays: ModuleType = np) -> Self:
        def table(name: str) -> Any:
            return estimator.emission[name] + _LEAST_CHANCE

        staying = table("stay")[..., 1:].clip(0, _MOST_STAYING)
        moves = (estimator.transition + _LEAST_CHANCE) * staying
        observed = table("scenario"), table("gap"), table("response"), table("win")[..., 1]
        return cls(estimator.initial + _LEAST_CHANCE, moves, *observed, bounds_ms, arrays)

    @cached_property
    def onward(self) -> Any:
        """[from, state, to]: the bin of the next auction, once the key has moved to that state."""
        jumps = self.arrays.asarray(_jumps(self.bounds_ms))
        return self.arrays.einsum("jb,bfg->fjg", self.gap, jumps)

    def wins(self, cells: Ints) -> Any:
        """The chance of winning an auction in each cell."""
        return self.win[np.arange(cells.shape[-1]), cells.astype(np.int64)]

    def shown(self, cells: Ints) -> Any:
        """[..., state]: the chance that an auction ends in an impression."""
        return self.wins(cells) @ self.scenario.T

    def losses(self, shown: Any, bins: int | slice) -> tuple[Any, Any]:
        """[..., from, to]: a lost auction's move, and the auctions in a bin for each arrival."""
        lost = (1 - shown).clip(0, 1)[..., None] * self.moves[LOST]
        within = self.arrays.einsum("fjf->fj", self.onward)[bins]
        return lost, self.arrays.linalg.inv(self._identity - lost * within[..., None, :])

    def opening(self, defaults: Ints) -> Any:
        """[plan, state]: a new key's expected auctions up to its first impression."""
        return self.start @ self.losses(self.shown(defaults), -1)[1]

    def between(self, cells: Ints, origin: Any = None) -> Any:
        """[plan, bin, from, state]: the expected auctions from one impression up to the next.

        `from` is the state moved to after the first, or else a row of `origin` [plan, from, state].
        """
        lost, repeats = self.losses(self.shown(cells), slice(None))
        arriving = (self._identity if origin is None else origin)[..., None] * self.gap
        held = []
        for now, (lose, repeat) in enumerate(
            zip(lost.swapaxes(0, 1), repeats.swapaxes(0, 1), strict=True)
        ):
            held.append(arriving[..., 0] @ repeat)
            later = (held[-1] @ lose)[..., None] * self.onward[now, :, now + 1 :]
            arriving = arriving[..., 1:] + later
        return self.arrays.stack(held, 1)

    @cached_property
    def _identity(self) -> Any:
        return self.arrays.asarray(np.eye(len(self.start)))
