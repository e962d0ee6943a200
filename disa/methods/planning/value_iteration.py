"""Computes plans from the `censored` recipe's θ, by point-based value iteration.

Each of a spread of beliefs keeps a plan and its values. A sweep counts the expected auctions under
that plan, and then, from the last gap back, gives each cell the δ that gains most on them. So the
work grows only linearly with the scenarios. This is done along a ladder of click prices.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from disa.arrays import Bools, Floats, Ints
from disa.methods.planning.auctions import LOST, Auctions
from disa.methods.planning.plan_set import BOOSTED_CLICKS, CLICKS, PURCHASES, count_weights
from disa.plans import Choices

LADDER = 1.71 ** np.arange(-7, 8)
"""Click prices, as multiples of the log's purchases per click."""

_POINTS = 40
_FIRST_SWEEPS, _SWEEPS = 50, 20
_PRICES_PER_RUNG = 4


@dataclass(frozen=True, eq=False)
class Problem:
    """`allowed` is [scenario, δ], and `default` [scenario] holds once an action has expired."""

    auctions: Auctions
    deltas: Floats
    allowed: Bools
    default: Ints

    def solve(self, beliefs: Floats, prices: Floats, markup: float) -> tuple[Choices, Floats]:
        """The plans [plan, scenario, gap] that are best for some belief and price, with values."""
        cells = self._constant(self._neutral, len(beliefs))
        values = self.constants()[[self._neutral] * len(beliefs)]
        found = []
        for rung, weight in enumerate(count_weights(prices, 1, markup)):
            for _ in range(_SWEEPS if rung else _FIRST_SWEEPS):
                cells, values = self._sweep(beliefs, cells.copy(), values, weight)
            found.append((cells, values))
        cells, values = (np.concatenate(each) for each in zip(*found, strict=True))
        between = np.geomspace(prices[0], prices[-1], _PRICES_PER_RUNG * len(prices))
        weights = np.concatenate([count_weights(between, 1, each) for each in (1, markup)])
        kept = np.unique((beliefs @ np.einsum("pix,wx->wip", values, weights)).argmax(axis=2))
        return cells[kept, :-1].transpose(0, 2, 1).astype(np.uint8, order="C"), values[kept]

    def constants(self) -> Floats:
        """[δ, state, count]: what follows if every action holds one δ throughout."""
        auctions = self.auctions
        cells = np.concatenate([self._constant(d, 1) for d in range(len(self.deltas))])
        shown = auctions.between(cells)[..., None] * self._won(cells)[:, :, None]
        now = np.einsum("dfijs,dfjsx->dix", shown, self._counts(cells))
        onward = np.einsum("dfijs,sjr,rjk->dik", shown, auctions.response, auctions.moves[1:])
        return np.linalg.solve(np.eye(len(auctions.start)) - onward, now)

    def _sweep(
        self, beliefs: Floats, cells: Ints, values: Floats, weight: Floats
    ) -> tuple[Ints, Floats]:
        auctions, after = self.auctions, self.auctions.moves[1:]
        held = auctions.between(cells, beliefs[:, None])[:, :, 0]
        outcomes = np.einsum("is,sir,rij->isrj", auctions.scenario, auctions.response, after)
        scores = held @ (outcomes @ (values @ weight).T).reshape(len(outcomes), -1)
        best = scores.reshape(*held.shape[:2], -1, len(after), len(values)).argmax(axis=-1)
        followed = np.einsum("sir,rij,qjx->srqix", auctions.response, after, values, optimize=True)
        scenarios = np.arange(len(followed))
        # [plan, bin, state, scenario, count]: an impression, and then the best plan that we keep
        later = sum(followed[scenarios, r, best[..., r]] for r in range(len(after)))
        shown = np.swapaxes(later, 2, 3) + self._response_counts
        dearer = np.outer(weight[BOOSTED_CLICKS], self.deltas > 1)
        bins = cells.shape[1]
        by_bin = np.zeros((len(cells), bins, len(auctions.start), len(weight)))

        def value(now: int, elsewhere: Floats) -> Floats:
            lost, repeats = auctions.losses(auctions.shown(cells[:, now]), now)
            gained = shown[:, now] + self._boost_counts(cells[:, now])
            won = np.einsum("pis,pisx->pix", self._won(cells[:, now]), gained)
            return repeats @ (won + lost @ elsewhere)  # type: ignore[no-any-return]

        for now in reversed(range(bins)):
            elsewhere = np.einsum("jg,pgjx->pjx", auctions.onward[now], by_bin)
            if now < bins - 1:
                here = auctions.onward[now, :, now, None] * value(now, elsewhere)
                if_lost = auctions.moves[LOST] @ (elsewhere + here)
                met = held[:, now, :, None] * auctions.scenario
                gain = (met * ((shown[:, now] - if_lost[:, :, None]) @ weight)).sum(axis=1)
                clicks = (met * self._response_counts[..., CLICKS]).sum(axis=1)
                gains = (gain[..., None] + clicks[..., None] * dearer) * auctions.win
                cells[:, now] = np.where(self.allowed, gains, -np.inf).argmax(axis=2)
            by_bin[:, now] = value(now, elsewhere)
        return cells, np.einsum("if,pfix->pix", auctions.gap, by_bin)

    @property
    def _neutral(self) -> int:
        return int(np.abs(self.deltas - 1).argmin())

    def _constant(self, choice: int, count: int) -> Ints:
        cells = np.full((count, self.auctions.gap.shape[1], len(self.default)), choice)
        cells[:, -1] = self.default
        return cells

    def _won(self, cells: Ints) -> Floats:
        """[..., state, scenario]: the chance that an auction is in the scenario, and is won."""
        won: Floats = self.auctions.wins(cells)[..., None, :] * self.auctions.scenario
        return won

    @cached_property
    def _response_counts(self) -> Floats:
        """[state, scenario, count] of an impression that is not boosted."""
        counts = np.zeros((3, 3))
        counts[2, PURCHASES] = counts[1:, CLICKS] = 1
        result: Floats = self.auctions.response.swapaxes(0, 1) @ counts
        return result

    def _boost_counts(self, cells: Ints) -> Floats:
        clicks = self._response_counts[..., CLICKS] * (self.deltas[cells] > 1)[..., None, :]
        return clicks[..., None] * np.eye(3)[BOOSTED_CLICKS]  # type: ignore[no-any-return]

    def _counts(self, cells: Ints) -> Floats:
        return self._response_counts + self._boost_counts(cells)


def spread_out(beliefs: Floats, chances: Floats, rng: np.random.Generator) -> Floats:
    """A few of the beliefs [n, state], drawn by their chance and their distance from the others."""
    kept = [rng.choice(len(beliefs), p=chances / chances.sum())]
    distance = np.abs(beliefs - beliefs[kept[0]]).sum(axis=1)
    while len(kept) < _POINTS and (weights := chances * distance**2).max() > 1e-12:
        kept.append(rng.choice(len(beliefs), p=weights / weights.sum()))
        distance = np.minimum(distance, np.abs(beliefs - beliefs[kept[-1]]).sum(axis=1))
    return beliefs[kept]
