"""The newest published models: their likelihoods, and what the live one's states are like."""

from collections import deque
from contextlib import suppress

from msgspec import Struct, ValidationError, convert

from streams.messages.status import ModelSummary
from streams.models.files import read_published
from streams.models.summary import summarise
from streams.settings import Settings

KEPT_VERSIONS = 60


class Version(Struct):
    version: int
    has_policy: bool
    likelihood: float | None
    one_state: float | None
    """Both are log-likelihoods per held-out step."""
    restores: int | None = None
    """Of a rollback: the version that it brought back."""


class _Scores(Struct):
    new: float | None = None
    one_state: float | None = None


class Versions:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._fitting = False
        """Until a model fits, the settings here may just lack the deployment's --config."""
        self.recent: deque[Version] = deque(maxlen=KEPT_VERSIONS)
        self.summaries: dict[int | None, ModelSummary] = {}
        """Of the recent ones, by version."""

    @property
    def summary(self) -> ModelSummary | None:
        """Of the live one."""
        return self.summaries[self.recent[-1].version] if self.recent else None

    def take(self, value: bytes) -> bool:
        """Says whether the message is a model."""
        model, problem = read_published(value, self._settings)
        if model is None:
            return False
        if problem and self._fitting:
            return True
        self._fitting = not problem
        scores = _Scores()
        with suppress(KeyError, TypeError, ValidationError):  # `info` is free JSON
            scores = convert(model.info["round"]["log_likelihood"], _Scores)
        self.recent.append(
            Version(
                model.version,
                model.policy is not None,
                scores.new,
                scores.one_state,
                model.lineage.restores,
            )
        )
        self.summaries[model.version] = summarise(model)
        self.summaries = {each.version: self.summaries[each.version] for each in self.recent}
        return True
