"""Model files, and whether a model fits the settings."""

import os
from dataclasses import fields, replace
from pathlib import Path

from disa.config import SHAPING, LearnConfig
from disa.model import Model, ModelError
from streams.errors import DisaError
from streams.settings import Settings

_LEARN_FIELDS = [field.name for field in fields(LearnConfig)]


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


def learn_config(settings: Settings) -> LearnConfig:
    """Every field that the two classes share."""
    shared = [name for name in _LEARN_FIELDS if hasattr(settings, name)]
    config = LearnConfig(**{name: getattr(settings, name) for name in shared})
    return replace(config, exploration=settings.exploring(model=True, policy=True))


def reward_config(settings: Settings) -> LearnConfig:
    """For work that reads a log under the plain reward, whatever the deployment aims at."""
    recipe = "funnel" if settings.recipe == "censored" else settings.recipe
    plain = {"recipe": recipe, "spend_target": None, "min_roas": None, "default_plan": False}
    return learn_config(settings.model_copy(update=plain))


def _shaping(model: Model) -> dict[str, object]:
    """The settings that the model was made under, by their own names and units."""
    made_under = {name: getattr(model, name) for name in SHAPING}
    edges_s = tuple(edge / 1000 for edge in made_under.pop("gap_edges_ms"))
    return made_under | {"gap_edges_s": edges_s}


def misfit(model: Model, settings: Settings) -> str | None:
    """Names the first setting that the model was not made under."""
    try:
        settings = settings.resolved(model.recipe)
    except DisaError as error:
        return f"model {model.version} cannot be served: {error}"
    for name, value in _shaping(model).items():
        if getattr(settings, name) != value:
            wanted = getattr(settings, name)
            return f"model {model.version} has {name} = {value!r}, but the setting is {wanted!r}"
    return None


def read_published(value: bytes, settings: Settings) -> tuple[Model | None, str | None]:
    """A record of the models topic, and why workers refuse it. The last one without is live."""
    try:
        model = Model.loads(value)
    except ModelError as error:
        return None, str(error)
    return model, misfit(model, settings)


def settings_for(model: Model, settings: Settings, *, adopt_requests: bool = False) -> Settings:
    """For a model given as a file: it fills in the settings that the user did not choose.

    Serving needs no agreement on `requests`, which says what the input holds; training does.
    """
    made_under = _shaping(model)
    if model.policy is not None:
        made_under["deltas"] = deltas = model.policy.deltas
        if 1 not in deltas or min(deltas) <= 0:
            raise DisaError(
                f"the model has deltas = {list(deltas)}, which cannot be served: "
                "all must be above 0, and one of them must be 1"
            )
    if not adopt_requests:
        del made_under["requests"]
    for name in sorted(made_under.keys() & settings.model_fields_set):
        if getattr(settings, name) != made_under[name]:
            raise DisaError(
                f"the model has {name} = {made_under[name]!r}, but the setting is "
                f"{getattr(settings, name)!r}: drop the setting, or train a model under it"
            )
    settings = settings.model_copy(update=made_under)
    aims = (settings.spend_target or settings.min_roas) and not adopt_requests
    if aims and model.policy and not model.frontier:
        raise DisaError("the model cannot aim at spend_target or min_roas: train it with one set")
    return settings.resolved()
