"""The state of a deployment, as `disa status` and the dashboard show it."""

from collections import Counter, deque
from math import inf
from typing import Literal

from msgspec import Struct, structs

from disa.evidence import Forecast
from streams.kafka.backlog import Unread
from streams.messages.money_warnings import FOREIGN
from streams.messages.status import (
    LATENCY_BUCKETS_S,
    InputStatus,
    LearnerStatus,
    MonitorStatus,
    PartitionStatus,
    SinkStatus,
    Spend,
    WorkerStatus,
)
from streams.ops.health.cluster import RECENT_MS, SILENT_MS, Cluster, Seen, is_up, under
from streams.ops.health.mode import Rollout
from streams.ops.telemetry.probes import patience_s, stalled
from streams.settings import Settings, to_ms

InputFlow = Literal["flowing", "quiet", "backlog", "blocked"]
PartitionFlow = Literal["flowing", "quiet", "held", "stuck", "recovering", "unowned"]


class ProcessRow(Struct):
    name: str
    role: str
    state: str
    """Its own word, or else "silent" or "stalled"."""
    heard_s: float
    model: int | None = None
    mode: str | None = None
    refused_models: int = 0


class PartitionRow(Struct):
    partition: int
    state: PartitionFlow
    worker: str | None = None
    lag: int | None = None
    watermark: int | None = None
    held_by: str | None = None
    cause: str | None = None
    """Why it is held or stuck."""
    keys: int = 0
    state_bytes: int = 0


class InputRow(Struct):
    topic: str
    partition: int
    state: InputFlow
    lag: int | None
    progress: int | None
    silent_s: float
    fault: str | None = None
    offset: int = 0


class Report(Struct):
    ts: int
    mode: str
    ramp: float
    tripped: str | None
    spend: Spend | None
    processes: list[ProcessRow]
    partitions: list[PartitionRow]
    inputs: list[InputRow]
    totals: dict[str, int]
    last_minute: dict[str, int]
    dead_letters: dict[str, int]
    latency_p99_s: float | None
    last_round: str | None
    lost: dict[str, int] = {}
    """By `topic[partition]`: the offsets deleted unread that nobody has acknowledged."""
    grace_s: float = 0
    max_stall_s: float = 0
    sinks: list[SinkStatus] = []
    """The last word of each that has not stopped, silent ones too."""
    idle_s: float = 0
    lag: int = 0
    """Unread offsets of all inputs, whether or not a worker runs."""
    unread: list[Unread] = []
    unread_fault: str | None = None
    remade: dict[str, str] = {}
    """By role: our own topics that were made again, which nobody has acknowledged."""
    gave_up: tuple[str, str] | None = None
    """The last worker that could not go on, and why."""
    latency_over_s: float | None = None
    """Set where `latency_p99_s` is beyond the last bucket, which JSON cannot say."""
    obstacle: str | None = None
    """Why workers serve δ = 1 even in mode live."""
    forecast: Forecast | None = None
    crowds: list[str] = []
    foreign: int = 0
    """Events in a currency with no rate, which nobody has acknowledged."""


def make_report(cluster: Cluster, rollout: Rollout, now_ms: int) -> Report:
    settings, workers, totals = rollout.settings, cluster.workers(now_ms), cluster.totals()
    totals += rollout.refused_rows.counts()
    up = [process for process in cluster.processes.values() if is_up(process, now_ms)]
    spends = [p.spend for p in up if isinstance(p, WorkerStatus | MonitorStatus) and p.spend]
    target = next((spend.target for spend in spends if spend.target), None)
    uneven = next((spend.mismatch for spend in spends if spend.mismatch), None)
    worst = max(spends, key=lambda spend: (spend.alert, not spend.blind), default=None)
    own = rollout.treatment
    rounds = [p.last_round for p in up if isinstance(p, LearnerStatus) and p.last_round]
    # The workers' own settings count until the control topic overrides them.
    heard = workers or cluster.all_workers()[-1:]
    modes = sorted({worker.mode for worker in heard}, key=lambda mode: mode != "live")
    acknowledged = rollout.control.get("acknowledged_topics") or {}
    known = rollout.control.get("acknowledged") or {}
    latency_s = cluster.latency_s(0.99, now_ms)
    return Report(
        ts=now_ms,
        mode=rollout.control.overrides.get("mode", modes[0] if modes else "unknown"),
        ramp=rollout.control.overrides.get("ramp", heard[-1].ramp if heard else own.ramp),
        tripped=rollout.tripped,
        spend=worst and structs.replace(worst, target=target, mismatch=uneven),
        processes=_processes(cluster, settings, now_ms),
        partitions=_partitions(cluster, settings, now_ms),
        inputs=[_input(source) for source in cluster.inputs(now_ms)],
        totals=dict(totals),
        last_minute=dict(cluster.recent(now_ms) + rollout.refused_rows.counts(now_ms - RECENT_MS)),
        dead_letters=under(totals, "refused"),
        latency_p99_s=latency_s,
        last_round=f"{rounds[-1].get('outcome')}. {rounds[-1].get('reason')}" if rounds else None,
        lost=dict(cluster.lost(now_ms) - Counter(known)),
        grace_s=settings.grace_s,
        max_stall_s=settings.stall_hold_ms / 1000,
        sinks=[
            p
            for p in cluster.processes.values()
            if isinstance(p, SinkStatus) and p.state != "stopped"
        ],
        idle_s=settings.idle_s,
        lag=cluster.lag(now_ms),
        unread=cluster.unread,
        unread_fault=cluster.unread_fault,
        remade={
            role: settings.topic(role)
            for role, new_id in cluster.remade().items()
            if role == "changelog" or acknowledged.get(role) != new_id
        },
        obstacle=next((worker.obstacle for worker in workers if worker.obstacle), None),
        forecast=workers[-1].forecast if workers else None,
        crowds=sorted({user for w in workers for p in w.partitions for user in p.crowds}),
        foreign=max(0, totals[FOREIGN] - known.get(FOREIGN, 0)),
        gave_up=cluster.last_cause(),
        latency_over_s=LATENCY_BUCKETS_S[-1] if latency_s == inf else None,
    )


