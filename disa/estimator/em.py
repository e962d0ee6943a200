"""Baum-Welch for chains with inputs (Eqs. 5 and 6), over all trajectories at once."""

from itertools import pairwise

import numpy as np

from disa.arrays import Floats, Ints
from disa.estimator.filter import relative, rounds
from disa.estimator.parameters import MISSING, Chains, Estimator, normalised

PSEUDOCOUNT = 0.1


class BaumWelch:
    """Chains laid out for EM: all first steps, then all second steps, and so on.

    Steps with the same input and symbols share a pattern, so an iteration costs the same for
    one feature as for many.
    """

    def __init__(self, chains: Chains, pseudocount: float = PSEUDOCOUNT) -> None:
        self.steps = len(chains.inputs)
        self._pseudocount = pseudocount
        by_position = list(rounds(chains.lengths))
        rows = np.concatenate(by_position)
        bounds = np.cumsum([0, *map(len, by_position)]).tolist()
        self._spans = [slice(start, end) for start, end in pairwise(bounds)]
        examples, pattern = _patterns(chains)
        self._pattern = pattern[rows]
        self._inputs = chains.inputs[rows]
        self._pattern_inputs = chains.inputs[examples]
        self._pattern_symbols = {name: each[examples] for name, each in chains.symbols.items()}

    def step(self, estimator: Estimator) -> tuple[Estimator, float]:
        """One iteration: the next θ, and the objective of the θ given.

        The objective is the log-likelihood plus the log prior that the pseudocount stands for.
        """
        counts, objective = self.expected_counts(estimator)
        if self._pseudocount:
            logs = (np.log(np.maximum(table, 1e-300)).sum() for table in estimator.tables)
            objective += self._pseudocount * float(sum(logs))
        tables = [normalised(table + self._pseudocount) for table in counts]
        return estimator.with_tables(tables), objective

    def expected_counts(self, estimator: Estimator) -> tuple[list[Floats], float]:
        """The E-step: expected counts shaped as `estimator.tables`, and the log-likelihood."""
        log_evidence = estimator.log_evidence(self._pattern_inputs, self._pattern_symbols)
        evidence = relative(log_evidence).take(self._pattern, axis=1)
        taken = self._inputs == np.arange(estimator.inputs)[:, None, None]
        belief, log_scale = self._forward(estimator, evidence, taken)
        moves = self._backward(estimator, evidence, taken, belief)
        by_pattern = np.array([np.bincount(self._pattern, row) for row in belief], np.float64)
        emissions = [self._emitted(estimator, name, by_pattern) for name in estimator.emission]
        total = log_scale + float(log_evidence.max(axis=0) @ by_pattern.sum(axis=0))
        return [belief[:, self._spans[0]].sum(axis=1), moves, *emissions], total

    def _forward(
        self, estimator: Estimator, evidence: Floats, taken: Floats
    ) -> tuple[Floats, float]:
        """Filtered beliefs [state, step]. Divides `evidence` by each step's normaliser."""
        moves = estimator.transition.reshape(-1, estimator.states).T
        belief, scale = np.empty_like(evidence), np.empty(self.steps)
        last = prior = estimator.initial[:, None]
        for span in self._spans:
            if span.start:
                prior = moves @ _by_input(last, taken[..., span])
            last = np.multiply(prior, evidence[:, span], out=belief[:, span])
            last /= last.sum(axis=0, out=scale[span])
        evidence /= scale
        return belief, float(np.log(scale).sum())

    def _backward(
        self, estimator: Estimator, evidence: Floats, taken: Floats, belief: Floats
    ) -> Floats:
        """Expected transitions [input, from, to]. Turns `belief` into P(sₜ | whole chain)."""
        moves = estimator.transition.reshape(-1, estimator.states)
        pairs = np.zeros_like(moves)
        for span, earlier in pairwise(reversed(self._spans)):
            onward = evidence[:, span]
            continued = slice(earlier.start, earlier.start + onward.shape[1])
            pairs += _by_input(belief[:, continued], taken[..., span]) @ onward.T
            beta = (moves @ onward).reshape(estimator.inputs, estimator.states, -1)
            beta = (beta * taken[..., span]).sum(axis=0)
            belief[:, continued] *= beta
            evidence[:, continued] *= beta
        return (pairs * moves).reshape(estimator.transition.shape)

    def _emitted(self, estimator: Estimator, name: str, by_pattern: Floats) -> Floats:
        table = estimator.emission[name]
        if name not in self._pattern_symbols:
            return np.zeros_like(table)
        columns = estimator.columns(name, self._pattern_inputs, self._pattern_symbols[name])
        size = table.size // estimator.states
        sums = [np.bincount(columns - MISSING, row, size + 1)[1:] for row in by_pattern]
        counts: Floats = np.array(sums, np.float64)
        return np.moveaxis(counts.reshape(np.moveaxis(table, -2, 0).shape), 0, -2).copy()


def _by_input(belief: Floats, taken: Floats) -> Floats:
    """Beliefs as [input x state, n], zero but for the input taken: T is then one product."""
    count = taken.shape[-1]
    return (taken * belief[:, :count]).reshape(-1, count)


def _patterns(chains: Chains) -> tuple[Ints, Ints]:
    """A row that shows each distinct (input, symbols), and each row's pattern."""
    code = chains.inputs.astype(np.int64)
    for values in chains.symbols.values():
        size = int(values.max()) - MISSING + 1
        if (int(code.max()) + 1) * size >= 2**62:
            code = np.unique(code, return_inverse=True)[1]
        code = code * size + (values - MISSING)
    if code.max() < 4 * len(code):  # counting is much faster than sorting
        pattern = (np.cumsum(np.bincount(code) > 0) - 1)[code]
    else:
        pattern = np.unique(code, return_inverse=True)[1]
    examples = np.empty(pattern.max() + 1, np.int64)
    examples[pattern] = np.arange(len(pattern))
    return examples, pattern
