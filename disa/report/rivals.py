"""Models with no hidden state: tables of how often a symbol follows what can be seen."""

from collections.abc import Sequence

import numpy as np

from disa.arrays import Bools, Floats, Ints
from disa.estimator.parameters import MISSING

_PRIOR_STRENGTHS = 4.0 ** np.arange(13)


def log_chances(symbols: Ints, contexts: Sequence[Ints], training: Bools) -> Floats:
    """log P(symbol) [table, step], where table i knows the first i contexts.

    Only `training` steps are counted. Each table leans on the one before it, as strongly as
    leave-one-out likelihood asks, so a context that tells nothing costs next to nothing.
    A missing symbol has probability 1.
    """
    present = symbols != MISSING
    result = np.zeros((len(contexts) + 1, len(symbols)))
    if not present.any():
        return result
    symbols, counted = symbols[present], training[present]
    size = int(symbols.max()) + 1
    chance = np.full(len(symbols), 1 / size)
    cell: Ints = np.zeros(len(symbols), np.int64)
    for table in range(len(result)):
        if table:
            cell = joined(cell, contexts[table - 1][present])
        # A training step is left out of its own counts.
        seen, alike = (_count(each, counted) - counted for each in (cell, joined(cell, symbols)))
        strength = _best_strength(alike[counted], seen[counted], chance[counted])
        chance = (alike + strength * chance) / (seen + strength)
        result[table, present] = np.log(chance)
    return result


def joined(first: Ints, second: Ints) -> Ints:
    """One small code for each pair of symbols; either may be `MISSING`."""
    pairs = (first - MISSING) * (int(second.max()) + 2) + (second - MISSING)
    if pairs.max() < len(pairs):
        return pairs
    return np.unique(pairs, return_inverse=True)[1]


def _count(cell: Ints, counted: Bools) -> Floats:
    return np.bincount(cell, counted).astype(np.float64)[cell]


def _best_strength(alike: Floats, seen: Floats, prior: Floats) -> float:
    scores = [np.log((alike + each * prior) / (seen + each)).sum() for each in _PRIOR_STRENGTHS]
    return float(_PRIOR_STRENGTHS[np.argmax(scores)])
