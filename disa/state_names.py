"""What each state of a model is called, on the dashboard and in the report alike.

A name rests on the model's own tables alone, so it does not change with the data that is looked at.
The number is the state's index in a published belief.
"""

import numpy as np

from disa.model import Model

BUYS_MOST, RETURNS_SOONEST, RESPONDS_LEAST = "buys most", "returns soonest", "responds least"


def state_names(model: Model) -> list[str]:
    """By index. The `paper` recipe models no responses, so its states have only numbers."""
    responses = model.responses
    if responses is None or model.states == 1:
        return [f"state {index}" for index in range(model.states)]
    by_purchases = np.argsort(-responses[:, 2], kind="stable").tolist()
    traits = {index: f"{_ordinal(rank)} in buying" for rank, index in enumerate(by_purchases, 1)}
    for trait, chances in (  # a later one wins
        (RESPONDS_LEAST, responses[:, 0]),
        (RETURNS_SOONEST, model.estimator.emission["gap"][:, 0]),
        (BUYS_MOST, responses[:, 2]),
    ):
        if np.isclose(chances, chances.max(), rtol=1e-3, atol=0).sum() == 1:
            traits[int(chances.argmax())] = trait
    return [f"state {index}: {traits[index]}" for index in range(model.states)]


def _ordinal(rank: int) -> str:
    return {1: "1st", 2: "2nd", 3: "3rd"}.get(rank, f"{rank}th")
