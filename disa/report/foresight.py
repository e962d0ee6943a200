"""Does the belief foretell a purchase better than three plain counts of what came before?"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import rankdata

from disa.arrays import Bools, Floats, first_rows, sum_before
from disa.model import Model
from disa.steps import Trajectories

FEWEST_BUYERS = 50
_GROUPS = 20


class Foresight(NamedTuple):
    """Areas under the ROC curve, and half of the 95% interval of their difference."""

    belief: float
    counts: float
    margin: float

    @property
    def verdict(self) -> str:
        lead = self.belief - self.counts
        return "better" if lead > self.margin else "worse" if -lead > self.margin else "no better"


def compare_foresight(model: Model, data: Trajectories) -> Foresight | None:
    """Each step is asked, before its response, whether it or a later one has a purchase.

    Both predictors go through a logistic regression, which is fitted to half of the users and
    scored on the others, and then the other way round. None with too few purchases.
    """
    bought = np.add.reduceat(data.purchases, first_rows(data.lengths))
    earlier = [sum_before(each, data.lengths) for each in (data.shown, data.clicks, data.purchases)]
    buys = np.repeat(bought, data.lengths) > earlier[-1]
    group = np.repeat(data.users % _GROUPS, data.lengths)
    if min((bought > 0).sum(), (~buys).sum()) < FEWEST_BUYERS or len(np.unique(group)) < _GROUPS:
        return None
    features = model.beliefs(data), np.log1p(np.column_stack(earlier))
    scores = [_cross_fitted(each, buys, group % 2 == 0) for each in features]
    leads = [
        _auc(scores[0][kept], buys[kept]) - _auc(scores[1][kept], buys[kept])
        for kept in (group != out for out in range(_GROUPS))
    ]
    error = float(np.sqrt((_GROUPS - 1) * np.var(leads)))  # by the jackknife
    return Foresight(_auc(scores[0], buys), _auc(scores[1], buys), 2.09 * error)


def _cross_fitted(features: Floats, buys: Bools, half: Bools) -> Floats:
    """Without the intercept, so that the halves' scores can be ranked together."""
    scores = np.zeros(len(buys))
    for fitted in (half, ~half):
        scores[~fitted] = features[~fitted] @ _logistic(features[fitted], buys[fitted])
    return scores


def _logistic(features: Floats, buys: Bools) -> Floats:
    """The weights, with a light penalty."""
    inputs = np.column_stack([np.ones(len(buys)), features])

    def loss(weights: Floats) -> tuple[float, Floats]:
        logits = inputs @ weights
        misfit = np.logaddexp(0, logits).sum() - logits[buys].sum()
        return misfit + 0.05 * weights @ weights, (expit(logits) - buys) @ inputs + 0.1 * weights

    weights: Floats = minimize(loss, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B").x
    return weights[1:]


def _auc(scores: Floats, buys: Bools) -> float:
    """The chance that a step before a purchase scores above one that is before none."""
    hits, misses = int(buys.sum()), int((~buys).sum())
    return float(rankdata(scores)[buys].sum() - hits * (hits + 1) / 2) / max(hits * misses, 1)
