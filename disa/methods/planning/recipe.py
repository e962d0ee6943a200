"""`censored` is `funnel` for logs of impressions alone: the lost auctions are hidden too.

How long a key went unseen says much once it is known which δ its plan gave meanwhile. So the
filter reads each step's plan. The scenario tables have a last place for all other scenarios.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from disa.arrays import Floats, Ints, first_rows
from disa.estimator.filter import Filtered, rounds
from disa.estimator.parameters import MISSING, Chains, Estimator
from disa.methods.planning.auctions import Auctions
from disa.plans import MAX_PLAN_DELTAS, Plan
from disa.recipes.funnel import RESPONSES, Funnel, responses
from disa.recipes.recipe import Filter, Past, Vocabulary
from disa.steps import Steps

_INPUTS = 1 + len(RESPONSES)
_CACHED_PLANS = 4_000


class Censored(Funnel):
    reads_plans = True

    def begin(self, wanted: Vocabulary) -> Vocabulary:
        return replace(wanted, ad_features=False)

    def fault(self, words: Vocabulary) -> str:
        if not (0 < len(words.input_deltas) <= MAX_PLAN_DELTAS and words.window_ms):
            return f"the censored recipe needs window_ms, and 1 to {MAX_PLAN_DELTAS} input_deltas"
        return super().fault(words)

    def inputs(self, words: Vocabulary) -> int:
        return _INPUTS

    def emission_shapes(self, words: Vocabulary, states: int) -> dict[str, tuple[int, ...]]:
        scenarios, gaps = words.layout.shape
        return {
            "scenario": (states, scenarios),
            "gap": (states, gaps + 1),
            "response": (scenarios, states, len(RESPONSES)),
            "stay": (_INPUTS, states, 2),
            "win": (scenarios, len(words.input_deltas), 2),
        }

    def inputs_after(self, words: Vocabulary, steps: Steps) -> Ints:
        return (1 + responses(steps)) * steps.shown

    def symbols(self, words: Vocabulary, steps: Steps, before: Past) -> dict[str, Ints]:
        return super().symbols(words, steps, before) | {"response": responses(steps)}

    def filter(self, words: Vocabulary, estimator: Estimator) -> Filter:
        return CensoredFilter(words, estimator)


class CensoredFilter(Filter):
    def __init__(self, words: Vocabulary, estimator: Estimator) -> None:
        self.auctions = Auctions.of(estimator, words.bounds_ms)
        self._layout = words.layout
        self._moves = np.concatenate([self.auctions.moves, np.eye(estimator.states)[None]])
        self._waits: dict[Plan, Floats] = {}

    def predict(self, belief: Floats, inputs: Ints) -> Floats:
        """The state moved to after an impression, should the key stay."""
        moved: Floats = np.einsum("in,nij->jn", belief, self._moves[inputs])
        moved /= moved.sum(axis=0)
        return moved

    def log_evidence(self, inputs: Ints, symbols: Mapping[str, Ints]) -> Floats:
        """Of a request. Its gap is already in the predicted belief."""
        if "scenario" not in symbols:
            return np.zeros((len(self.auctions.start), len(inputs)))
        evidence: Floats = np.log(self.auctions.scenario)[:, symbols["scenario"]]
        return evidence

    def run(self, steps: Steps, chains: Chains, start: Floats | None = None) -> Filtered:
        return self._run(steps, chains, start)[0]

    def log_likelihood(self, steps: Steps, chains: Chains) -> Floats:
        """Of the impressions, given that there was a first, and whatever came after the last."""
        firsts, scenario = first_rows(steps.lengths), chains.symbols["scenario"]
        places, plans = steps.plans_in_force()
        cells = np.array([plan.on(self._layout) for plan in plans])
        gap = chains.symbols["gap"].clip(0)
        chances = (
            self._run(steps, chains, None)[1]
            * self.auctions.win[scenario, cells[places, scenario, gap]]
        )
        defaults = cells[:, :, 0]
        seen = (self.auctions.opening(defaults) * self.auctions.shown(defaults)).sum(axis=1)
        chances[firsts] /= seen[places[firsts]]
        return np.add.reduceat(np.log(chances), firsts)

    def _run(self, steps: Steps, chains: Chains, start: Floats | None) -> tuple[Filtered, Floats]:
        """Also each step's chance, but for that of winning, which is the same in every state."""
        auctions, symbols = self.auctions, chains.symbols
        places, plans = steps.plans_in_force()
        waits, scenario = self._waits_under(plans), symbols["scenario"]
        evidence = auctions.scenario.T[scenario]
        evidence *= auctions.response[scenario, :, symbols["response"]]
        order = np.argsort(-chains.lengths, kind="stable")
        belief = np.tile(auctions.start, (len(order), 1)) if start is None else start.T[order]
        predicted, posterior = np.empty_like(evidence), np.empty_like(evidence)
        chances = np.empty(len(evidence))
        for rows in rounds(chains.lengths):
            moved = np.einsum("ni,nij->nj", belief[: len(rows)], self._moves[chains.inputs[rows]])
            waited = np.einsum("ni,nij->nj", moved, waits[places[rows], symbols["gap"][rows]])
            joint = waited * evidence[rows]
            chances[rows] = chance = joint.sum(axis=1)
            predicted[rows], posterior[rows] = waited, (belief := joint / chance[:, None])
        return Filtered(predicted.T / predicted.sum(axis=1), posterior.T), chances

    def _waits_under(self, plans: tuple[Plan, ...]) -> Floats:
        """[plan, gap, from, state]. The gap `MISSING` stands for the wait for a first step."""
        if len(self._waits) > _CACHED_PLANS:
            self._waits = {}
        known = self._waits
        if new := [plan for plan in plans if plan not in known]:
            cells = np.array([plan.on(self._layout).T for plan in new])
            waits = self.auctions.between(np.concatenate([cells, cells[:, :1]], axis=1))
            waits[:, MISSING] = self.auctions.opening(cells[:, 0])[:, None]
            known.update(zip(new, waits, strict=True))
        shape = (len(plans), *self.auctions.gap.T.shape, len(self.auctions.start))
        return np.array([known[plan] for plan in plans]).reshape(shape)
