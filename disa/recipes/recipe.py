"""What a recipe must say: how steps become the estimator's inputs and symbols."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from disa.arrays import Floats, Ints
from disa.estimator.filter import Filtered, log_likelihood, run_filter
from disa.estimator.parameters import Chains, Estimator
from disa.plans import Layout
from disa.steps import Steps


class Past(NamedTuple):
    """What encoding needs of earlier steps: [n] times and inputs, [n, total] running totals."""

    ts_ms: Floats
    inputs: Ints
    totals: Floats


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """What a fit has fixed about the symbols. The fields are keys of the model's JSON."""

    recipe: str
    scenarios: tuple[str, ...]
    gap_edges_ms: tuple[int, ...]
    input_deltas: tuple[float, ...] = ()
    ad_features: bool = False
    bin_edges: Mapping[str, Floats] = field(default_factory=dict)
    window_ms: int = 0

    @property
    def layout(self) -> Layout:
        return Layout(self.scenarios, self.gap_edges_ms, self.input_deltas)

    @property
    def bounds_ms(self) -> tuple[int, ...]:
        """The gap edges, and then the time at which an action expires."""
        return (*self.gap_edges_ms, max(self.window_ms, *self.gap_edges_ms, 1))


class Filter:
    """Eq. 1, for a model that sees every step. Beliefs are [state, n]."""

    def __init__(self, estimator: Estimator) -> None:
        self._estimator = estimator

    def predict(self, belief: Floats, inputs: Ints) -> Floats:
        return self._estimator.predict(belief, inputs)

    def log_evidence(self, inputs: Ints, symbols: Mapping[str, Ints]) -> Floats:
        return self._estimator.log_evidence(inputs, symbols)

    def run(self, steps: Steps, chains: Chains, start: Floats | None = None) -> Filtered:
        return run_filter(self._estimator, chains, start)

    def log_likelihood(self, steps: Steps, chains: Chains) -> Floats:
        return log_likelihood(self._estimator, chains)


class Recipe(Protocol):
    reads_plans: bool
    """Whether its filter needs each step's plan. Workers then log plans, and explore the deck."""
    per_price: bool
    """Whether rewards are in units of the price. Q then reads bid/price and the scenario too."""

    def begin(self, wanted: Vocabulary) -> Vocabulary:
        """Of the vocabulary that the settings offer, the part that this recipe uses."""

    def fault(self, words: Vocabulary) -> str:
        """Why a model file's vocabulary does not suit this recipe; empty if it does."""

    def inputs(self, words: Vocabulary) -> int:
        """The number of inputs, which is also the start symbol."""

    def total_names(self, words: Vocabulary) -> tuple[str, ...]:
        """The running totals, in the order of their columns."""

    def emission_shapes(self, words: Vocabulary, states: int) -> dict[str, tuple[int, ...]]: ...

    def inputs_after(self, words: Vocabulary, steps: Steps) -> Ints:
        """The input that leads on from each step."""

    def symbols(self, words: Vocabulary, steps: Steps, before: Past) -> dict[str, Ints]:
        """Each step's symbols beside its scenario, given the past just before it."""

    def filter(self, words: Vocabulary, estimator: Estimator) -> Filter: ...

    def cell_likelihood(self, estimator: Estimator) -> Floats:
        """P(cell | state) as [state, scenario, gap, input]; an axis that changes nothing is 1."""
