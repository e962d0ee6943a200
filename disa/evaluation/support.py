"""Whether a log can say anything of a policy. A regression always answers, so this asks first."""

import numpy as np

from disa.arrays import Bools, Floats
from disa.evaluation.decisions import REWARD, Decisions
from disa.evaluation.intervals import effective_count

LEAST_TRAJECTORIES = 50
_LEAST_REWARDS = 5
_LEAST_TRIALS = 10
_NEGLIGIBLE_SHARE = 0.05


def too_little(decisions: Decisions) -> str | None:
    """Why the log supports no estimate of any policy."""
    if len(decisions.firsts) < LEAST_TRAJECTORIES:
        return (
            f"only {len(decisions.firsts):,} trajectories hold a decision, "
            f"and {LEAST_TRAJECTORIES} are needed"
        )
    if not decisions.money.any():
        return "no decision earned or cost anything"
    if effective_count(decisions.money[:, REWARD]) < _LEAST_REWARDS:
        return f"nearly all the reward comes from fewer than {_LEAST_REWARDS} decisions"
    return None


def unsupported(decisions: Decisions, features: Floats, chosen: Floats) -> str | None:
    """Why the log supports no estimate of the policy that makes these choices."""
    own = decisions.agree(chosen)
    if own.all():
        return None
    if (decisions.delta == decisions.delta[0]).all():
        return f"the log holds only δ = {decisions.delta[0]:g}, and shows nothing of any other"
    if decisions.blind:
        return (
            "the ad system does not report our actions, so without the requests topic "
            "nothing is known of a δ under which no ad was shown"
        )
    is_an_arm = (chosen == 1).all() and decisions.untreated >= LEAST_TRAJECTORIES
    if _never_explored(decisions) and (~own).mean() > _NEGLIGIBLE_SHARE and not is_an_arm:
        return "the log never explored, so it shows nothing of choices other than its own"
    untried = [
        delta
        for delta in np.unique(chosen)
        if _trials(features[chosen == delta], own[chosen == delta]) < _LEAST_TRIALS
    ]
    share = np.isin(chosen, untried).mean()
    if share > _NEGLIGIBLE_SHARE:
        named = " or ".join(f"δ = {delta:g}" for delta in untried)
        return f"the policy chooses {named} at {share:.0%} of decisions, where it was hardly tried"
    return None


def _never_explored(decisions: Decisions) -> bool:
    known = decisions.propensity[~np.isnan(decisions.propensity)]
    return bool(2 * len(known) > len(decisions) and (known >= 1).all())


def _trials(features: Floats, own: Bools) -> float:
    """How many trials of a δ the log is worth, in the mean situation that calls for it.

    That is their count where they were drawn at random, and less where they lie elsewhere.
    """
    if not own.any():
        return 0.0
    tried, wanted = features[own].astype(np.float64), features.mean(axis=0, dtype=np.float64)
    gram = tried.T @ tried + np.diag([0, *np.ones(len(wanted) - 1)])
    return float(1 / (wanted @ np.linalg.solve(gram, wanted)))
