"""The table of an export: one row a step, with the transition that starts at that step."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from disa.arrays import Floats, Ints, first_rows
from disa.model import Model
from disa.steps import Trajectories
from disa.transitions import UNKNOWN_ACTION, Transitions, decided
from streams.export.batch import ExportBatch
from streams.export.decisions import views
from streams.trajectories.columns import SCHEMA


def step_table(
    batch: ExportBatch, rows: Transitions, model: Model | None, *, requests: bool, first_number: int
) -> pa.Table:
    """Trajectories are numbered from `first_number`. Without a model, no belief is computed."""
    columns = _facts(batch, first_number) | _outcomes(batch.data, rows) | _plans(batch)
    if model is not None:
        columns |= _beliefs(model, batch.data, rows)
    elif requests:
        columns |= _logged_beliefs(columns, batch.data)
    blank = pa.nulls(len(batch.data.ts_ms))
    arrays = [_array(columns.get(field.name, blank), field.type) for field in SCHEMA]
    return pa.Table.from_arrays(arrays, schema=SCHEMA)


def _array(values: Any, kind: pa.DataType) -> pa.Array:
    """NaN becomes null."""
    if isinstance(values, pa.Array):
        return values.cast(kind)
    return pa.array(values, kind, from_pandas=True)


def _texts(ids: Iterable[str | int | None]) -> pa.Array:
    return pa.array([None if each is None else str(each) for each in ids], pa.string())


def _facts(batch: ExportBatch, first_number: int) -> dict[str, Any]:
    data, steps = batch.data, [step for labels in batch.labels for step in labels.steps]
    owner = np.repeat(np.arange(len(data)), data.lengths)
    plain = ("shown", "clicks", "purchases", "bid", "price", "delta", "cost", "revenue")
    nullable = ("propensity", "next_delta", "next_propensity")
    return {name: getattr(data, name) for name in plain + nullable} | {
        "trajectory": owner + first_number,
        "step": np.arange(len(owner)) - first_rows(data.lengths)[owner],
        "trajectory_id": _texts(each.id for each in batch.labels).take(owner),
        "user_id": _texts(each.user_id for each in batch.labels).take(owner),
        "category_id": _texts(each.category_id for each in batch.labels).take(owner),
        "arm": _texts(data.arm).take(owner),
        "end": _texts(["window", "cap"]).take(data.capped[owner].astype(int)),
        "step_id": _texts(step.id for step in steps),
        "ts": data.ts_ms,
        "scenario": _texts(data.scenario_names).take(data.scenario),
        "logged_reward": data.reward,
        "logged_belief": [step.belief for step in steps],
        "logged_model": [step.model for step in steps],
        "action_id": _texts(step.action_id for step in steps),
        "shadow_delta": [step.shadow_delta for step in steps],
        "ads": [step.ads for step in steps],
        "expected_cost": [step.expected_cost for step in steps],
        "item_id": _texts(step.item_id for step in steps),
        "advertiser_id": _texts(step.advertiser_id for step in steps),
    }


def _plans(batch: ExportBatch) -> dict[str, Any]:
    labels, owner = batch.labels, np.repeat(np.arange(len(batch.data)), batch.data.lengths)
    layouts = (each.plan_layout and orjson.dumps(each.plan_layout).decode() for each in labels)
    return {
        "plan_layout": _texts(text or None for text in layouts).take(owner),
        "default_plan": _texts(each.default_plan for each in labels).take(owner),
        "default_drawn": pa.array([bool(each.default_drawn) for each in labels]).take(owner),
        "next_plan": _texts(step.next_plan for each in labels for step in each.steps),
    }


def _outcomes(data: Trajectories, rows: Transitions) -> dict[str, Any]:
    def spread(values: NDArray[Any], elsewhere: float) -> NDArray[Any]:
        column = np.full(len(data.ts_ms), elsewhere, values.dtype)
        column[rows.step] = values
        return column

    def of_paid_step(column: Floats) -> Floats:
        return np.where(rows.paid_step >= 0, column[rows.paid_step], 0.0)

    delta, propensity = decided(data, rows.step, rows.paid_step)
    action = spread(rows.action, UNKNOWN_ACTION)
    terminal, truncated = spread(rows.terminal, False), spread(rows.truncated, False)
    # A trajectory of one step may have no transition. It still ends with exactly one flag.
    single = data.lengths == 1
    only_rows = first_rows(data.lengths)[single]
    terminal[only_rows], truncated[only_rows] = ~data.capped[single], data.capped[single]
    return {
        "action": pa.array(action, mask=action == UNKNOWN_ACTION),
        "action_delta": spread(delta, np.nan),
        "action_propensity": spread(propensity, np.nan),
        "action_cost": spread(of_paid_step(data.cost), 0),
        "action_revenue": spread(of_paid_step(data.revenue), 0),
        "reward": spread(rows.reward, 0),
        "terminal": terminal,
        "truncated": truncated,
    }


def _beliefs(model: Model, data: Trajectories, rows: Transitions) -> dict[str, Any]:
    belief, context = views(model, data, rows)
    place = np.full(len(belief), -1)
    place[rows.step] = np.arange(len(rows))
    return {
        "belief_model": np.full(len(belief), model.version),
        "belief": _vectors(belief),
        "context": _vectors(context),
        "next_belief": _taken(_vectors(rows.next_belief), place),
        "next_context": _taken(_vectors(rows.next_context), place),
    }


def _logged_beliefs(facts: dict[str, Any], data: Trajectories) -> dict[str, Any]:
    """With requests, a logged belief is the learner's under the model that was live then."""
    belief = pa.array(facts["logged_belief"], SCHEMA.field("belief").type)
    following = np.arange(1, len(belief) + 1)
    following[data.lengths.cumsum() - 1] = -1
    return {
        "belief_model": facts["logged_model"],
        "belief": belief,
        "next_belief": _taken(belief, following),
    }


def _vectors(matrix: Floats) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    return pa.ListArray.from_arrays(offsets, pa.array(matrix.ravel().astype(np.float64)))


def _taken(values: pa.Array, places: Ints) -> pa.Array:
    """Null where the place is -1."""
    return values.take(pa.array(places, mask=places < 0))
