"""The estimator's parameters θ = (b₀, T, O), and the symbols that they explain."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from disa.arrays import Floats, Ints

MISSING = -1
_LEAST_PROBABILITY = 1e-300


@dataclass(frozen=True, eq=False)
class Chains:
    """Trajectories as symbols, laid end to end.

    `inputs[t]` is the input that led into step t. With I inputs, a trajectory's first step has
    the start symbol I. `symbols` maps each feature to its value at each step, or `MISSING`.
    """

    lengths: Ints
    inputs: Ints
    symbols: Mapping[str, Ints]


@dataclass(frozen=True, eq=False)
class Estimator:
    """b₀ is `initial` [state], T is `transition` [input, from, to] and O is `emission`.

    A feature's table is [state, symbol], or [input, state, symbol] where it depends on the
    input; its last input is then the start symbol. Features are independent given the state.
    """

    initial: Floats
    transition: Floats
    emission: Mapping[str, Floats]

    @property
    def states(self) -> int:
        return len(self.initial)

    @property
    def inputs(self) -> int:
        """The number of inputs, which is also the start symbol."""
        return len(self.transition)

    @property
    def tables(self) -> list[Floats]:
        """Every table; each sums to 1 along its last axis."""
        return [self.initial, self.transition, *self.emission.values()]

    def with_tables(self, tables: list[Floats]) -> "Estimator":
        """An estimator of the same features from tables in the order of `tables`."""
        return Estimator(tables[0], tables[1], dict(zip(self.emission, tables[2:], strict=True)))

    def predict(self, belief: Floats, inputs: Ints) -> Floats:
        """Σₛ T(s, s', a) b(s) of Eq. 1 for beliefs [state, n]. The start symbol moves nothing."""
        moved: Floats = np.einsum("ijn,in->jn", self._moves.take(inputs, axis=2), belief)
        return moved

    def log_evidence(self, inputs: Ints, symbols: Mapping[str, Ints]) -> Floats:
        """log O(s', a, o) of Eq. 1 as [state, n], over the features given."""
        total = np.zeros((self.states, len(inputs)))
        for name, values in symbols.items():
            total += self._log_emission[name].take(self.columns(name, inputs, values), axis=1)
        return total

    def columns(self, name: str, inputs: Ints, values: Ints) -> Ints:
        """Positions among a feature's (input, symbol) pairs; `MISSING` stays as it is."""
        table = self.emission[name]
        if table.ndim == 2:
            return values
        return np.where(values == MISSING, MISSING, inputs * table.shape[-1] + values)

    @cached_property
    def _moves(self) -> Floats:
        """T as [from, to, input], with the identity for the start symbol."""
        moves = np.concatenate([self.transition, np.eye(self.states)[None]])
        return np.ascontiguousarray(moves.transpose(1, 2, 0))

    @cached_property
    def _log_emission(self) -> dict[str, Floats]:
        """log O as [state, column]. `MISSING` indexes a last column of zeros: likelihood 1."""
        logs: dict[str, Floats] = {}
        for name, table in self.emission.items():
            flat = np.moveaxis(table, -2, 0).reshape(self.states, -1)
            logs[name] = np.zeros((self.states, flat.shape[1] + 1))
            logs[name][:, :-1] = np.log(np.maximum(flat, _LEAST_PROBABILITY))
        return logs


def normalised(table: Floats) -> Floats:
    """The table with its rows scaled to sum to 1."""
    scaled: Floats = table / table.sum(axis=-1, keepdims=True)
    return scaled
