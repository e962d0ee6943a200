"""Model files, and whether a model fits the settings."""

import os
from pathlib import Path

from disa.model import Model, ModelError
from streams.errors import DisaError
from streams.settings import DEFAULT_DELTAS, Settings


def read_model(path: str | os.PathLike[str]) -> Model:
    try:
        return Model.loads(Path(path).read_bytes())
    except (OSError, ModelError) as error:
        raise DisaError(f"cannot use the model in {path}: {error}") from None


def write_model(model: Model, path: Path) -> None:
    """A reader sees the old file or the new one, never half."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(model.dumps())
    partial.replace(path)


def misfit(model: Model, settings: Settings) -> str | None:
    """Why workers with these settings refuse a published model, if they do."""
    if model.requests == settings.requests:
        return None
    has, wanted = model.requests, settings.requests
    return f"model {model.version} has requests = {has!r}, but the setting is {wanted!r}"


def read_published(value: bytes, settings: Settings) -> tuple[Model | None, str | None]:
    """A record of the models topic, and why workers refuse it. The last one without is live."""
    try:
        model = Model.loads(value)
    except ModelError as error:
        return None, str(error)
    return model, misfit(model, settings)


def settings_for(model: Model, settings: Settings) -> Settings:
    """For a model given as a file, whose policy's deltas take the place of the default ones."""
    if model.policy is None:
        return settings
    deltas = model.policy.deltas
    if 1 not in deltas or min(deltas) <= 0:
        raise DisaError(
            f"the model has deltas = {list(deltas)}, which cannot be served: "
            "all must be above 0, and one of them must be 1"
        )
    if settings.deltas not in (DEFAULT_DELTAS, deltas):
        raise DisaError(
            f"the model has deltas = {deltas!r}, but the setting is {settings.deltas!r}: "
            "drop the setting, or train a model under it"
        )
    return settings.model_copy(update={"deltas": deltas})


def settings_to_try(model: Model, settings: Settings) -> Settings:
    """For `Driver` and a replay, which serve any model unless asked for what it cannot do."""
    aims_elsewhere = settings.target not in (None, 1) or settings.min_roas
    if aims_elsewhere and model.policy and not model.frontier:
        raise DisaError("the model cannot aim at spend_target or min_roas: train it with one set")
    return settings_for(model, settings)


def settings_of_log(model: Model, settings: Settings) -> Settings:
    """For work on the trajectories that a model was made for, which also says what a step is."""
    if settings.requests and not model.requests:
        raise DisaError(
            "the model has requests = False, but the setting is True: "
            "drop the setting, or train a model under it"
        )
    return settings_for(model, settings).model_copy(update={"requests": model.requests})
