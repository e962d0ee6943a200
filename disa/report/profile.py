"""What is expected of a user in each state: the contents of the paper's Table 2."""

from dataclasses import dataclass

import numpy as np

from disa.arrays import Floats, Ints, first_rows, previous
from disa.estimator.filter import Filtered
from disa.estimator.parameters import MISSING, Chains, normalised
from disa.methods.planning.training import sees_no_losses
from disa.model import Model
from disa.report.check import behaviour
from disa.steps import AD_COLUMNS, Trajectories


@dataclass(frozen=True, eq=False)
class Profile:
    """A model's states on a sample of a log.

    `chances` has the tables [state, symbol] of scenario, gap and response, and `evidence` the
    number of steps [state] at which each was observed. `paper` models neither gap nor response,
    so its tables are counted from the log; `levels` has E[o | state] of its binned features.
    `moves` is T [not shown or shown, from, to]. `sees_unshown` says whether the first of these
    was learned; otherwise it is the identity.
    """

    share: Floats
    chances: dict[str, Floats]
    evidence: dict[str, Floats]
    levels: dict[str, Floats]
    moves: Floats
    sees_unshown: bool

    @property
    def response_chance(self) -> Floats:
        """P(click or purchase | state, shown)."""
        return 1 - self.chances["response"][:, 0]

    @property
    def purchase_chance(self) -> Floats:
        """P(purchase | state, shown)."""
        return self.chances["response"][:, 2]


def profile_states(model: Model, data: Trajectories) -> Profile:
    chains, seen = model.features.chains(data), behaviour(model, data).symbols
    filtered = model.tracker.filter.run(data, chains)
    sizes = {"scenario": len(model.scenarios), "gap": len(model.gap_edges_ms) + 1, "response": 3}
    counts = {name: _counts(filtered.posterior, seen[name], size) for name, size in sizes.items()}
    levels: dict[str, Floats] = {}
    if model.infers_lost_auctions:
        chances = _without_last_places(model)
        moves, sees_unshown = model.estimator.transition[:2].copy(), not sees_no_losses(model)
    elif model.responses is not None:
        chances = dict(model.estimator.emission)
        moves = model.estimator.transition.copy()
        sees_unshown = model.requests and was_learned(moves[0])
    else:
        chances = {name: _smoothed(each) for name, each in counts.items()}
        levels = _levels(model, data, chains, filtered.posterior)
        moves = _counted_moves(model, data, chains, filtered)
        sees_unshown = bool((~np.delete(data.shown, data.lengths.cumsum() - 1)).any())
    if not sees_unshown:
        moves[0] = np.eye(model.states)
    evidence = {name: each.sum(axis=1) for name, each in counts.items()}
    return Profile(filtered.posterior.mean(axis=1), chances, evidence, levels, moves, sees_unshown)


def _without_last_places(model: Model) -> dict[str, Floats]:
    """`censored` also has all other scenarios, and gaps beyond the window."""
    emission = model.estimator.emission
    gap = np.add.reduceat(emission["gap"], np.arange(len(model.gap_edges_ms) + 1), axis=1)
    response = np.einsum("is,sir->ir", emission["scenario"], emission["response"])
    return {"scenario": normalised(emission["scenario"][:, :-1]), "gap": gap, "response": response}


def was_learned(transition: Floats) -> bool:
    """An input that training never saw has only its pseudocounts: every row is uniform."""
    return len(transition) == 1 or not np.allclose(transition, 1 / len(transition))


def _counts(belief: Floats, symbols: Ints, size: int) -> Floats:
    """Expected counts [state, symbol], for beliefs [state, step]."""
    return np.array([np.bincount(symbols - MISSING, row, size + 1)[1:] for row in belief], float)


def _smoothed(counts: Floats) -> Floats:
    """Shares, with one step's worth of the overall shares added to each state."""
    return normalised(counts + normalised(counts.sum(axis=0) + 1e-3))


def _levels(model: Model, data: Trajectories, chains: Chains, belief: Floats) -> dict[str, Floats]:
    """Σ O(bin | state) × the bin's mean in the log, with the inputs weighed as they occur."""
    features, start = model.features, model.features.empty_past(len(data)).totals
    totals = features.running_totals(data, chains.symbols["scenario"], start)
    before = previous(totals, first_rows(data.lengths), start)
    values = dict(zip(features.total_names, before.T, strict=True))
    if features.ad_features and data.ads is not None:
        values |= dict(zip(AD_COLUMNS, data.ads.T, strict=True))
    inputs = _smoothed(_counts(belief, chains.inputs, features.inputs + 1))
    levels = {}
    for name, column in values.items():
        known = chains.symbols[name] != MISSING
        if known.any():
            means = _bin_means(column[known], chains.symbols[name][known], features.bin_edges[name])
            levels[name] = np.einsum("si,isb,b->s", inputs, model.estimator.emission[name], means)
    return levels


def _bin_means(values: Floats, bins: Ints, edges: Floats) -> Floats:
    """An empty bin stands at its edge."""
    means = np.append(edges, edges[-1] if len(edges) else 0.0)
    counts = np.bincount(bins, minlength=len(means))
    np.divide(np.bincount(bins, values, len(means)), counts, out=means, where=counts > 0)
    return means


def _counted_moves(model: Model, data: Trajectories, chains: Chains, filtered: Filtered) -> Floats:
    """Transitions by whether the ad was shown, for a model that tells them apart only by δ."""
    pairs = np.array([np.eye(model.states)] * 2)
    surprise = filtered.posterior / np.maximum(filtered.predicted, 1e-300)
    was_shown = previous(data.shown, first_rows(data.lengths), False)
    for shown in (0, 1):
        for index, transition in enumerate(model.estimator.transition):
            rows = np.flatnonzero((chains.inputs == index) & (was_shown == shown))
            pairs[shown] += transition * (filtered.posterior[:, rows - 1] @ surprise[:, rows].T)
    return normalised(pairs)
