"""A model in a few figures, for the dashboard."""

from disa.model import Model
from disa.state_names import state_names
from streams.messages.status import ModelSummary


def summarise(model: Model) -> ModelSummary:
    responses = [] if model.responses is None else model.responses.tolist()
    return ModelSummary(model.version, model.policy is not None, state_names(model), responses)
