"""The last few minutes of the status topic: who reports, and how the totals have moved."""

from collections import Counter, deque
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct

from disa_client.liveness import STATUS_EVERY_S
from streams.kafka.backlog import Unread
from streams.messages.remade import CONSEQUENCES
from streams.messages.status import (
    LATENCY_BUCKETS_S,
    InputStatus,
    PartitionStatus,
    Status,
    WorkerStatus,
    read_status,
)

HISTORY_MS = 300_000
RECENT_MS = 60_000
SILENT_MS = 15_000
"""A process that has not reported for this long counts as gone."""
_FRESH_MS = 6_000
"""A rate or a lag that was reported longer ago is not shown as today's."""


class Point(Struct):
    """Rates a second, and the input lag in records."""

    ts: int
    events: float
    actions: float
    rewards: float
    refused: float
    lag: int


class Seen(NamedTuple):
    ts: int
    status: PartitionStatus


def is_up(status: Status, now_ms: int) -> bool:
    return status.state != "stopped" and now_ms - status.ts <= SILENT_MS


def under(counts: Counter[str], prefix: str) -> dict[str, int]:
    """The counts named PREFIX:NAME, by name."""
    names = sorted(name for name in counts if name.startswith(prefix + ":"))
    return {name.partition(":")[2]: counts[name] for name in names}


class Cluster:
    def __init__(self) -> None:
        self.processes: dict[str, Status] = {}
        self.history: dict[int, deque[Seen]] = {}
        """By partition, whichever worker owned it."""
        self.timeline: deque[Point] = deque(maxlen=int(HISTORY_MS / 1000 / STATUS_EVERY_S))
        self.unreadable = 0
        self.unread: list[Unread] = []
        """By Kafka's own account."""
        self.unread_fault: str | None = None
        self._latencies: dict[str, deque[tuple[int, list[int]]]] = {}

    def take(self, value: bytes | None) -> None:
        if (status := read_status(value)) is None:
            self.unreadable += 1
            return
        self.processes[status.name] = status
        if isinstance(status, WorkerStatus):
            self._remember(status)

    def _remember(self, worker: WorkerStatus) -> None:
        for partition in worker.partitions:
            history = self.history.setdefault(partition.partition, deque())
            if partition.recovered:
                before = history[-1].status.totals if history else {}
                if partition.totals.get("in", 0) < before.get("in", 0):
                    history.clear()  # the deployment was started afresh
                history.append(Seen(worker.ts, partition))
                while history[0].ts < worker.ts - HISTORY_MS:
                    history.popleft()
        latencies = self._latencies.setdefault(worker.name, deque())
        latencies.append((worker.ts, worker.latency_counts))
        while latencies[0][0] < worker.ts - RECENT_MS:
            latencies.popleft()
        if not self.timeline or worker.ts - self.timeline[-1].ts >= 900 * STATUS_EVERY_S:
            self.timeline.append(self._point(worker.ts))

    def mark_silence(self, now_ms: int) -> None:
        """The timeline goes on while no worker reports."""
        heard = [worker.ts for worker in self.all_workers()]
        if (heard or self.unread) and now_ms - max(heard, default=0) > _FRESH_MS:
            self.timeline.append(self._point(now_ms))

    def lag(self, now_ms: int) -> int:
        """In offsets. Kafka's account stands in for the inputs that no worker has just reported."""
        lags = {(each.topic, each.partition): each.lag for each in self.unread if each.is_input}
        for worker in self.workers(now_ms):
            if now_ms - worker.ts <= _FRESH_MS:
                lags |= {(s.topic, s.partition): s.lag for s in worker.inputs if s.lag is not None}
        return sum(lags.values())

    def _point(self, now_ms: int) -> Point:
        rates: dict[str, float] = dict.fromkeys(("in", "actions", "rewards", "refused"), 0.0)
        for history in self.history.values():
            if len(history) > 1 and now_ms - history[-1].ts <= _FRESH_MS:
                first, last = history[-min(3, len(history))], history[-1]
                for name, count in _growth(first, last).items():
                    family = "rewards" if "attributed:" in name else name.partition(":")[0]
                    if family in rates:
                        rates[family] += 1000 * count / max(last.ts - first.ts, 1000)
        lag = self.lag(now_ms)
        return Point(now_ms, rates["in"], rates["actions"], rates["rewards"], rates["refused"], lag)

    def forget(self, now_ms: int) -> None:
        for name in [name for name, p in self.processes.items() if now_ms - p.ts > HISTORY_MS]:
            del self.processes[name]
            self._latencies.pop(name, None)

    def all_workers(self) -> list[WorkerStatus]:
        """Also those that have gone since their last report. The most recently heard is last."""
        workers = [p for p in self.processes.values() if isinstance(p, WorkerStatus)]
        return sorted(workers, key=lambda worker: worker.ts)

    def workers(self, now_ms: int) -> list[WorkerStatus]:
        """Those that are up, the most recently heard last."""
        return [worker for worker in self.all_workers() if is_up(worker, now_ms)]

    def inputs(self, now_ms: int) -> list[InputStatus]:
        newest = {(s.topic, s.partition): s for w in self.workers(now_ms) for s in w.inputs}
        return [newest[place] for place in sorted(newest)]

    def lost(self, now_ms: int) -> Counter[str]:
        return Counter({name: n for w in self.workers(now_ms) for name, n in w.lost.items()})

    def remade(self) -> dict[str, int]:
        """Also by the word of workers that have stopped for it."""
        found = {role: new for worker in self.all_workers() for role, new in worker.remade.items()}
        return {role: found[role] for role in CONSEQUENCES if role in found}

    def last_cause(self) -> tuple[str, str] | None:
        """The worker that gave up last, and why."""
        gone = [worker for worker in self.all_workers() if worker.cause]
        last = max(gone, key=lambda worker: worker.ts, default=None)
        return None if last is None else (last.name, last.cause or "")

    def totals(self) -> Counter[str]:
        latest = [history[-1].status.totals for history in self.history.values() if history]
        return sum(map(Counter, latest), Counter[str]())

    def recent(self, now_ms: int) -> Counter[str]:
        """What the totals grew by in the last minute."""
        growth: Counter[str] = Counter()
        for history in self.history.values():
            if seen := [seen for seen in history if seen.ts >= now_ms - RECENT_MS]:
                growth += _growth(seen[0], seen[-1])
        return growth

    def latency_s(self, quantile: float, now_ms: int) -> float | None:
        """The upper edge of its bucket, over the last minute; infinite beyond the last edge."""
        edges = [*LATENCY_BUCKETS_S, float("inf")]
        counts = [0] * len(edges)
        for worker in self.workers(now_ms):
            first = self._latencies[worker.name][0][1]
            grown = zip(range(len(edges)), first, worker.latency_counts, strict=False)
            for bucket, before, after in grown:
                counts[bucket] += max(0, after - before)
        below = zip(edges, accumulate(counts), strict=True)
        return next((edge for edge, n in below if n and n >= quantile * sum(counts)), None)


def _growth(first: Seen, last: Seen) -> Counter[str]:
    return Counter(last.status.totals) - Counter(first.status.totals)
