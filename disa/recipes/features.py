"""The encoding of steps that all recipes share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from disa.arrays import Floats, Ints, first_rows, previous
from disa.estimator.parameters import MISSING, Chains
from disa.method_table import method_of
from disa.recipes.recipe import Past, Recipe, Vocabulary
from disa.steps import AD_COLUMNS, Steps

MAX_SCENARIOS = 32
ANY_SCENARIO = "*"

_PCVR_MEAN = AD_COLUMNS.index("pcvr_mean")
_PCVR_GRAIN = 2.0**-20  # sums of such multiples are exact, however a trajectory is split


@dataclass(frozen=True, eq=False)
class Features(Vocabulary):
    """A recipe with its vocabulary."""

    @cached_property
    def rules(self) -> Recipe:
        return method_of(self.recipe).recipe

    @property
    def inputs(self) -> int:
        return self.rules.inputs(self)

    @cached_property
    def total_names(self) -> tuple[str, ...]:
        return self.rules.total_names(self)

    @property
    def binned_names(self) -> tuple[str, ...]:
        """The features that need `bin_edges`."""
        return self.total_names + AD_COLUMNS * self.ad_features

    def emission_shapes(self, states: int) -> dict[str, tuple[int, ...]]:
        return self.rules.emission_shapes(self, states)

    def chains(self, steps: Steps) -> Chains:
        """Whole trajectories as symbols."""
        return self.encode(steps, self.empty_past(len(steps)))[0]

    def empty_past(self, count: int) -> Past:
        totals = np.zeros((count, len(self.total_names)))
        return Past(np.zeros(count), np.full(count, self.inputs), totals)

    def encode(self, steps: Steps, past: Past) -> tuple[Chains, Past]:
        """The symbols of steps that follow `past`, and the past as it is after each step."""
        firsts = first_rows(steps.lengths)
        scenario = self.scenario_codes(steps)
        totals = self.running_totals(steps, scenario, past.totals)
        after = Past(steps.ts_ms.astype(np.float64), self.rules.inputs_after(self, steps), totals)
        before = Past(*(previous(now, firsts, then) for now, then in zip(after, past, strict=True)))
        symbols = {"scenario": scenario} | self.total_symbols(before.totals)
        symbols |= self.rules.symbols(self, steps, before)
        return Chains(steps.lengths, before.inputs, symbols), after

    def scenario_codes(self, steps: Steps) -> Ints:
        """Each step's place in `scenarios`, or `MISSING`."""
        codes = [self._codes.get(name, MISSING) for name in steps.scenario_names]
        return np.array(codes, np.int64).take(steps.scenario)

    def running_totals(self, steps: Steps, scenario: Ints, before: Floats) -> Floats:
        """The totals [step, total] up to and including each step."""
        if not self.total_names:
            return np.empty((len(scenario), 0))
        added = np.zeros((len(scenario), len(self.scenarios) + 1, 2 + self.ad_features))
        rows = np.arange(len(scenario))
        added[rows, scenario, 0] = steps.shown
        added[rows, scenario, 1] = steps.clicks
        if self.ad_features and steps.ads is not None:
            pcvr = np.nan_to_num(steps.ads[:, _PCVR_MEAN]).clip(0, 1)
            added[rows, scenario, 2] = np.round(pcvr / _PCVR_GRAIN) * _PCVR_GRAIN
        known = added[:, :-1].reshape(len(scenario), len(self.total_names))  # less `MISSING`
        totals: Floats = known.cumsum(axis=0)
        firsts = first_rows(steps.lengths)
        totals += np.repeat(before + known[firsts] - totals[firsts], steps.lengths, axis=0)
        return totals

    def total_symbols(self, totals: Floats) -> dict[str, Ints]:
        return {
            name: self.bin_edges[name].searchsorted(totals[:, column])
            for column, name in enumerate(self.total_names)
        }

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.scenarios)}
