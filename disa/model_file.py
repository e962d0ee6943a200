"""Format 1 of a model's JSON. Whatever `decode` accepts can be served with finite results."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import orjson
from msgspec import Meta

from disa.arrays import Floats
from disa.estimator.parameters import Estimator
from disa.policy.planner import context_width
from disa.policy.spova import Policy
from disa.recipes.features import ANY_SCENARIO, MAX_SCENARIOS, Features

FORMAT = 1
MAX_BYTES = 900_000  # leaves room under a Kafka record's default limit
MAX_STATES = 64
MAX_DELTAS = 255
MAX_GAP_EDGES = 255
_MAX_DEPTH = 32

# These bounds keep every product in the network within float32.
_Weight = Annotated[float, Meta(ge=-1e5, le=1e5)]
_Row = Annotated[list[_Weight], Meta(min_length=1, max_length=8192)]
_Deltas = Annotated[tuple[Annotated[float, Meta(ge=0)], ...], Meta(max_length=MAX_DELTAS)]
_Milliseconds = Annotated[int, Meta(ge=0, le=2**53)]


class ModelError(ValueError):
    """The bytes are not a model that this release can serve."""


class _Estimator(msgspec.Struct):
    initial: Annotated[list[float], Meta(min_length=1, max_length=MAX_STATES)]
    transition: list[list[list[float]]]
    emission: dict[str, list[Any]]


class _Policy(msgspec.Struct):
    deltas: _Deltas
    allowed: tuple[bool, ...]
    weights: Annotated[list[list[_Row]], Meta(min_length=1, max_length=4)]
    biases: list[_Row]
    offset: Annotated[float, Meta(ge=0, le=1e9)]
    power: Annotated[int, Meta(ge=1, le=64)]
    reward_unit: Annotated[float, Meta(gt=0, le=1e200)] = 1.0
    ratio_unit: Annotated[float, Meta(ge=1e-12)] = 1.0
    ratio_max: Annotated[float, Meta(ge=0)] = 0.0


class _Model(msgspec.Struct):
    version: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    recipe: Literal["funnel", "paper"]
    requests: bool
    scenarios: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_SCENARIOS)]
    gap_edges_ms: Annotated[tuple[_Milliseconds, ...], Meta(max_length=MAX_GAP_EDGES)]
    estimator: _Estimator
    policy: _Policy | None = None
    input_deltas: _Deltas = ()
    ad_features: bool = False
    bin_edges: dict[str, list[float]] = {}
    info: dict[str, Any] = {}


def encode(fields: dict[str, Any]) -> bytes:
    """The JSON of a model with these fields, as `decode` returns them."""
    document = {
        "v": FORMAT,
        "version": fields["version"],
        "requests": fields["requests"],
        **_fields(fields["features"]),
        "estimator": _fields(fields["estimator"]),
        "policy": fields["policy"] and _fields(fields["policy"]),
        "info": fields["info"],
    }
    return orjson.dumps(document, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY)


def _fields(part: Features | Estimator | Policy) -> dict[str, Any]:
    return {name: getattr(part, name) for name in part.__dataclass_fields__}


def decode(data: bytes) -> dict[str, Any]:
    """The keyword arguments of the `Model` in these bytes."""
    try:
        raw = msgspec.convert(_parse(data), _Model)
    except msgspec.ValidationError as error:
        raise ModelError(f"the model is not well formed: {error}") from None
    features = _features(raw)
    estimator = _estimator(raw.estimator, features)
    context = context_width(features, raw.requests)
    return {
        "version": raw.version,
        "features": features,
        "requests": raw.requests,
        "estimator": estimator,
        "policy": raw.policy and _policy(raw.policy, estimator.states, context),
        "info": raw.info,
    }


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ModelError(otherwise)


def _parse(data: bytes) -> dict[str, Any]:
    _require(len(data) <= MAX_BYTES, f"the model is too large: over {MAX_BYTES:,} bytes")
    try:
        document = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        problem = "the model is not valid JSON (is it cut off, or does it hold NaN or infinity?)"
        raise ModelError(f"{problem}: {error}") from None
    if not isinstance(document, dict):
        raise ModelError("the model is not a JSON object")
    _require(_is_shallow(document), f"the model is nested more than {_MAX_DEPTH} deep")
    found = document.get("v")
    if type(found) is not int or found < FORMAT:
        raise ModelError(f'the model lacks its format, "v": {FORMAT}')
    _require(found == FORMAT, f"the model's format v={found} is newer than v={FORMAT}: upgrade")
    return document


def _is_shallow(document: dict[str, Any]) -> bool:
    level: list[Any] = [document]
    for _ in range(_MAX_DEPTH):
        children = (each.values() if isinstance(each, dict) else each for each in level)
        level = [child for each in children for child in each if type(child) in (dict, list)]
    return not level


def _require_rising(values: Sequence[float], name: str) -> None:
    _require(all(low < high for low, high in pairwise(values)), f"{name} must be rising")


def _features(raw: _Model) -> Features:
    _require(len(set(raw.scenarios)) == len(raw.scenarios), "scenarios holds a name twice")
    _require(ANY_SCENARIO not in raw.scenarios, f'scenarios may not hold "{ANY_SCENARIO}"')
    _require_rising(raw.gap_edges_ms, "gap_edges_ms")
    _require_rising(raw.input_deltas, "input_deltas")
    for name, values in raw.bin_edges.items():
        _require_rising(values, f"bin_edges[{name!r}]")
    edges = {name: np.array(values, np.float64) for name, values in raw.bin_edges.items()}
    features = Features(
        raw.recipe, raw.scenarios, raw.gap_edges_ms, raw.input_deltas, raw.ad_features, edges
    )
    _require(not (fault := features.rules.fault(features)), fault)
    odd = sorted(set(edges) ^ set(features.binned_names))
    _require(not odd, f"bin_edges does not fit the recipe at {odd[:3]}")
    return features


def _estimator(raw: _Estimator, features: Features) -> Estimator:
    states = len(raw.initial)
    shapes = features.emission_shapes(states)
    odd = sorted(set(shapes) ^ set(raw.emission))
    _require(not odd, f"estimator.emission does not fit the recipe at {odd[:3]}")
    return Estimator(
        _distribution(raw.initial, (states,), "estimator.initial"),
        _distribution(raw.transition, (features.inputs, states, states), "estimator.transition"),
        {
            name: _distribution(raw.emission[name], shape, f"estimator.emission[{name!r}]")
            for name, shape in shapes.items()
        },
    )


def _array(values: list[Any], shape: tuple[int, ...], name: str) -> Floats:
    cells = np.array(values, object)
    _require(cells.shape == shape, f"{name} has the shape {cells.shape}, and needs {shape}")
    _require({*map(type, cells.flat)} <= {int, float}, f"{name} must hold finite numbers only")
    return cells.astype(np.float64)


def _distribution(values: list[Any], shape: tuple[int, ...], name: str) -> Floats:
    table = _array(values, shape, name)
    _require(((table >= 0) & (table <= 1 + 1e-6)).all(), f"{name} holds a value outside 0 to 1")
    _require(np.abs(table.sum(axis=-1) - 1).max() <= 1e-6, f"a row of {name} does not sum to 1")
    return table


def _policy(raw: _Policy, states: int, context: int) -> Policy:
    _require(len(set(raw.deltas)) == len(raw.deltas), "policy.deltas holds a value twice")
    _require(len(raw.allowed) == len(raw.deltas), "policy.allowed needs one entry for each δ")
    _require(any(raw.allowed), "policy.allowed allows no δ")
    _require(len(raw.biases) == len(raw.weights), "policy.biases needs one row for each layer")
    widths = [states + context, *map(len, raw.biases)]
    whole = widths[-1] % (len(raw.deltas) * states) == 0
    _require(whole, "the last of policy.weights needs the shape [action x vector x state, in]")
    weights = tuple(
        _array(weight, (widths[at + 1], widths[at]), f"policy.weights[{at}]").astype(np.float32)
        for at, weight in enumerate(raw.weights)
    )
    biases = tuple(np.array(bias, np.float32) for bias in raw.biases)
    fields: dict[str, Any] = msgspec.structs.asdict(raw) | {"weights": weights, "biases": biases}
    return Policy(**fields)
