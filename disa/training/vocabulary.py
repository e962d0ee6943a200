"""Chooses a model's scenarios and bins from data. What a live model has chosen never changes."""

from dataclasses import replace

import numpy as np

from disa.arrays import Floats, first_rows, previous
from disa.config import LearnConfig
from disa.estimator.fitting import frequencies
from disa.estimator.parameters import Chains, Estimator, normalised
from disa.recipes.features import ANY_SCENARIO, MAX_SCENARIOS, RECIPES, Features
from disa.recipes.recipe import Vocabulary
from disa.steps import AD_COLUMNS, Steps

# Running counts are mostly small, so the cuts reach further into the upper tail.
_QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.95)


def choose_features(live: Features | None, steps: Steps, config: LearnConfig) -> Features:
    """The live features with columns for new scenarios, or the config's from nothing."""
    deltas = tuple(sorted(config.deltas))
    wanted = Vocabulary(config.recipe, (), config.gap_edges_ms, deltas, config.ad_features)
    features = live or Features(**vars(RECIPES[config.recipe].begin(wanted)))
    features = replace(features, scenarios=_scenarios(features.scenarios, steps))
    if len(features.bin_edges) == len(features.binned_names):
        return features
    return replace(features, bin_edges=_bin_edges(features, steps) | dict(features.bin_edges))


def _scenarios(known: tuple[str, ...], steps: Steps) -> tuple[str, ...]:
    """The known names, then the new ones, commonest first, for as long as there is room."""
    counts = np.bincount(steps.scenario, minlength=len(steps.scenario_names)).tolist()
    ranked = sorted(
        (-count, name) for name, count in zip(steps.scenario_names, counts, strict=True) if count
    )
    names = dict.fromkeys([*known, *(name for _, name in ranked if name != ANY_SCENARIO)])
    return tuple(names)[:MAX_SCENARIOS] or ("default",)


def _bin_edges(features: Features, steps: Steps) -> dict[str, Floats]:
    start = features.empty_past(len(steps)).totals
    totals = features.running_totals(steps, features.scenario_codes(steps), start)
    before = previous(totals, first_rows(steps.lengths), start)
    edges = dict(zip(features.total_names, map(_quantiles, before.T), strict=True))
    if features.ad_features:
        ads = np.empty((0, len(AD_COLUMNS))) if steps.ads is None else steps.ads
        edges |= dict(zip(AD_COLUMNS, map(_quantiles, ads.T), strict=True))
    return edges


def _quantiles(values: Floats) -> Floats:
    present = values[~np.isnan(values)]
    return np.unique(np.quantile(present, _QUANTILES, method="lower")) if len(present) else present


def widened(live: Estimator, features: Features, chains: Chains) -> Estimator:
    """The live θ as a start for EM over a wider vocabulary: new symbols favour no state."""
    emission = {}
    for name, shape in features.emission_shapes(live.states).items():
        table = np.broadcast_to(frequencies(chains, name, shape[-1]), shape).copy()
        if name in live.emission:
            known = table[..., : live.emission[name].shape[-1]]
            known[:] = live.emission[name] * known.sum(axis=-1, keepdims=True)
        emission[name] = table
    return Estimator(live.initial, live.transition, emission)


def narrowed(estimator: Estimator, live: Estimator) -> Estimator:
    """θ given that a symbol is one that `live` knows, so that likelihoods can be compared."""
    emission = {
        name: normalised(estimator.emission[name][..., : table.shape[-1]])
        for name, table in live.emission.items()
    }
    return Estimator(estimator.initial, estimator.transition, emission)
