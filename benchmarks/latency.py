"""From an impression's sending to the reading of its action, beside a transactional relay."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import orjson

from benchmarks.cost import Bench, Figures
from benchmarks.rig import Contender, Rig

_KEYS = 100_000
_WARM_S, _STEADY_S, _AFTER_IDLE_S, _IDLE_S = 4, 12, 3, 60


class _Probe:
    """A sender and a `read_committed` reader. Keys take turns, so no action stands for two."""

    def __init__(self, rig: Rig, rate: float) -> None:
        self._topic = rig.settings.topic("impressions")
        self._producer = rig.producer(**{"linger.ms": 2, "sticky.partitioning.linger.ms": 0})
        self._consumer = rig.consumer("actions")
        self._rate = rate
        self._sent = 0

    def run(self, seconds: float) -> list[float]:
        """The latency of every event, in milliseconds."""
        latencies: list[float] = []
        count, first, started = round(seconds * self._rate), self._sent, time.time()
        while len(latencies) < count:
            now = time.time()
            if now > started + seconds + 120:
                raise TimeoutError("actions are missing")
            while self._sent - first < min(count, (now - started) * self._rate):
                # Stamped with when it was due, so that a stall of the sender counts too.
                self._send(round((started + (self._sent - first) / self._rate) * 1000))
            self._producer.poll(0)
            records = self._consumer.consume(10_000, 0.002)
            now_ms = time.time() * 1000
            latencies += [now_ms - orjson.loads(r.value())["ts"] for r in records if not r.error()]
        return latencies

    def _send(self, ts: int) -> None:
        self._sent += 1
        key = {"user_id": f"user-{self._sent % _KEYS}", "category_id": "7"}
        ad = {"scenario": "scenario-1", "bid": 2.0, "price": 100.0}
        self._producer.produce(self._topic, orjson.dumps({"id": self._sent, "ts": ts} | key | ad))


@contextmanager
def _running(bench: Bench, name: str, rate: float) -> Iterator[tuple[Contender, _Probe]]:
    model = bench.model()
    with bench.rig() as rig:
        if name == "relay":
            process = rig.start("benchmarks.peers.relay", "transactional")
            rig.until(lambda: process.said("ready-events") and process.said("ready-actions"))
        else:
            process = rig.worker("worker", model)
            rig.until(lambda: rig.status(process).get("state") == "running")
        (probe := _Probe(rig, rate)).run(_WARM_S)
        yield process, probe


def under_load(bench: Bench, rate: float) -> Figures:
    figures = {"rate": rate}
    for name in ("ours", "relay"):
        with _running(bench, name, rate) as (process, probe):
            before_s = process.cpu_s()
            figures |= _percentiles(name, probe.run(_STEADY_S))
            figures[f"{name}_cpu_us"] = (process.cpu_s() - before_s) / (rate * _STEADY_S) * 1e6
    return figures


def after_idling(bench: Bench, rate: float) -> Figures:
    """The two share the idle minute."""
    with _running(bench, "ours", rate) as (worker, ours), _running(bench, "relay", rate) as relay:
        before_s = worker.cpu_s()
        time.sleep(_IDLE_S)
        figures = {"idle_percent": (worker.cpu_s() - before_s) / _IDLE_S * 100}
        for name, probe in (("ours", ours), ("relay", relay[1])):
            figures |= _percentiles(name, probe.run(_AFTER_IDLE_S))
    return figures


def _percentiles(name: str, latencies: list[float]) -> Figures:
    return {f"{name}_p{rank}_ms": float(np.percentile(latencies, rank)) for rank in (50, 99)}
