"""`funnel` observes scenario, gap and response. Its input is whether the last step was shown."""

from dataclasses import replace

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.parameters import MISSING, Estimator
from disa.recipes.recipe import Filter, Past, Vocabulary
from disa.steps import Steps

RESPONSES = ("none", "click", "purchase")


def responses(steps: Steps) -> Ints:
    return np.where(steps.purchases > 0, 2, steps.clicks > 0)


class Funnel:
    reads_plans = False
    per_price = True

    def begin(self, wanted: Vocabulary) -> Vocabulary:
        return replace(wanted, input_deltas=(), ad_features=False, window_ms=0)

    def fault(self, words: Vocabulary) -> str:
        return "ad_features needs the paper recipe" * words.ad_features

    def inputs(self, words: Vocabulary) -> int:
        return 2

    def total_names(self, words: Vocabulary) -> tuple[str, ...]:
        return ()

    def emission_shapes(self, words: Vocabulary, states: int) -> dict[str, tuple[int, ...]]:
        return {
            "scenario": (states, len(words.scenarios)),
            "gap": (states, len(words.gap_edges_ms) + 1),
            "response": (states, len(RESPONSES)),
        }

    def inputs_after(self, words: Vocabulary, steps: Steps) -> Ints:
        return steps.shown.astype(np.int64)

    def symbols(self, words: Vocabulary, steps: Steps, before: Past) -> dict[str, Ints]:
        gap = np.searchsorted(words.gap_edges_ms, steps.ts_ms - before.ts_ms, side="right")
        return {
            "gap": np.where(before.inputs == self.inputs(words), MISSING, gap),
            "response": np.where(steps.shown, responses(steps), MISSING),
        }

    def filter(self, words: Vocabulary, estimator: Estimator) -> Filter:
        return Filter(estimator)

    def cell_likelihood(self, estimator: Estimator) -> Floats:
        emission = estimator.emission
        return (emission["scenario"][:, :, None] * emission["gap"][:, None])[..., None]
