"""A model's JSON. Whatever `decode` accepts can be served with finite results.

Format 2 adds the `censored` recipe and the frontier. A model with neither is written as format 1.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import orjson
from msgspec import Meta

from disa.arrays import Floats
from disa.estimator.parameters import Estimator
from disa.plans import MAX_PLAN_DELTAS, Plan
from disa.policy.frontier import Frontier, Objective
from disa.policy.plan_set import PlanSet
from disa.policy.planner import context_width
from disa.policy.spova import Policy
from disa.recipes.features import ANY_SCENARIO, MAX_SCENARIOS, Features

FORMAT = 2
MAX_BYTES = 900_000  # leaves room under a Kafka record's default limit
MAX_STATES = 64
MAX_DELTAS = 255
MAX_GAP_EDGES = 255
_MAX_DEPTH = 32

# These bounds keep every product in the network within float32.
_Weight = Annotated[float, Meta(ge=-1e5, le=1e5)]
_Row = Annotated[list[_Weight], Meta(min_length=1, max_length=8192)]
_Deltas = Annotated[tuple[Annotated[float, Meta(ge=0)], ...], Meta(max_length=MAX_DELTAS)]
_Factor = Annotated[float, Meta(ge=1e-12, le=1e12)]
_Amount = Annotated[float, Meta(ge=0, le=1e12)]
_Count = Annotated[float, Meta(ge=0, le=1e7)]
_Milliseconds = Annotated[int, Meta(ge=0, le=2**53)]


class ModelError(ValueError):
    """The bytes are not a model that this release can serve."""


class _Estimator(msgspec.Struct):
    initial: Annotated[list[float], Meta(min_length=1, max_length=MAX_STATES)]
    transition: list[list[list[float]]]
    emission: dict[str, list[Any]]


class _Objective(msgspec.Struct):
    spend_target: _Factor | None = None
    min_roas: _Factor | None = None
    least_multiplier: Annotated[float, Meta(ge=0)] = 0.0


class _Frontier(msgspec.Struct):
    multipliers: Annotated[list[_Factor], Meta(min_length=1, max_length=64)]
    exploration: Annotated[list[Annotated[float, Meta(ge=0, le=1)]], Meta(min_length=1)]
    spend: list[list[_Factor]]
    revenue: list[list[_Factor]]
    roas: _Factor
    objective: _Objective | None = None


class _PlanSet(msgspec.Struct):
    deltas: Annotated[tuple[Annotated[float, Meta(ge=0)], ...], Meta(max_length=MAX_PLAN_DELTAS)]
    allowed: tuple[bool, ...]
    plans: Annotated[list[str], Meta(min_length=1)]
    values: list[list[list[_Count]]]
    constants: list[list[list[_Count]]]
    scales: tuple[_Amount, _Amount, _Amount]
    revenue_weight: _Amount
    boost_markup: _Amount
    default: tuple[Annotated[int, Meta(ge=0)], ...] | None = None
    frontier: _Frontier | None = None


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
    frontier: _Frontier | None = None


class _Model(msgspec.Struct):
    version: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    recipe: Literal["funnel", "paper", "censored"]
    requests: bool
    scenarios: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_SCENARIOS)]
    gap_edges_ms: Annotated[tuple[_Milliseconds, ...], Meta(max_length=MAX_GAP_EDGES)]
    estimator: _Estimator
    policy: _Policy | None = None
    plan_set: _PlanSet | None = None
    window_ms: _Milliseconds = 0
    input_deltas: _Deltas = ()
    ad_features: bool = False
    bin_edges: dict[str, list[float]] = {}
    info: dict[str, Any] = {}


def encode(fields: dict[str, Any]) -> bytes:
    """The JSON of a model with these fields, as `decode` returns them."""
    features, policy = fields["features"], fields["policy"]
    document = {
        "v": FORMAT if features.window_ms or (policy and policy.frontier) else 1,
        "version": fields["version"],
        "requests": fields["requests"],
        **_fields(features),
        "estimator": _fields(fields["estimator"]),
        "policy": _fields(policy) if isinstance(policy, Policy) else None,
        "info": fields["info"],
    }
    if isinstance(policy, PlanSet):
        layout = features.layout._replace(deltas=policy.deltas)
        plans = [Plan(layout, plan.tobytes()).text() for plan in policy.plans]
        document["plan_set"] = _fields(policy) | {"plans": plans}
    return orjson.dumps(document, default=np.ascontiguousarray, option=orjson.OPT_SERIALIZE_NUMPY)


def _fields(part: Features | Estimator | Policy | PlanSet) -> dict[str, Any]:
    values = {name: getattr(part, name) for name in part.__dataclass_fields__}
    return {k: v for k, v in values.items() if k not in ("window_ms", "frontier") or v}


def decode(data: bytes) -> dict[str, Any]:
    """The keyword arguments of the `Model` in these bytes."""
    try:
        raw = msgspec.convert(_parse(data), _Model)
    except msgspec.ValidationError as error:
        raise ModelError(f"the model is not well formed: {error}") from None
    features = _features(raw)
    estimator = _estimator(raw.estimator, features)
    context = context_width(features, raw.requests)
    policy = raw.policy and _policy(raw.policy, estimator.states, context)
    _require(raw.recipe != "censored" or not raw.requests, "the censored recipe has no requests")
    return {
        "version": raw.version,
        "features": features,
        "requests": raw.requests,
        "estimator": estimator,
        "policy": _plan_set(raw.plan_set, features, estimator.states) if raw.plan_set else policy,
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
    if type(found) is not int or found < 1:
        raise ModelError('the model lacks its format, such as "v": 1')
    _require(found <= FORMAT, f"the model's format v={found} is newer than v={FORMAT}: upgrade")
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
    words = raw.scenarios, raw.gap_edges_ms, raw.input_deltas, raw.ad_features, edges
    features = Features(raw.recipe, *words, raw.window_ms)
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


def _check_deltas(raw: _Policy | _PlanSet) -> None:
    _require(len(set(raw.deltas)) == len(raw.deltas), "policy.deltas holds a value twice")
    _require(len(raw.allowed) == len(raw.deltas), "policy.allowed needs one entry for each δ")
    _require(any(raw.allowed), "policy.allowed allows no δ")


def _frontier(raw: _Frontier | None) -> Frontier | None:
    if raw is None:
        return None
    _require_rising(raw.multipliers, "frontier.multipliers")
    _require_rising(raw.exploration, "frontier.exploration")
    shape = len(raw.exploration), len(raw.multipliers)
    return Frontier(
        np.array(raw.multipliers),
        np.array(raw.exploration),
        _array(raw.spend, shape, "frontier.spend"),
        _array(raw.revenue, shape, "frontier.revenue"),
        raw.roas,
        Objective(*msgspec.structs.astuple(raw.objective)) if raw.objective else None,
    )


def _plan_set(raw: _PlanSet, features: Features, states: int) -> PlanSet:
    _require(features.recipe == "censored", "plan_set needs the censored recipe")
    _check_deltas(raw)
    layout = features.layout._replace(deltas=raw.deltas)
    if (default := raw.default) is not None:
        fits = len(default) == layout.shape[0] and max(default) < len(raw.deltas)
        _require(fits, "plan_set.default needs a place in the deltas for each scenario")
    try:
        plans = np.array([Plan.parse(layout, text).on(layout) for text in raw.plans])
    except ValueError as error:
        raise ModelError(f"plan_set.plans: {error}") from None
    arrays: dict[str, Any] = {
        "plans": plans,
        "values": _array(raw.values, (len(plans), states, 3), "plan_set.values"),
        "constants": _array(raw.constants, (len(raw.deltas), states, 3), "plan_set.constants"),
        "frontier": _frontier(raw.frontier),
    }
    return PlanSet(**msgspec.structs.asdict(raw) | arrays)


def _policy(raw: _Policy, states: int, context: int) -> Policy:
    _check_deltas(raw)
    _require(context or not raw.frontier, "policy.frontier needs a recipe that reads the bid")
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
    fields["frontier"] = _frontier(raw.frontier)
    return Policy(**fields)
