"""The columns of an export's table, and the way back from its rows to trajectories."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

import orjson
import pyarrow as pa

from disa.records import TrajectoryRecord

_TEXT, _WHOLE, _REAL, _FLAG = pa.string(), pa.int64(), pa.float64(), pa.bool_()
_VECTOR = pa.list_(_REAL)

_OF_TRAJECTORY = {
    "trajectory_id": ("id", _TEXT),
    **{name: (name, _TEXT) for name in ("user_id", "category_id", "arm", "end")},
}
"""Column: its field in the record, and its type."""
_OF_STEP = {
    "step_id": ("id", _TEXT),
    "ts": ("ts", _WHOLE),
    "scenario": ("scenario", _TEXT),
    "shown": ("shown", _FLAG),
    **{name: (name, _WHOLE) for name in ("clicks", "purchases")},
    **{name: (name, _REAL) for name in ("bid", "price", "delta", "cost", "revenue")},
    "logged_reward": ("reward", _REAL),
    "logged_belief": ("belief", _VECTOR),
    "logged_model": ("model", _WHOLE),
    "action_id": ("action_id", _TEXT),
    **{n: (n, _REAL) for n in ("propensity", "next_delta", "next_propensity", "shadow_delta")},
    "ads": ("ads", _VECTOR),
    "expected_cost": ("expected_cost", _REAL),
    **{name: (name, _TEXT) for name in ("item_id", "advertiser_id")},
}
_OPTIONAL = ("expected_cost", "item_id", "advertiser_id")
_OF_TRANSITION = {
    "belief_model": _WHOLE,
    **dict.fromkeys(("belief", "context", "next_belief", "next_context"), _VECTOR),
    "action": _WHOLE,
    **{f"action_{name}": _REAL for name in ("delta", "propensity", "cost", "revenue")},
    "reward": _REAL,
    "terminal": _FLAG,
    "truncated": _FLAG,
}
_FACTS = {"trajectory": _WHOLE, "step": _WHOLE} | {
    column: kind for column, (_, kind) in (_OF_TRAJECTORY | _OF_STEP).items()
}
_OF_PLANS = {
    "plan_layout": _TEXT,
    "default_plan": _TEXT,
    "default_drawn": _FLAG,
    "next_plan": _TEXT,
}
FACT_COLUMNS = [*_FACTS, *_OF_PLANS]
"""Those from which the trajectories can be made again."""
SCHEMA = pa.schema(_FACTS | _OF_TRANSITION | _OF_PLANS)


def upgrade(row: dict[str, Any]) -> dict[str, Any]:
    """Version 1 lacked some columns of steps, and a part with no plans lacked theirs."""
    return dict.fromkeys([*_OF_PLANS, *_OPTIONAL]) | row


def records_of(rows: Iterable[dict[str, Any]]) -> Iterator[TrajectoryRecord]:
    """The trajectory records that these rows were made from."""
    for _, group in groupby(rows, itemgetter("trajectory")):
        steps = list(group)
        record = {field: steps[0][column] for column, (field, _) in _OF_TRAJECTORY.items()}
        if layout := steps[0]["plan_layout"]:
            record["plan_layout"] = orjson.loads(layout)
            record |= {n: steps[0][n] for n in ("default_plan", "default_drawn") if steps[0][n]}
        yield {"v": 1, **record, "steps": [_step_record(row) for row in steps]}


def _step_record(row: dict[str, Any]) -> TrajectoryRecord:
    step = {field: row[column] for column, (field, _) in _OF_STEP.items()}
    for optional in ("shadow_delta", "ads", *_OPTIONAL):
        if step[optional] is None:
            del step[optional]
    if row["next_plan"]:
        step["next_plan"] = row["next_plan"]
    return step
