"""`paper`, as published. Its input is the nearest of `input_deltas` to the last step's δ.

It observes the scenario and the quantities of `bin_edges`: totals over earlier steps, per
scenario, and optionally `AD_COLUMNS`. A value's bin is the number of edges below it.
"""

from dataclasses import replace

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.parameters import MISSING, Estimator
from disa.recipes.recipe import Filter, Past, Vocabulary
from disa.steps import AD_COLUMNS, Steps


class Paper:
    reads_plans = False
    per_price = False

    def begin(self, wanted: Vocabulary) -> Vocabulary:
        return replace(wanted, window_ms=0)

    def fault(self, words: Vocabulary) -> str:
        return "" if words.input_deltas else "the paper recipe needs input_deltas"

    def inputs(self, words: Vocabulary) -> int:
        return len(words.input_deltas)

    def total_names(self, words: Vocabulary) -> tuple[str, ...]:
        kinds = ("impressions", "clicks", "pcvr")[: 2 + words.ad_features]
        return tuple(f"{kind}:{scenario}" for scenario in words.scenarios for kind in kinds)

    def emission_shapes(self, words: Vocabulary, states: int) -> dict[str, tuple[int, ...]]:
        binned = self.total_names(words) + AD_COLUMNS * words.ad_features
        sizes = {"scenario": len(words.scenarios)}
        sizes |= {name: len(words.bin_edges[name]) + 1 for name in binned}
        return {name: (self.inputs(words) + 1, states, size) for name, size in sizes.items()}

    def inputs_after(self, words: Vocabulary, steps: Steps) -> Ints:
        roots = np.sqrt(words.input_deltas)  # δ is a ratio, so nearness is geometric
        return (roots[:-1] * roots[1:]).searchsorted(steps.delta)

    def symbols(self, words: Vocabulary, steps: Steps, before: Past) -> dict[str, Ints]:
        if not words.ad_features or steps.ads is None:
            return {}
        return {
            name: np.where(np.isnan(values), MISSING, words.bin_edges[name].searchsorted(values))
            for name, values in zip(AD_COLUMNS, steps.ads.T, strict=True)
        }

    def filter(self, words: Vocabulary, estimator: Estimator) -> Filter:
        return Filter(estimator)

    def cell_likelihood(self, estimator: Estimator) -> Floats:
        return estimator.emission["scenario"].transpose(1, 2, 0)[:, :, None]
