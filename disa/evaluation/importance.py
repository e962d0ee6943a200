"""Per-decision importance sampling, and the doubly robust estimate that rests on its weights."""

from dataclasses import dataclass

import numpy as np

from disa.arrays import Bools, Floats
from disa.estimator.filter import rounds
from disa.evaluation.decisions import Decisions
from disa.evaluation.fitted_q import FittedQ
from disa.evaluation.intervals import counts, effective_count, totals

LEAST_EFFECTIVE_SAMPLE = 100
_MEAN_WEIGHT_RANGE = (0.8, 1.25)
_MOST_UNKNOWN_SHARE = 0.1
_MOST_WEIGHT = 1e30


@dataclass(frozen=True, eq=False)
class Weights:
    """Each decision's product of ratios so far, which is 0 outside the `usable` trajectories.

    `usable` has an entry for each trajectory with a decision. `unknown` is the share of their
    decisions that have no propensity; those stay as they were logged.
    """

    decisions: Decisions
    cumulative: Floats
    usable: Bools
    unknown: float

    @property
    def final(self) -> Floats:
        return self.cumulative[self.decisions.lasts[self.usable]]

    @property
    def effective_sample(self) -> float:
        """In trajectories."""
        return effective_count(self.final)

    def missing(self) -> str | None:
        """Why there are no weights to speak of."""
        if self.unknown > _MOST_UNKNOWN_SHARE:
            return f"{self.unknown:.0%} of the decisions have no propensity"
        if self.usable.sum() < LEAST_EFFECTIVE_SAMPLE:
            return f"only {self.usable.sum():,} trajectories could have followed the policy"
        return None

    def too_thin(self) -> str | None:
        """Why the weights cannot carry an estimate alone.

        Weights average 1 in theory. Far less means that the trajectories which matter are absent,
        even where the many short ones make the effective sample look fair.
        """
        if self.effective_sample < LEAST_EFFECTIVE_SAMPLE:
            return (
                f"the effective sample is {self.effective_sample:,.0f} trajectories, "
                f"and {LEAST_EFFECTIVE_SAMPLE} are needed"
            )
        low, high = _MEAN_WEIGHT_RANGE
        if not low <= self.final.mean() <= high:
            return f"the weights average {self.final.mean():.2f}, where they should average 1"
        return None

    def scaled_up(self, total: Floats) -> Floats:
        """Replicates of a total over the usable trajectories, as one over all."""
        group = self.decisions.row_group[self.decisions.firsts]
        return total * counts(group) / counts(group[self.usable])


def weigh(decisions: Decisions, chance: Floats) -> Weights:
    """The weights of a policy that would take each logged action with this chance.

    Holdout and shadow trajectories never explore, and would count as failures of any other
    policy. So trajectories that start without a draw are used only if the policy is their own.
    """
    lengths = decisions.lengths[decisions.lengths > 0]
    known = decisions.propensity > 0
    fixed = decisions.propensity[decisions.firsts] >= 1
    usable = ~fixed | (chance[np.repeat(fixed, lengths)] == 1).all()
    kept = np.repeat(usable, lengths)
    cumulative = np.divide(chance, decisions.propensity, out=np.ones(len(chance)), where=known)
    cumulative = np.minimum(cumulative, _MOST_WEIGHT) * kept
    for position, rows in enumerate(rounds(lengths)):
        if position:
            cumulative[rows] = np.minimum(cumulative[rows] * cumulative[rows - 1], _MOST_WEIGHT)
    return Weights(decisions, cumulative, usable, float((kept & ~known).sum() / max(kept.sum(), 1)))


def importance_sampling(weights: Weights) -> Floats:
    """Replicates of a trajectory's money. With one decision each, this is inverse propensity."""
    decisions = weights.decisions
    earned = totals(decisions.row_group, weights.cumulative[:, None] * decisions.money)
    return decisions.per_trajectory(weights.scaled_up(earned))


def doubly_robust(weights: Weights, fitted: FittedQ) -> Floats:
    """Fitted Q, corrected by its weighted errors r + V(s') - V(s).

    Weights are capped at the root of the number of trajectories. Past that, Q is trusted.
    """
    decisions = weights.decisions
    capped = np.minimum(weights.cumulative, np.sqrt(weights.usable.sum()))
    before = np.roll(capped, 1)
    before[decisions.firsts] = 0
    errors = totals(decisions.row_group, capped[:, None] * decisions.money)
    errors += fitted.total(before - capped)
    return decisions.per_trajectory(fitted.onward() + weights.scaled_up(errors))
