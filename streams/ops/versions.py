"""The newest published models: their likelihoods, and what the live one's states are like."""

from collections import deque
from contextlib import suppress

from msgspec import Struct, ValidationError, convert

from disa.model import Model, ModelError

KEPT_VERSIONS = 60


class Version(Struct):
    version: int
    has_policy: bool
    likelihood: float | None
    one_state: float | None
    """Both are log-likelihoods per held-out step."""


class _Scores(Struct):
    new: float | None = None
    one_state: float | None = None


class Versions:
    def __init__(self) -> None:
        self.recent: deque[Version] = deque(maxlen=KEPT_VERSIONS)
        self.responses: list[list[float]] = []
        """By state, P(none, click, purchase | shown). Empty under the paper's recipe."""

    def take(self, value: bytes) -> bool:
        """Says whether the message is a model."""
        try:
            model = Model.loads(value)
        except ModelError:
            return False
        scores = _Scores()
        with suppress(KeyError, TypeError, ValidationError):  # `info` is free JSON
            scores = convert(model.info["round"]["log_likelihood"], _Scores)
        self.recent.append(
            Version(model.version, model.policy is not None, scores.new, scores.one_state)
        )
        table = model.estimator.emission.get("response")
        self.responses = [] if table is None else table.tolist()
        return True
