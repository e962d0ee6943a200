"""What fitted Q evaluation knows at a decision. Every column lies between 0 and 1.

A fixed policy's value is linear in the true belief, so few columns are needed. Each further one
costs precision, since a policy leads to situations that the log seldom reached.
"""

import numpy as np

from disa.arrays import Floats, Ints
from disa.evaluation.hmm import EvaluationHMM
from disa.steps import Trajectories
from disa.tracker import bid_ratio

_SCENARIOS = 8


def situations(data: Trajectories, step: Ints, hmm: EvaluationHMM) -> Floats:
    """[decision, feature] for the decisions after these steps. The first feature is 1."""
    belief = hmm.beliefs(data, step)
    latest = step + hmm.requests  # a request is seen before its δ is looked up
    dearness = _scaled(bid_ratio(data.bid[latest], data.price[latest]))[:, None]
    flagged = _SCENARIOS if hmm.requests else 0  # else the next scenario is not known
    common = np.argsort(-np.bincount(data.scenario), kind="stable")[1:flagged]
    shopping = np.hstack([belief, belief * dearness, data.scenario[latest, None] == common])
    bought = data.purchases[step, None] > 0  # what led up to a purchase says little of after it
    return np.hstack([np.ones_like(dearness), bought, shopping * ~bought], dtype=np.float32)


def _scaled(values: Floats) -> Floats:
    """As a share of the largest value, leaving out the top hundredth."""
    top = np.quantile(values, 0.99)
    return np.minimum(values, top) / (top or 1.0)
