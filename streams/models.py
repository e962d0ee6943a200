"""Model files, and whether a model fits the settings."""

import os
from pathlib import Path

from disa.model import Model, ModelError
from streams.errors import DisaError
from streams.settings import Settings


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


def _shaping(model: Model) -> dict[str, object]:
    return {
        "recipe": model.recipe,
        "states": model.states,
        "requests": model.requests,
        "gap_edges_s": tuple(edge / 1000 for edge in model.gap_edges_ms),
    }


def misfit(model: Model, settings: Settings) -> str | None:
    """Names the first setting that the model was not made under."""
    for name, value in _shaping(model).items():
        if getattr(settings, name) != value:
            wanted = getattr(settings, name)
            return f"model {model.version} has {name} = {value!r}, but the setting is {wanted!r}"
    return None


def settings_for(model: Model, settings: Settings, *, adopt_requests: bool = False) -> Settings:
    """For a model given as a file: it fills in the settings that the user did not choose.

    Serving needs no agreement on `requests`, which says what the input holds; training does.
    """
    made_under = _shaping(model)
    if model.policy is not None:
        made_under["deltas"] = model.policy.deltas
    if not adopt_requests:
        del made_under["requests"]
    for name in sorted(made_under.keys() & settings.model_fields_set):
        if getattr(settings, name) != made_under[name]:
            raise DisaError(
                f"the model has {name} = {made_under[name]!r}, but the setting is "
                f"{getattr(settings, name)!r}: drop the setting, or train a model under it"
            )
    return settings.model_copy(update=made_under)
