"""Trajectory records in batches of bounded size, checked and filtered."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Self

import msgspec

from disa.steps import Trajectories
from streams.export.manifest import Filters

Record = dict[str, Any]

BATCH_STEPS = 50_000


class StepLabels(msgspec.Struct, gc=False):
    """What an export keeps of a step beyond the method's columns."""

    id: str | int | None = None
    belief: list[float] | None = None
    model: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    action_id: str | int | None = None
    shadow_delta: float | None = None
    ads: list[float | None] | None = None


class Labels(msgspec.Struct, gc=False):
    id: str | int
    steps: list[StepLabels]
    user_id: str | int | None = None
    category_id: str | int | None = None


@dataclass(frozen=True)
class Batch:
    data: Trajectories
    labels: list[Labels]

    @classmethod
    def of(cls, records: list[Record]) -> Self:
        """Raises ValueError if any record is not a trajectory."""
        return cls(Trajectories.from_records(records), msgspec.convert(records, list[Labels]))


def fault(record: Record) -> str | None:
    """Why the record cannot be exported, or None if it can."""
    try:
        Trajectories.from_records([record])
        msgspec.convert(record, Labels)
    except ValueError as error:
        return str(error).removeprefix("trajectory 1: ")
    return None


def step_count(record: Record) -> int:
    """At least 1, whatever the record holds."""
    steps = record.get("steps")
    return len(steps) if steps and isinstance(steps, list) else 1


def in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch, steps = [], 0
    for record in records:
        batch.append(record)
        steps += step_count(record)
        if steps >= BATCH_STEPS:
            yield batch
            batch, steps = [], 0
    if batch:
        yield batch


def passes(record: Record, filters: Filters) -> bool:
    """A malformed record passes, so that it is reported and not taken for one filtered out."""
    try:
        start_ms, arm = record["steps"][0]["ts"], record.get("arm") or "treatment"
        early = filters.since_ms is not None and start_ms < filters.since_ms
        late = filters.until_ms is not None and start_ms >= filters.until_ms
    except (LookupError, TypeError):
        return True
    return not (early or late) and (not filters.arms or arm in filters.arms)
