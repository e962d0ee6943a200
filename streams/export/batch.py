"""Trajectory records in batches of bounded size, checked and filtered."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec

from disa.records import TrajectoryRecord
from disa.steps import Trajectories
from streams.trajectories.manifest import Filters

BATCH_STEPS = 50_000


class StepLabels(msgspec.Struct, gc=False):
    """What an export keeps of a step beyond the method's columns."""

    id: str | int | None = None
    belief: list[float] | None = None
    model: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    action_id: str | int | None = None
    shadow_delta: float | None = None
    ads: list[float | None] | None = None
    next_plan: str | None = None
    expected_cost: float | None = None
    item_id: str | int | None = None
    advertiser_id: str | int | None = None


class Labels(msgspec.Struct, gc=False):
    id: str | int
    steps: list[StepLabels]
    user_id: str | int | None = None
    category_id: str | int | None = None
    plan_layout: dict[str, Any] | None = None
    default_plan: str | None = None
    default_drawn: bool | None = None


@dataclass(frozen=True)
class ExportBatch:
    data: Trajectories
    labels: list[Labels]

    @classmethod
    def of(cls, records: Sequence[TrajectoryRecord]) -> Self:
        """Raises ValueError if any record is not a trajectory."""
        return cls(Trajectories.from_records(records), msgspec.convert(records, list[Labels]))


def step_count(record: TrajectoryRecord) -> int:
    """At least 1, whatever the record holds."""
    steps = record.get("steps")
    return len(steps) if steps and isinstance(steps, list) else 1


def in_batches(records: Iterable[TrajectoryRecord]) -> Iterator[list[TrajectoryRecord]]:
    batch, steps = [], 0
    for record in records:
        batch.append(record)
        steps += step_count(record)
        if steps >= BATCH_STEPS:
            yield batch
            batch, steps = [], 0
    if batch:
        yield batch


def passes(record: TrajectoryRecord, filters: Filters) -> bool:
    """A malformed record passes, so that it is reported and not taken for one filtered out."""
    try:
        start_ms, arm = record["steps"][0]["ts"], record.get("arm") or "treatment"
        early = filters.since_ms is not None and start_ms < filters.since_ms
        late = filters.until_ms is not None and start_ms >= filters.until_ms
    except (LookupError, TypeError):
        return True
    return not (early or late) and (not filters.arms or arm in filters.arms)