def _processes(cluster: Cluster, settings: Settings, now_ms: int) -> list[ProcessRow]:
    rows = []
    for name, status in sorted(cluster.processes.items()):
        if status.state == "stopped":
            continue
        row = ProcessRow(name, "monitor", status.state, max(0, now_ms - status.ts) / 1000)
        if isinstance(status, LearnerStatus):
            row.role, row.model = "learner", status.model
        elif isinstance(status, SinkStatus):
            row.role = "sink"
        elif isinstance(status, WorkerStatus):
            row.role, row.model, row.mode = "worker", status.model, status.mode
            row.refused_models = status.refused_models
            row.state = "stalled" if stalled(status, settings, status.ts) else row.state
        row.state = row.state if is_up(status, now_ms) else "silent"
        rows.append(row)
    return sorted(rows, key=lambda row: ("worker", "learner", "sink", "monitor").index(row.role))


def _input(source: InputStatus) -> InputRow:
    state: InputFlow = "blocked" if source.silent_ms > SILENT_MS else "flowing"
    if source.fault is not None:
        state = "blocked"
    elif source.flow == "backlog":
        state = "backlog"
    elif not source.lag and (source.flow != "current" or source.silent_ms > SILENT_MS):
        state = "quiet"
    silent_s = source.silent_ms / 1000
    progress = source.lag, source.progress, silent_s
    return InputRow(source.topic, source.partition, state, *progress, source.fault, source.offset)


def _partitions(cluster: Cluster, settings: Settings, now_ms: int) -> list[PartitionRow]:
    owners = {p.partition: (w.name, p) for w in cluster.workers(now_ms) for p in w.partitions}
    inputs = {(source.topic, source.partition): source for source in cluster.inputs(now_ms)}
    patience_ms = to_ms(patience_s(settings))
    rows = []
    for number in sorted(cluster.history.keys() | set(range(len(cluster.history)))):
        name, status = owners.get(number, (None, PartitionStatus(number)))
        row = PartitionRow(number, "recovering" if name else "unowned", name)
        if status.recovered:
            row.lag, row.watermark = status.lag, status.watermark
            row.keys, row.state_bytes = status.totals.get("keys", 0), status.state_bytes
            row.held_by = "{}[{}]".format(*status.held_by) if status.held_by else None
            holder = inputs.get(status.held_by) if status.held_by else None
            row.state, row.cause = _flow(cluster.history[number], holder, patience_ms)
        rows.append(row)
    return rows


def _flow(
    history: deque[Seen], holder: InputStatus | None, patience_ms: int
) -> tuple[PartitionFlow, str | None]:
    """Quiet means nothing to do. Stuck means that something waits, and nothing moves it."""
    now_ms, status = history[-1]
    earlier = [seen.status for seen in history if seen.ts <= now_ms - patience_ms]
    if earlier and earlier[-1].watermark == status.watermark and status.held_by:
        if holder is None or now_ms - (status.held_by_heard_ms or 0) > patience_ms:
            return "stuck", "which no worker reads"
        if holder.fault is not None:
            return "stuck", "which waits for the schema registry"
        if holder.lag and holder.silent_ms > patience_ms:
            return "stuck", "whose records cannot be read (is a producer's transaction open?)"
        if earlier[-1].totals.get("in") != status.totals.get("in"):
            return "held", "whose event time stands still while other events arrive"
    lately = next(seen.status for seen in history if seen.ts >= now_ms - SILENT_MS)
    return "quiet" if lately.totals.get("in") == status.totals.get("in") else "flowing", None
