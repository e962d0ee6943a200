"""A model's JSON. Whatever `decode` accepts can be served with finite results."""

from dataclasses import fields
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
import orjson
from msgspec import Meta

from disa.arrays import Floats
from disa.estimator.parameters import Estimator
from disa.evidence import Evidence, PlanMultipliers
from disa.lineage import Lineage
from disa.method_table import METHODS, method_of
from disa.model_upgrade import upgrade
from disa.recipes.features import ANY_SCENARIO, MAX_SCENARIOS, Features
from disa.stored import Deltas, ModelError, checked_array, require, require_rising

T = TypeVar("T")

FORMAT = 3
MAX_BYTES = 900_000  # leaves room under a Kafka record's default limit
MAX_STATES = 64
MAX_GAP_EDGES = 255
_MAX_DEPTH = 32
_PLAIN = ("on_trial", "plan_multipliers", "evidence", "lineage")
"""The fields that a `Model` has just as they are stored."""

_Milliseconds = Annotated[int, Meta(ge=0, le=2**53)]


class _Estimator(msgspec.Struct):
    initial: Annotated[list[float], Meta(min_length=1, max_length=MAX_STATES)]
    transition: list[list[list[float]]]
    emission: dict[str, list[Any]]


class StoredModel(msgspec.Struct):
    version: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    recipe: str
    requests: bool
    scenarios: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_SCENARIOS)]
    gap_edges_ms: Annotated[tuple[_Milliseconds, ...], Meta(max_length=MAX_GAP_EDGES)]
    estimator: _Estimator
    policy: dict[str, Any] | None = None
    window_ms: _Milliseconds = 0
    input_deltas: Deltas = ()
    ad_features: bool = False
    bin_edges: dict[str, list[float]] = {}
    on_trial: bool = False
    plan_multipliers: PlanMultipliers | None = None
    evidence: Evidence | None = None
    lineage: Lineage = Lineage()
    info: dict[str, Any] = {}


def encode(parts: dict[str, Any]) -> bytes:
    """The JSON of a model with these fields, as `decode` returns them."""
    features, policy = parts["features"], parts["policy"]
    document = {
        "v": FORMAT,
        "version": parts["version"],
        "requests": parts["requests"],
        **_fields(features),
        "estimator": _fields(parts["estimator"]),
        "policy": policy and {"type": policy.Stored.__struct_config__.tag} | policy.dump(features),
        **{name: msgspec.to_builtins(parts[name]) for name in _PLAIN},
        "info": parts["info"],
    }
    return orjson.dumps(document, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY)


def _fields(part: Features | Estimator) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in fields(part)}


def decode(data: bytes) -> dict[str, Any]:
    """The keyword arguments of the `Model` in these bytes."""
    raw = _converted(upgrade(_parse(data)), StoredModel, "the model")
    require(raw.recipe in METHODS, f"the model's recipe is none of {', '.join(METHODS)}")
    method, features = method_of(raw.recipe), _features(raw)
    takes_requests = method.defaults.reads_requests
    require(takes_requests or not raw.requests, f"the {raw.recipe} recipe has no requests")
    estimator, policy = _estimator(raw.estimator, features), None
    if raw.policy is not None:
        stored = _converted(raw.policy, method.policy_type.Stored, "the model's policy")
        policy = method.policy_type.load(stored, features, estimator.states, requests=raw.requests)
    return {
        "version": raw.version,
        "features": features,
        "requests": raw.requests,
        "estimator": estimator,
        "policy": policy,
        **{name: getattr(raw, name) for name in _PLAIN},
        "info": raw.info,
    }


def _converted(document: dict[str, Any], form: type[T], name: str) -> T:
    try:
        return msgspec.convert(document, form)
    except msgspec.ValidationError as error:
        raise ModelError(f"{name} is not well formed: {error}") from None


def _parse(data: bytes) -> dict[str, Any]:
    require(len(data) <= MAX_BYTES, f"the model is too large: over {MAX_BYTES:,} bytes")
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        problem = "the model is not valid JSON (is it cut off, or does it hold NaN or infinity?)"
        raise ModelError(f"{problem}: {error}") from None
    if not isinstance(document, dict):
        raise ModelError("the model is not a JSON object")
    require(_is_shallow(document), f"the model is nested more than {_MAX_DEPTH} deep")
    found = document.get("v")
    if type(found) is not int or found < 1:
        raise ModelError('the model lacks its format, such as "v": 1')
    require(found <= FORMAT, f"the model's format v={found} is newer than v={FORMAT}: upgrade")
    return document


def _is_shallow(document: dict[str, Any]) -> bool:
    level: list[Any] = [document]
    for _ in range(_MAX_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for each in children for child in each if type(child) in (dict, list)]
    return not level


def _features(raw: StoredModel) -> Features:
    require(len(set(raw.scenarios)) == len(raw.scenarios), "scenarios holds a name twice")
    require(ANY_SCENARIO not in raw.scenarios, f'scenarios may not hold "{ANY_SCENARIO}"')
    require_rising(raw.gap_edges_ms, "gap_edges_ms")
    require_rising(raw.input_deltas, "input_deltas")
    for name, values in raw.bin_edges.items():
        require_rising(values, f"bin_edges[{name!r}]")
    edges = {name: np.array(values, np.float64) for name, values in raw.bin_edges.items()}
    words = raw.scenarios, raw.gap_edges_ms, raw.input_deltas, raw.ad_features, edges
    features = Features(raw.recipe, *words, raw.window_ms)
    require(not (fault := features.rules.fault(features)), fault)
    odd = sorted(set(edges) ^ set(features.binned_names))
    require(not odd, f"bin_edges does not fit the recipe at {odd[:3]}")
    return features


def _estimator(raw: _Estimator, features: Features) -> Estimator:
    states = len(raw.initial)
    shapes = features.emission_shapes(states)
    odd = sorted(set(shapes) ^ set(raw.emission))
    require(not odd, f"estimator.emission does not fit the recipe at {odd[:3]}")
    return Estimator(
        _distribution(raw.initial, (states,), "estimator.initial"),
        _distribution(raw.transition, (features.inputs, states, states), "estimator.transition"),
        {
            name: _distribution(raw.emission[name], shape, f"estimator.emission[{name!r}]")
            for name, shape in shapes.items()
        },
    )


def _distribution(values: list[Any], shape: tuple[int, ...], name: str) -> Floats:
    table = checked_array(values, shape, name)
    require(((table >= 0) & (table <= 1 + 1e-6)).all(), f"{name} holds a value outside 0 to 1")
    require(np.abs(table.sum(axis=-1) - 1).max() <= 1e-6, f"a row of {name} does not sum to 1")
    return table
