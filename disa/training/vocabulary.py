"""Chooses a model's scenarios and bins from data. A live model's bins never change."""

from collections import Counter
from dataclasses import replace

import numpy as np

from disa.arrays import Floats, first_rows, previous
from disa.config import LearnConfig
from disa.method_table import method_of
from disa.recipes.features import ANY_SCENARIO, MAX_SCENARIOS, Features
from disa.recipes.recipe import Vocabulary
from disa.steps import AD_COLUMNS, Steps

# Running counts are mostly small, so the cuts reach further into the upper tail.
_QUANTILES = (0.2, 0.4, 0.6, 0.8, 0.95)
_LEAST_SHARE, _ENOUGH_STEPS, _LEAD_STEPS = 0.001, 100, 20


def choose_features(live: Features | None, steps: Steps, config: LearnConfig) -> Features:
    """The live features with columns for new scenarios, or the config's from nothing."""
    deltas = tuple(sorted(config.deltas))
    wanted = Vocabulary(config.recipe, (), config.gap_edges_ms, deltas, config.ad_features)
    wanted = replace(wanted, window_ms=config.window_ms)
    if live and live.window_ms:
        live = replace(live, input_deltas=deltas, window_ms=config.window_ms)
    features = live or Features(**vars(method_of(config.recipe).recipe.begin(wanted)))
    features = replace(features, scenarios=_scenarios(features.scenarios, steps))
    if len(features.bin_edges) == len(features.binned_names):
        return features
    return replace(features, bin_edges=_bin_edges(features, steps) | dict(features.bin_edges))


def _scenarios(known: tuple[str, ...], steps: Steps) -> tuple[str, ...]:
    """The known names, then the new ones, commonest first, for as long as there is room."""
    return tuple(dict.fromkeys([*known, *_common(steps)]))[:MAX_SCENARIOS] or ("default",)


def _counts(steps: Steps) -> Counter[str]:
    counts = np.bincount(steps.scenario, minlength=len(steps.scenario_names)).tolist()
    return Counter(dict(sorted(zip(steps.scenario_names, counts, strict=True))))


def _common(steps: Steps) -> list[str]:
    """The scenarios that deserve a column, commonest first."""
    fewest = max(1, min(_ENOUGH_STEPS, _LEAST_SHARE * len(steps.scenario)))
    return [
        name for name, n in _counts(steps).most_common() if n >= fewest and name != ANY_SCENARIO
    ]


def with_room(live: Features, steps: Steps) -> Features:
    """Without the scenarios that must make way for new ones with over twice their traffic."""
    counts, known = _counts(steps), live.scenarios
    waiting = [name for name in _common(steps) if name not in known][MAX_SCENARIOS - len(known) :]
    pairs = zip(sorted(known, key=lambda name: counts[name])[:-1], waiting, strict=False)
    if not (leaving := {old for old, new in pairs if counts[new] > 2 * counts[old] + _LEAD_STEPS}):
        return live
    features = replace(live, scenarios=tuple(name for name in known if name not in leaving))
    return replace(features, bin_edges={n: features.bin_edges[n] for n in features.binned_names})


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
