"""What each recipe observes: the rules that turn steps into the estimator's symbols."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from disa.arrays import Floats, Ints, first_rows, previous
from disa.estimator.parameters import MISSING, Chains
from disa.steps import AD_COLUMNS, Steps

RECIPES = ("funnel", "paper")
MAX_SCENARIOS = 32
ANY_SCENARIO = "*"
RESPONSES = ("none", "click", "purchase")
_PCVR_MEAN = AD_COLUMNS.index("pcvr_mean")
_PCVR_GRAIN = 2.0**-20  # sums of such multiples are exact, however a trajectory is split


class Past(NamedTuple):
    """What encoding needs of earlier steps: [n] times and inputs, [n, total] running totals."""

    ts_ms: Floats
    inputs: Ints
    totals: Floats


@dataclass(frozen=True, eq=False)
class Features:
    """A recipe with its vocabulary.

    `funnel` observes scenario, gap and response; its input is whether the last step was shown.
    `paper` observes the scenario and the quantities of `bin_edges`: totals over earlier steps,
    per scenario, and optionally `AD_COLUMNS`. Its input is the nearest of `input_deltas` to the
    δ of the last step. A value's bin is the number of edges below it.
    """

    recipe: str
    scenarios: tuple[str, ...]
    gap_edges_ms: tuple[int, ...]
    input_deltas: tuple[float, ...] = ()
    ad_features: bool = False
    bin_edges: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def inputs(self) -> int:
        """The number of inputs, which is also the start symbol."""
        return 2 if self.recipe == "funnel" else len(self.input_deltas)

    @cached_property
    def total_names(self) -> tuple[str, ...]:
        """The running totals, in the order of their columns."""
        if self.recipe == "funnel":
            return ()
        kinds = ("impressions", "clicks", "pcvr")[: 2 + self.ad_features]
        return tuple(f"{kind}:{scenario}" for scenario in self.scenarios for kind in kinds)

    @property
    def binned_names(self) -> tuple[str, ...]:
        """The features that need `bin_edges`."""
        return self.total_names + (AD_COLUMNS if self.ad_features else ())

    def emission_shapes(self, states: int) -> dict[str, tuple[int, ...]]:
        """The shape of each emission table."""
        sizes = {"scenario": len(self.scenarios)}
        if self.recipe == "funnel":
            sizes |= {"gap": len(self.gap_edges_ms) + 1, "response": len(RESPONSES)}
            return {name: (states, size) for name, size in sizes.items()}
        sizes |= {name: len(self.bin_edges[name]) + 1 for name in self.binned_names}
        return {name: (self.inputs + 1, states, size) for name, size in sizes.items()}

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
        after = Past(steps.ts_ms.astype(np.float64), self._inputs_after(steps), totals)
        inputs = previous(after.inputs, firsts, past.inputs)
        symbols = {"scenario": scenario}
        if self.recipe == "funnel":
            gap_ms = after.ts_ms - previous(after.ts_ms, firsts, past.ts_ms)
            symbols["gap"] = self._gap_edges_ms.searchsorted(gap_ms, side="right")
            symbols["gap"][inputs == self.inputs] = MISSING
            response = np.where(steps.purchases > 0, 2, steps.clicks > 0)
            symbols["response"] = np.where(steps.shown, response, MISSING)
        else:
            symbols |= self.total_symbols(previous(totals, firsts, past.totals))
            symbols |= self._ad_symbols(steps)
        return Chains(steps.lengths, inputs, symbols), after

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

    def _ad_symbols(self, steps: Steps) -> dict[str, Ints]:
        if not self.ad_features or steps.ads is None:
            return {}
        return {
            name: np.where(np.isnan(values), MISSING, self.bin_edges[name].searchsorted(values))
            for name, values in zip(AD_COLUMNS, steps.ads.T, strict=True)
        }

    def _inputs_after(self, steps: Steps) -> Ints:
        if self.recipe == "funnel":
            return steps.shown.astype(np.int64)
        roots = np.sqrt(self.input_deltas)  # δ is a ratio, so nearness is geometric
        return (roots[:-1] * roots[1:]).searchsorted(steps.delta)

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.scenarios)}

    @cached_property
    def _gap_edges_ms(self) -> Floats:
        return np.array(self.gap_edges_ms, np.float64)
