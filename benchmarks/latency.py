"""A shop's traffic at a steady rate: CPU an event, and the time from an impression to its action.

The events' own clock runs fast, so that keys seal as often as they open, as in a deployment that
has run for hours. A key's steps still lie about a second apart, so nearly each has its own action.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import orjson
import psutil

from benchmarks.cost import Bench, Figures
from benchmarks.rig import Rig
from benchmarks.workloads import WINDOW_MS, ShopWorkload

_WARM_S, _STEADY_S, _AFTER_IDLE_S, _IDLE_S = 7, 10, 3, 60
_WINDOW_S = 4
"""How long a window of the events' time lasts here."""
_EVENTS_A_KEY = 2.85
_LAST_ACTIONS_S = 1
_COMMIT_MS = 40
"""Of Kafka Streams: its p99 is then nearest to ours. At 20 ms or at 100, it is higher."""


class _Probe:
    """A sender and a `read_committed` reader."""

    def __init__(self, bench: Bench, rig: Rig, rate: float) -> None:
        windows = 2 + (_WARM_S + _STEADY_S) // _WINDOW_S
        keys = round(windows * _WINDOW_S * rate / _EVENTS_A_KEY)
        workload = ShopWorkload(keys, windows=windows, usual_gap_ms=WINDOW_MS // 4)
        self._rows, self._topic = iter(workload.rows(bench.model())), rig.settings.topic
        self._producer = rig.producer(**{"linger.ms": 2, "sticky.partitioning.linger.ms": 0})
        self._consumer = rig.consumer("actions")
        self._rate = rate

    def run(self, seconds: float, linger_s: float = 0) -> list[float]:
        """In milliseconds, the latency of each impression that had an action of its own."""
        latencies: list[float] = []
        unanswered: dict[object, float] = {}
        sent, count, started = 0, seconds * self._rate, time.monotonic()
        while (now := time.monotonic()) < started + seconds + linger_s:
            while sent < min(count, (now - started) * self._rate):
                role, _, value = next(self._rows)
                self._producer.produce(self._topic(role), value)
                if role == "impressions":  # from when it was due, so that a stall here counts too
                    unanswered[_name(value)] = started + sent / self._rate
                sent += 1
            self._producer.poll(0)
            for record in self._consumer.consume(10_000, 0.002):
                if not record.error() and (due := unanswered.pop(_name(record.value()), None)):
                    latencies.append(1000 * (time.monotonic() - due))
        if linger_s and len(latencies) < count / 2:
            raise RuntimeError(
                f"it did not keep up: {len(latencies):,} actions for {sent:,} events"
            )
        return latencies


def _name(value: bytes) -> object:
    fields = orjson.loads(value)
    return fields["user_id"], fields["category_id"], fields["ts"]


@contextmanager
def _running(bench: Bench, name: str, rate: float) -> Iterator[tuple[Callable[[], float], _Probe]]:
    """Gives the contender's CPU seconds so far, and its probe."""
    with bench.rig() as rig:
        probe = _Probe(bench, rig, rate)
        if name == "kafka_streams":
            rig.enter_context(bench.kafka_streams.following(rig.settings.topic_prefix, _COMMIT_MS))
            cpu_s: Callable[[], float] = partial(_cpu_s, bench.kafka_streams.process.pid)
        elif name == "relay":
            relay = rig.start("benchmarks.peers.relay", "transactional")
            rig.until(lambda: relay.said("ready-events") and relay.said("ready-actions"))
            cpu_s = relay.cpu_s
        else:
            worker = rig.worker("worker", bench.model())
            rig.until(lambda: rig.status(worker).get("state") == "running")
            cpu_s = worker.cpu_s
        probe.run(2 if name == "relay" else _WARM_S)
        yield cpu_s, probe


def _cpu_s(pid: int) -> float:
    return float(sum(psutil.Process(pid).cpu_times()[:2]))


def under_load(bench: Bench, rate: float) -> Figures:
    figures = {"rate": rate}
    for name in ("ours", "kafka_streams", "relay"):
        with _running(bench, name, rate) as (cpu_s, probe):
            before_s = cpu_s()
            figures |= _percentiles(name, probe.run(_STEADY_S, _LAST_ACTIONS_S))
            figures[f"{name}_cpu_us"] = (cpu_s() - before_s) / (rate * _STEADY_S) * 1e6
    return figures


def after_idling(bench: Bench, rate: float) -> Figures:
    """The two share the idle minute."""
    with _running(bench, "ours", rate) as (cpu_s, ours), _running(bench, "relay", rate) as relay:
        before_s = cpu_s()
        time.sleep(_IDLE_S)
        figures = {"idle_percent": (cpu_s() - before_s) / _IDLE_S * 100}
        for name, probe in (("ours", ours), ("relay", relay[1])):
            figures |= _percentiles(name, probe.run(_AFTER_IDLE_S, _LAST_ACTIONS_S))
    return figures


def _percentiles(name: str, latencies: list[float]) -> Figures:
    return {f"{name}_p{rank}_ms": float(np.percentile(latencies, rank)) for rank in (50, 99)}
