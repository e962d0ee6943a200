"""A worker's, the learner's or a sink's status, as metric samples.

Known label values appear with 0 from the start, or `increase()` would miss their first count.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import get_args

from disa_client.settings import Mode
from streams.messages.inputs import Reason
from streams.messages.money_warnings import WARNINGS
from streams.messages.status import (
    LATENCY_BUCKETS_S,
    LearnerStatus,
    PartitionStatus,
    SinkStatus,
    WorkerStatus,
)
from streams.ops.telemetry.metrics import Sample

_PLAIN_TOTALS = {
    "in": "disa_events_in_total",
    "accepted": "disa_events_accepted_total",
    "duplicate": "disa_events_duplicate_total",
    "behind": "disa_events_behind_total",
    "actions": "disa_actions_total",
    "trajectories": "disa_trajectories_total",
    "steps": "disa_trajectory_steps_total",
    "keys": "disa_state_keys",
}


def worker_samples(status: WorkerStatus, now_ms: int) -> Iterator[Sample]:
    for partition in status.partitions:
        yield "disa_partition_recovered", (partition.partition,), partition.recovered
        if partition.recovered:  # zeros before that would look like a counter's reset
            yield from _totals(partition.partition, partition.totals)
            yield from _progress(partition, now_ms)
    for source in status.inputs:
        place = (source.topic, source.partition)
        yield "disa_input_lag_records", place, source.lag
        yield "disa_input_silent_seconds", place, source.silent_ms / 1000
        yield "disa_input_idle", place, source.flow == "idle"
    for name, count in status.lost.items():
        yield "disa_lost_offsets_total", (name,), count
    edges = [*LATENCY_BUCKETS_S, "+Inf"]
    for edge, count in zip(edges, accumulate(status.latency_counts), strict=True):
        yield "disa_latency_seconds_bucket", (edge,), count
    yield "disa_latency_seconds_count", (), sum(status.latency_counts)
    yield "disa_latency_seconds_sum", (), status.latency_sum_s
    for state in ("joining", "recovering", "running", "stopped"):
        yield "disa_worker_state", (state,), status.state == state
    for mode in get_args(Mode):
        yield "disa_worker_mode", (mode,), status.mode == mode
    yield "disa_worker_progress_age_seconds", (), max(0, now_ms - status.progress_ms) / 1000
    yield "disa_worker_model_version", (), status.model or 0
    yield "disa_worker_refused_models_total", (), status.refused_models
    yield "disa_worker_ramp_percent", (), status.ramp


def _totals(number: int, totals: dict[str, int]) -> Iterator[Sample]:
    for total, name in _PLAIN_TOTALS.items():
        yield name, (number,), totals.get(total, 0)
    for reason in get_args(Reason):
        yield "disa_events_refused_total", (number, reason), totals.get(f"refused:{reason}", 0)
    for why in ("untaken", "tombstone", "forgotten"):
        yield "disa_records_skipped_total", (number, why), totals.get(f"skipped:{why}", 0)
    for kind in ("click", "purchase"):
        for attributed, outcome in (("true", "attributed"), ("false", "unattributed")):
            count = totals.get(f"{outcome}:{kind}", 0)
            yield "disa_rewards_total", (number, kind, attributed), count
    for kind, total in (("impression", "attributed:impression"), ("refund", "unattributed:refund")):
        attributed = str(kind == "impression").lower()
        yield "disa_rewards_total", (number, kind, attributed), totals.get(total, 0)
    for total in WARNINGS:
        yield "disa_money_warnings_total", (number, total.partition(":")[2]), totals.get(total, 0)
    for action in ("first", "fresh", "stale", "unreported"):
        yield "disa_steps_served_total", (number, action), totals.get(f"served:{action}", 0)
    for total, count in totals.items():
        if total.startswith("unattributed_as:"):
            yield "disa_unattributed_total", (number, total.partition(":")[2]), count
        if total.startswith("state:"):
            yield "disa_actions_by_state_total", (number, total.removeprefix("state:")), count


def _progress(partition: PartitionStatus, now_ms: int) -> Iterator[Sample]:
    place = (partition.partition,)
    yield "disa_state_bytes", place, partition.state_bytes
    yield "disa_partition_lag_bundles", place, partition.lag
    if partition.watermark is not None:
        yield "disa_watermark_timestamp_seconds", place, partition.watermark / 1000
        yield "disa_watermark_delay_seconds", place, (now_ms - partition.watermark) / 1000


def learner_samples(status: LearnerStatus) -> Iterator[Sample]:
    rounds = dict.fromkeys(("fitted", "blended", "skipped", "held", "dropped"), 0) | status.rounds
    for outcome, count in rounds.items():
        yield "disa_learner_rounds_total", (outcome,), count
    yield "disa_learner_learning", (), status.state == "learning"
    yield "disa_learner_model_version", (), status.model or 0
    yield "disa_learner_sample_trajectories", (), status.sample
    yield "disa_learner_unreadable_total", (), status.unreadable
    for model, value in (status.last_round or {}).get("log_likelihood", {}).items():
        yield "disa_learner_log_likelihood", (model,), value


def sink_samples(status: SinkStatus) -> Iterator[Sample]:
    yield "disa_sink_serving", (), status.state == "serving"
    yield "disa_sink_partitions", (), len(status.partitions)
    yield "disa_sink_lag_offsets", (), status.lag
    yield "disa_sink_written_total", (), status.written
    yield "disa_sink_invalid_total", (), status.invalid
    yield "disa_sink_refills_total", (), status.refills
    yield "disa_sink_failures_total", (), status.failures
    yield "disa_sink_redis_evicting", (), status.evicting
