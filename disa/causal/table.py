"""The ledger as inference reads it: rows that each have enough to go by, and their costs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from disa.arrays import Floats, Ints
from disa.causal.ledger import BUCKETS, COST, EXPECTED_COST, OTHERS, PURCHASES, REVENUE, Period
from disa.strategies import BOOST, NAMES, NEUTRAL, RESTRAIN, in_lineup

MOST_ROWS = 2_000
MOST_NAME_BYTES = 100_000
"""Both keep a model, and what ad servers are told, small."""
_FEWEST_PURCHASES, _SURE_PURCHASES = 10, 30
_FEWEST_IN_A_PERIOD = 200


@dataclass(frozen=True, eq=False)
class Table:
    """Its periods have a row for each of `categories`, and a last for all the thin ones."""

    categories: tuple[str, ...]
    rows: Ints
    """Those of the categories in the ledger."""
    periods: list[Period]
    unreached_revenue: float
    """Of the categories that have no ads, which no strategy can change."""

    @classmethod
    def of(cls, periods: list[Period], names: dict[str, int], rows: Ints | None = None) -> Self:
        """A period with very few purchases is left out, as its noise cannot be measured."""
        periods = [each for each in periods if each.purchases >= _FEWEST_IN_A_PERIOD]
        if not periods:
            return cls((), np.empty(0, np.int64), [], 0.0)
        totals = np.sum([each.totals.sum(axis=(1, 2)) for each in periods], axis=0)
        reached, listed = (totals[:, [COST, EXPECTED_COST]] > 0).any(axis=1), ["", *names]
        rows = _own_rows(totals, listed) if rows is None else rows
        thin = np.setdiff1d(np.flatnonzero(reached), rows)
        grouped = [
            Period(
                each.lineup, np.concatenate([each.totals[rows], [each.totals[thin].sum(axis=0)]])
            )
            for each in periods
        ]
        _bring_up_to_date(grouped, [each.outdated for each in periods])
        unreached = sum(
            each.totals[~reached, :, :, REVENUE].sum() / each.lineup.bit_count() for each in periods
        )
        return cls(tuple(listed[row] for row in rows), rows, grouped, float(unreached))

    @cached_property
    def strategies(self) -> list[int]:
        """Those that were dealt in some period."""
        return sorted({each for period in self.periods for each in in_lineup(period.lineup)})

    @cached_property
    def purchases(self) -> Floats:
        """By row."""
        counts: Floats = np.sum(
            [p.totals[..., PURCHASES].sum(axis=(1, 2)) for p in self.periods], 0
        )
        return counts

    @cached_property
    def paid(self) -> Floats:
        """[row, bucket, strategy]"""
        return over_all_periods(self.periods, COST)

    @cached_property
    def cost(self) -> Floats:
        """[row, strategy]: the real cost, with as little of its noise as can be.

        It starts as (the category's total × the strategy's share). From there it moves towards the
        expected cost, and then towards what was paid, each time as far as the data bear out.
        """
        paid, by_bucket = self.paid.sum(axis=1), over_all_periods(self.periods, EXPECTED_COST)
        # What was paid has to do where nothing is expected: in a category whose impressions state
        # no bid, or under a strategy so new that none of its trajectories is sealed.
        lacking = ~by_bucket.any(axis=(1, 2), keepdims=True) | ~by_bucket.any(axis=(0, 1))
        scale = ratio(by_bucket.sum(), (self.paid * ~lacking).sum()) or 1
        by_bucket = np.where(lacking, scale * self.paid, by_bucket)
        expected, weight = by_bucket.sum(axis=1), self.purchases + 1
        plain = ratio(np.outer(expected.sum(axis=1), expected.sum(axis=0)), expected.sum())
        smooth = _moved(plain, by_bucket, weight)
        # A few clicks' worth of the whole shop's rate keeps a thin category from being free.
        rate = ratio(paid.sum(axis=1) + 1e-4 * paid.sum(), smooth.sum(axis=1) + 1e-4 * smooth.sum())
        rate = rate[:, None] * ratio(paid.sum(axis=0), rate @ smooth)
        # A pCTR can be wrong for one strategy in one category, as after a click that persuades.
        # Only what was paid for each expected unit is moved, so that the smoothing stands.
        due, unforeseen = rate * expected, self.paid - by_bucket * ratio(paid, expected)[:, None]
        borne_out = _moved(due, unforeseen + paid[:, None] / BUCKETS, weight)
        cost = rate * smooth * np.where(due > 0, ratio(borne_out, due), 1)
        return cost * ratio(paid.sum(axis=0), cost.sum(axis=0))


def ratio(above: Floats | float, below: Floats | float) -> Floats:
    """0 where `below` is."""
    return np.where(np.equal(below, 0), 0.0, np.divide(above, below + np.equal(below, 0)))


def _moved(guess: Floats, by_bucket: Floats, weight: Floats) -> Floats:
    """Towards the totals, by τ² / (τ² + noise). τ² is their real spread around the guesses."""
    off = np.where(guess > 0, ratio(by_bucket.sum(axis=1), guess) - 1, 0)
    noise = relative_noise(by_bucket, guess, weight) / weight[:, None]
    spread = np.maximum(weight @ (off**2 - noise) / weight.sum(), 0)
    moved: Floats = guess * (1 + off * ratio(spread, spread + noise))
    return moved


def relative_noise(by_bucket: Floats, scale: Floats, weight: Floats) -> Floats:
    """φ [strategy], such that a row's total over its `scale` has the variance φ / weight[row].

    A total's variance is `BUCKETS` times that between its buckets. One row's is itself too noisy,
    so all rows share one law.
    """
    variance = ratio(BUCKETS * by_bucket.var(axis=1, ddof=1), scale**2)
    noise: Floats = weight**2 @ variance / weight.sum()
    return noise


def over_all_periods(periods: list[Period], amount: int) -> Floats:
    """[row, bucket, strategy] of a cost.

    For a period in which a strategy was not dealt, it is put between restraining and boosting, as
    far along as it was when it was dealt.
    """
    parts = [period.totals[..., amount] for period in periods]
    dealt = np.array([[period.lineup >> k & 1 for k in range(len(NAMES))] for period in periods])
    sums = np.array([part.sum(axis=(0, 1)) for part in parts])
    above = dealt * (sums - sums[:, [RESTRAIN]])
    along = ratio(above.sum(axis=0), dealt.T @ above[:, BOOST])
    whole = np.zeros_like(parts[0])
    for part, lacking in zip(parts, dealt.any(axis=0) & (dealt == 0), strict=True):
        low, high = part[..., [RESTRAIN]], part[..., [BOOST]]
        whole += part + lacking * np.maximum(low + along * (high - low), 0)
    return whole


def relative_costs(periods: list[Period]) -> tuple[Floats, float]:
    """Each strategy's cost over δ = 1's, or 0 if unknown; and the relative error of the latter."""
    by_bucket = over_all_periods(periods, COST).sum(axis=0)
    neutral = by_bucket[:, NEUTRAL]
    error = np.sqrt(BUCKETS) * neutral.std(ddof=1) / neutral.sum() if neutral.any() else np.inf
    return ratio(by_bucket.sum(axis=0), neutral.sum()), float(error)


def _bring_up_to_date(periods: list[Period], outdated: list[bool]) -> None:
    """Scales the costs of outdated periods to those of the others."""
    old, new = ([p for p, was in zip(periods, outdated, strict=True) if was == b] for b in (1, 0))
    if old and new:
        before, now = relative_costs(old)[0], relative_costs(new)[0]
        for period in old:
            period.reach = np.where(before * now > 0, ratio(before, now), 1)
            period.totals[..., COST] /= period.reach


def _own_rows(totals: Floats, names: list[str]) -> Ints:
    """A category with few purchases is chosen by its cost, so that luck in buying plays no part."""
    purchases = totals[:, PURCHASES]
    cost = totals[:, EXPECTED_COST if totals[:, EXPECTED_COST].any() else COST]
    due = purchases.sum() * ratio(cost, cost.sum())
    enough = ((due >= _FEWEST_PURCHASES) & (purchases > 0)) | (purchases >= _SURE_PURCHASES)
    enough &= totals[:, [COST, EXPECTED_COST]].any(axis=1)
    enough[OTHERS] = False
    rows = np.flatnonzero(enough)
    rows = rows[np.argsort(-due[rows], kind="stable")][:MOST_ROWS]
    fitting: Ints = rows[np.cumsum([len(names[row].encode()) for row in rows]) <= MOST_NAME_BYTES]
    return fitting
