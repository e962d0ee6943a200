"""Policy improvement, for any method: first, whether the log can teach a policy at all."""

from disa.config import LearnConfig
from disa.frontier import UnteachableError
from disa.method import Trained
from disa.method_table import method_of
from disa.model import Model
from disa.steps import Trajectories
from disa.transitions import reports_actions


def train_policy(model: Model, data: Trajectories, config: LearnConfig, seed: int) -> Trained:
    """A policy for the model's estimator, by the model's own method."""
    config = config.under(model.recipe, requests=model.requests)
    try:
        if reason := _obstacle(model, data, config):
            raise UnteachableError(reason)
        return method_of(model.recipe).improve(model, data, config, seed)
    except UnteachableError as error:
        return Trained(None, f"No policy was trained: {error}.")


def _obstacle(model: Model, data: Trajectories, config: LearnConfig) -> str | None:
    if not config.policy_steps:
        return "policy_steps is 0"
    if not len(data):
        return "there are no trajectories"
    if (data.delta == data.delta[0]).all():
        return f"the log holds only δ = {data.delta[0]:g}, and shows nothing of any other"
    if config.objective and not (data.revenue.any() and data.cost.any()):
        return "the log holds no revenue or no cost to aim at"
    if not model.requests and not reports_actions(data):
        return (
            "the ad system does not report our actions, so without the requests topic "
            "nothing is known of a δ under which no ad was shown"
        )
    return None
