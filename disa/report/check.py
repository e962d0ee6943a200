"""Asks whether the states are real: do they predict held-out steps better than no state does?

Beating one state is not enough. A hidden Markov model does that whenever clicks depend on the
scenario, or a step on the one before, and `paper` always does, since running counts predict
themselves. So every model is scored on what is new at a step (scenario, gap and response),
against tables that know all that can be seen of this step and the last.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from disa.arrays import Bools, Floats, Ints, first_rows, previous, sum_before
from disa.estimator.filter import relative, run_filter
from disa.estimator.parameters import MISSING, Chains
from disa.method_table import method_of
from disa.model import Model
from disa.recipes.features import Features
from disa.report.rivals import joined, log_chances
from disa.steps import Trajectories

FEWEST_HELD_OUT = 100
_ERRORS = 2.58  # a 99% interval
_LEAST_GAIN = 0.0005  # in nats per step; any less is no use, however sure
_MOST_EXPOSURES = 6
_MODEL_WEIGHTS = (0.1, 0.25, 0.5)

# "shallow": the states predict something, but not clearly more than the last step does.
Verdict = Literal["found", "shallow", "none", "untested"]


@dataclass(frozen=True)
class Gain:
    """A difference in log-likelihood per step, and the half-width of its interval."""

    mean: float
    margin: float

    @property
    def clear(self) -> bool:
        return self.mean > max(self.margin, _LEAST_GAIN)


@dataclass(frozen=True, eq=False)
class Check:
    """`scores` holds each held-out trajectory's log-likelihood, by predictor.

    The predictors are "model"; "one_state", "same_step" and "last_step", which have no hidden
    state; and "both", the last-step table told the most likely state, and mixed with the model.
    """

    trajectories: int
    steps: int
    scores: dict[str, Floats]

    @property
    def verdict(self) -> Verdict:
        if not self.scores:
            return "untested"
        if not self.gain("model", "same_step").clear:
            return "none"
        remembers = self.gain("model", "last_step").clear or self.gain("both", "last_step").clear
        return "found" if remembers else "shallow"

    def per_step(self, predictor: str) -> float:
        return float(self.scores[predictor].sum()) / self.steps

    def gain(self, predictor: str, rival: str) -> Gain:
        """Paired by trajectory, as the steps of one are not independent."""
        gains = self.scores[predictor] - self.scores[rival]
        error = float(gains.std(ddof=1) * np.sqrt(len(gains)))
        return Gain(float(gains.sum()) / self.steps, _ERRORS * error / self.steps)


def check_states(model: Model, data: Trajectories) -> Check:
    """Score the tenth that learning rounds hold out. The rivals are fitted to the rest."""
    training, held_out = method_of(model.recipe).split(data)
    if len(held_out) < FEWEST_HELD_OUT:
        return Check(len(held_out), len(held_out.ts_ms), {})
    data = Trajectories.concat([training, held_out])
    counted = np.arange(len(data.ts_ms)) < len(training.ts_ms)
    by_step = _table_scores(model, data, counted)
    if model.responses is not None and not model.infers_lost_auctions:
        by_step["model"] = _own_scores(model, data)
    by_step["both"] = _pooled(by_step["both"], by_step["model"], counted)
    firsts = first_rows(held_out.lengths)
    scores = {name: np.add.reduceat(each[~counted], firsts) for name, each in by_step.items()}
    return Check(len(held_out), len(held_out.ts_ms), scores)


def behaviour(model: Model, data: Trajectories) -> Chains:
    """Each step's scenario, gap and response, whichever the model's recipe."""
    return Features("funnel", model.scenarios, model.gap_edges_ms).chains(data)


def _own_scores(model: Model, data: Trajectories) -> Floats:
    """log P(oₜ | o₁..ₜ₋₁) by step: the terms of Eq. 4."""
    chains = model.features.chains(data)
    log_evidence = model.estimator.log_evidence(chains.inputs, chains.symbols)
    joint = run_filter(model.estimator, chains).predicted * relative(log_evidence)
    scores: Floats = np.log(joint.sum(axis=0)) + log_evidence.max(axis=0)
    return scores


def _pooled(table: Floats, model: Floats, counted: Bools) -> Floats:
    """The mixture of the two that suits the training steps best.

    Against the table it shows a small gain on less data than the model alone would need.
    """
    mixtures = [np.logaddexp(table + np.log1p(-w), model + np.log(w)) for w in _MODEL_WEIGHTS]
    return max([table, *mixtures], key=lambda scores: float(scores[counted].sum()))


def _table_scores(model: Model, data: Trajectories, counted: Bools) -> dict[str, Floats]:
    """Log-likelihoods by step. "model" is a table that reads behaviour from the state alone."""
    chains, firsts = behaviour(model, data), first_rows(data.lengths)
    last = {name: previous(each, firsts, MISSING) for name, each in chains.symbols.items()}
    state, exposures = _expected_states(model, data), _earlier_exposures(data)
    total = np.zeros((5, len(counted)))
    this_step: Ints = np.zeros(len(counted), np.int64)
    for name, symbols in chains.symbols.items():
        seen = [this_step, chains.inputs]
        history = [last[name], *(last[other] for other in last if other != name), exposures]
        total[:4] += log_chances(symbols, [*seen, *history, state], counted)[[0, len(seen), -2, -1]]
        total[4] += log_chances(symbols, [*seen, state], counted)[-1]
        this_step = joined(this_step, symbols)
    return dict(zip(("one_state", "same_step", "last_step", "both", "model"), total, strict=True))


def _expected_states(model: Model, data: Trajectories) -> Ints:
    """Each step's most likely state, before anything of that step is known."""
    after = model.tracker.advance(data, None, np.arange(len(data.ts_ms)))
    before = previous(after, first_rows(data.lengths), model.start())
    states: Ints = model.tracker.ahead(before).argmax(axis=0)
    return states


def _earlier_exposures(data: Trajectories) -> Ints:
    return np.minimum(sum_before(data.shown, data.lengths), _MOST_EXPOSURES)
