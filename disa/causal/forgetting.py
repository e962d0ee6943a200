"""Lets evidence go when the market has changed, or when there is enough of it. Never by the date.

Recent evidence is held apart, and tested against the older in three ways: has the lift of all
categories together changed, or its pattern among them, or what the strategies cost? If so, only the
recent is kept. If not, it is added to the older once it has grown to a fair part of that.
"""

import numpy as np

from disa.causal.ledger import BUCKETS, Ledger
from disa.causal.posterior import doses, lift_evidence, observe, sample
from disa.causal.table import Table, ratio
from disa.strategies import BOOST, NEUTRAL, RESTRAIN

MOST_PURCHASES = 200_000
"""With so many, the forecast is good to about ±0.7%."""
_FEWEST_PURCHASES = 1_500
_RECENT_SHARE = 1 / 3
_OTHER_DESIGN, _ENOUGH_PURCHASES = 0.15, 20_000
_MOST_UNCATEGORISED = 0.05
_ERRORS = 3.5
_COST_ERRORS, _LEAST_COST_CHANGE = 5.0, 0.15


def review(ledger: Ledger) -> str | None:
    """Returns a clause that says what has changed, if older evidence was dropped."""
    new, old = ledger.held(older=False), ledger.held(recent=False)
    if lacks_categories(ledger):
        # Those that follow an ad get its category, so what is left would flatter the ads.
        ledger.drop(recent=True)
        ledger.spoilt = True
        return None
    if new < _FEWEST_PURCHASES:
        return None
    ledger.spoilt = False
    if ledger.outdated:
        if new >= min(4 * old, _ENOUGH_PURCHASES):
            ledger.drop(recent=False)
        return None
    before, change = Table.of(ledger.periods(recent=False), ledger.categories), None
    now = Table.of(ledger.periods(older=False), ledger.categories, before.rows)
    if before.periods and now.periods and (change := _change(before, now)):
        ledger.drop(recent=False)
        ledger.proven = False
    # What is recent at a change may have begun before it, and is soon tested in its turn.
    if change or new >= _RECENT_SHARE * old:
        ledger.fold(MOST_PURCHASES)
    return change


def lacks_categories(ledger: Ledger) -> bool:
    recent = ledger.held(older=False)
    return ledger.uncategorised > _MOST_UNCATEGORISED * max(recent, _FEWEST_PURCHASES)


def note_levers(ledger: Ledger, levers: str) -> None:
    if ledger.levers not in ("", levers):
        ledger.drop(recent=True)
        ledger.drop(recent=False)
        ledger.proven, ledger.restrained = False, None
    ledger.levers = levers


def note_design(ledger: Ledger, before: float, restrained: float) -> None:
    """If this share is far from that of the evidence so far, that evidence is outdated.

    A user's keys compete for slots, so a boost wins more among rivals that are mostly restrained.
    Outdated evidence tells what spend earns, but not what a strategy spends, and is soon dropped.
    """
    if ledger.restrained is None:
        ledger.restrained = before
    if abs(restrained - ledger.restrained) > _OTHER_DESIGN:
        ledger.fold(MOST_PURCHASES)
        ledger.restrained, ledger.outdated = restrained, True


def outdate(ledger: Ledger) -> None:
    """For when the strategies have come to spend otherwise, whatever their shares."""
    ledger.fold(MOST_PURCHASES)
    ledger.outdated, ledger.proven = True, False
    ledger.changes += 1


def _change(before: Table, now: Table) -> str | None:
    if _costs_differ(before, now):
        return "boosting or restraining no longer costs what it did"
    lifts = sample(before, np.random.default_rng(0)).lift
    precision, pull = lift_evidence([observe(period) for period in now.periods], doses(now))
    expected = lifts.mean(axis=0)
    contrasts = {
        "ads no longer cause what they did": np.ones(len(expected)),
        "ads now work in other categories": expected - ratio(precision @ expected, precision.sum()),
    }
    for change, contrast in contrasts.items():
        foretold = lifts @ (contrast * precision)
        error = np.sqrt(contrast**2 @ precision + foretold.var())
        if abs(contrast @ pull - foretold.mean()) > _ERRORS * error:
            return change
    return None


def _costs_differ(before: Table, now: Table) -> bool:
    """By what restraining and boosting cost over δ = 1."""
    shares, variance = [], 0.0
    for table in (before, now):
        by_bucket = table.paid.sum(axis=0)
        if not by_bucket[:, NEUTRAL].any():
            return False
        share = by_bucket.sum(axis=0) / by_bucket[:, NEUTRAL].sum()
        residual = (by_bucket - share * by_bucket[:, [NEUTRAL]]) / by_bucket[:, NEUTRAL].sum()
        variance += BUCKETS * residual.var(axis=0, ddof=1)
        shares.append(share)
    least = np.maximum(_COST_ERRORS * np.sqrt(variance), _LEAST_COST_CHANGE)
    return bool((abs(shares[0] - shares[1]) > least)[[RESTRAIN, BOOST]].any())
