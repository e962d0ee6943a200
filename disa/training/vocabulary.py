"""Chooses a model's scenarios and bins from data. A live model's bins never change."""

from collections import Counter
from dataclasses import replace

import numpy as np

from disa.arrays import Floats, first_rows, previous
from disa.config import LearnConfig
from disa.estimator.fitting import frequencies
from disa.estimator.parameters import Chains, Estimator, normalised
from disa.model import Model
from disa.policy.plan_set import PlanSet
from disa.policy.planner import MONEY_COLUMNS, context_width
from disa.policy.spova import Policy
from disa.recipes.features import ANY_SCENARIO, MAX_SCENARIOS, RECIPES, Features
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
    features = live or Features(**vars(RECIPES[config.recipe].begin(wanted)))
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


def with_room(live: Model, steps: Steps) -> Model:
    """Without the scenarios that must make way for new ones with over twice their traffic."""
    counts, known = _counts(steps), live.scenarios
    waiting = [name for name in _common(steps) if name not in known][MAX_SCENARIOS - len(known) :]
    pairs = zip(sorted(known, key=lambda name: counts[name])[:-1], waiting, strict=False)
    if not (leaving := {old for old, new in pairs if counts[new] > 2 * counts[old] + _LEAD_STEPS}):
        return live
    kept = [place for place, name in enumerate(known) if name not in leaving]
    features = replace(live.features, scenarios=tuple(known[place] for place in kept))
    features = replace(
        features, bin_edges={n: features.bin_edges[n] for n in features.binned_names}
    )
    policy = live.policy
    if features.window_ms:
        estimator, policy = regrouped(live, features, steps), carried_over(live, features)
    else:
        emission = {n: live.estimator.emission[n] for n in features.emission_shapes(live.states)}
        emission["scenario"] = normalised(emission["scenario"][..., kept] + 1e-12)
        estimator = replace(live.estimator, emission=emission)
        if isinstance(policy, Policy) and context_width(features, live.requests) > MONEY_COLUMNS:
            others = live.states + MONEY_COLUMNS
            first = policy.weights[0][:, [*range(others), *(others + place for place in kept)]]
            policy = replace(policy, weights=(first, *policy.weights[1:]))
    return replace(live, features=features, estimator=estimator, policy=policy)


def regrouped(live: Model, features: Features, steps: Steps) -> Estimator:
    """A `censored` θ over other scenarios or δ. A new scenario splits off from "all others"."""
    old, emission = live.features.layout, live.estimator.emission
    rows = np.array([*old.rows_of(features.scenarios), len(old.scenarios)])
    scenario = emission["scenario"][:, rows]
    if features.scenarios != old.scenarios:
        shares = np.bincount(features.scenario_codes(steps) % len(rows), minlength=len(rows)) + 0.1
        shares, others = shares / shares.sum(), rows == len(old.scenarios)
        scenario = normalised(scenario[:, ~others] + 1e-12) * shares[~others].sum()
        scenario = np.hstack([scenario, np.tile(shares[others], (live.states, 1))])
    win = emission["win"][rows][:, old.nearest(features.input_deltas)]
    tables = {"scenario": scenario, "response": emission["response"][rows], "win": win}
    return replace(live.estimator, emission={**emission, **tables})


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


def carried_over(live: Model, features: Features) -> Policy | PlanSet | None:
    """The live policy for a wider vocabulary: it treats a new scenario as an average one."""
    if isinstance(live.policy, PlanSet):
        rows = [*live.features.layout.rows_of(features.scenarios), -1]
        default = live.policy.default and tuple(live.policy.default[row] for row in rows)
        return replace(live.policy, plans=live.policy.plans[:, rows], default=default)
    added = context_width(features, live.requests) - context_width(live.features, live.requests)
    if live.policy is None or not added:
        return live.policy
    first, *others = live.policy.weights
    average = first[:, live.states + MONEY_COLUMNS :].mean(axis=1, keepdims=True)
    return replace(live.policy, weights=(np.hstack([first, *[average] * added]), *others))
