"""Every Prometheus metric, and the text that `/metrics` serves. docs/metrics.md lists them."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest

Role = Literal["worker", "learner", "sink", "monitor"]
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Sample = tuple[str, tuple[object, ...], float | None]
"""A series' name, its label values in the table's order, and its value; None leaves it out."""


class Spec(NamedTuple):
    name: str
    labels: tuple[str, ...]
    help: str

    @property
    def kind(self) -> str:
        if self.name.endswith("_total"):
            return "counter"
        return "histogram" if self.name == "disa_latency_seconds" else "gauge"

    @property
    def series(self) -> list[str]:
        suffixes = ["_bucket", "_sum", "_count"] if self.kind == "histogram" else [""]
        return [self.name + suffix for suffix in suffixes]


def _specs(*rows: tuple[str, str, str]) -> list[Spec]:
    return [Spec("disa_" + name, tuple(labels.split()), text) for name, labels, text in rows]


METRICS: dict[Role, list[Spec]] = {
    "worker": _specs(
        ("events_in_total", "partition", "Input records: accepted + duplicate + refused."),
        ("events_accepted_total", "partition", "Events that counted."),
        ("events_duplicate_total", "partition", "Events that had been seen before."),
        ("events_refused_total", "partition reason", "Records sent to dead letters."),
        ("records_skipped_total", "partition reason", "Records that no source takes, or erased."),
        ("money_warnings_total", "partition cause", "Events whose money may be wrong."),
        ("events_behind_total", "partition", "Accepted events that were behind the watermark."),
        ("rewards_total", "partition kind attributed", "Rewards published."),
        ("actions_total", "partition", "Actions published."),
        ("actions_by_state_total", "partition state", "Actions, by the likeliest intent state."),
        ("trajectories_total", "partition", "Trajectories sealed."),
        ("trajectory_steps_total", "partition", "Steps in sealed trajectories."),
        ("steps_served_total", "partition action", "New steps, by the action that was applied."),
        ("state_keys", "partition", "User and category pairs in the table."),
        ("state_bytes", "partition", "The table's size."),
        ("partition_recovered", "partition", "1 once the table has caught up, else 0."),
        ("partition_lag_bundles", "partition", "Bundles of the events topic not yet applied."),
        ("watermark_timestamp_seconds", "partition", "The watermark, in event time."),
        ("watermark_delay_seconds", "partition", "The wall clock less the watermark."),
        ("input_lag_records", "topic partition", "Input offsets not yet routed."),
        ("input_silent_seconds", "topic partition", "Time since a record last arrived."),
        ("input_idle", "topic partition", "1 if fully read and silent for idle_s, else 0."),
        ("lost_offsets_total", "place", "Offsets that Kafka deleted unread, by topic[partition]."),
        ("unattributed_total", "partition cause", "Clicks and purchases that reached no step."),
        ("latency_seconds", "", "From an input record's timestamp to its batch's commit."),
        ("worker_state", "state", "1 for the state that the worker is in, 0 for the others."),
        ("worker_progress_age_seconds", "", "Time since its slowest part last moved."),
        ("worker_model_version", "", "The model that it serves; 0 before there is one."),
        ("worker_refused_models_total", "", "Model messages that it could not use."),
        ("worker_mode", "mode", "1 for the mode in force, 0 for the others."),
        ("worker_ramp_percent", "", "The ramp in force."),
    ),
    "learner": _specs(
        ("learner_rounds_total", "outcome", "Rounds since this learner started."),
        ("learner_learning", "", "1 during a round, else 0."),
        ("learner_model_version", "", "The live model as the learner knows it; 0 before one."),
        ("learner_sample_trajectories", "", "Trajectories in its sample."),
        ("learner_unreadable_total", "", "Records of the trajectory topic that it skipped."),
        ("learner_log_likelihood", "model", "Per held-out step, in the last round."),
    ),
    "sink": _specs(
        ("sink_serving", "", "1 while disa:serving is in Redis, else 0."),
        ("sink_partitions", "", "Partitions of the action topic that this sink copies."),
        ("sink_lag_offsets", "", "Offsets of those that are not yet in Redis."),
        ("sink_written_total", "", "Actions written to Redis, or deleted from it."),
        ("sink_invalid_total", "", "Records of the action topic that could not be used."),
        ("sink_refills_total", "", "Times that it found Redis had to be filled from the start."),
        ("sink_failures_total", "", "Times that Redis or Kafka failed it."),
        ("sink_redis_evicting", "", "1 if Redis has evicted keys in the last five minutes."),
    ),
    "monitor": _specs(
        ("spend_ratio", "", "Cost per user, treatment over holdout, in the spend window."),
        ("spend_ratio_low", "", "The least ratio that chance leaves plausible."),
        ("spend_limit_ratio", "limit", "spend_alert_ratio, spend_ceiling_ratio and spend_target."),
        ("spend_multiplier", "", "The multiplier that spend_target and min_roas have set."),
        (
            "spend_target_unmet",
            "",
            "1 while no policy aims at the objective, or none can reach it.",
        ),
        ("spend_alert", "", "1 while disa_spend_ratio_low is over a limit, else 0."),
        ("spend_tripped", "", "1 from the guard's drop to shadow until the mode is set again."),
        ("spend_blind", "", "1 while the mode is live and the arms cannot be compared."),
        ("lift", "measure bound", "Treatment less holdout in the window, with its 95% interval."),
        ("users", "", "Users seen in the spend window; an estimate above 20,000."),
        ("cost_total", "arm scenario", "Real cost since this monitor started."),
        ("revenue_total", "arm scenario", "Revenue by the scenario that it is credited to."),
        ("view_credited_revenue_total", "arm scenario", "The part of that with no click."),
        ("workers", "", "Workers that report."),
        ("problems", "", "Findings for which disa status would exit with 1."),
        ("finding", "kind subject", "How much, for each finding that has an alert of its own."),
        ("unread_offsets", "", "The lag of all inputs, also while no worker runs."),
        ("monitor_unreadable_total", "", "Records that the monitor skipped."),
    ),
}
_PROCESS = (
    "process_cpu_seconds_total",
    "process_max_fds",
    "process_open_fds",
    "process_resident_memory_bytes",
    "process_start_time_seconds",
    "process_virtual_memory_bytes",
)


def metric_names() -> set[str]:
    """The name of every series that a query may use, a histogram's three included."""
    specs = [spec for role in METRICS.values() for spec in role]
    return {name for spec in specs for name in spec.series} | set(_PROCESS)


class _Families:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        return (family for family in self._families if family.samples)


def exposition(role: Role, samples: Iterable[Sample]) -> bytes:
    """The samples in Prometheus's text format, with the process's own figures."""
    families: list[Metric] = []
    by_series: dict[str, tuple[Spec, Metric]] = {}
    for spec in METRICS[role]:
        families.append(Metric(spec.name.removesuffix("_total"), spec.help, spec.kind))
        by_series |= dict.fromkeys(spec.series, (spec, families[-1]))
    for name, values, value in samples:
        spec, family = by_series[name]
        labels = (*spec.labels, "le") if name.endswith("_bucket") else spec.labels
        if value is not None:
            family.add_sample(name, dict(zip(labels, map(str, values), strict=True)), float(value))
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Families(families))
    return generate_latest(registry)
