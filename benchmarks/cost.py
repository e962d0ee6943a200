"""CPU per event on a backlog: our worker, and the peers that do the same job."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from threading import Barrier

import orjson

from benchmarks.outputs import Outputs
from benchmarks.peers.kafka_streams import KafkaStreams
from benchmarks.rig import PATIENCE_S, Contender, Rig, peak_mb
from benchmarks.workloads import CANDIDATES, Workload, model_file
from disa_client.control import Stage
from streams.broker import LocalBroker
from streams.learner.bookkeeper import Bookkeeper
from streams.models.files import read_model
from streams.serving import resolve
from streams.stages import Stages

Figures = dict[str, float]
_STORED = ("events", "changelog", "actions", "trajectories")
_FETCHED_RECORDS = 10_000
_WORKER_START_S = 3
_WARMING_PASSES = 4
"""In its third pass, the JVM's compiler still takes a fifth of the CPU."""
_COMMITS_IN_A_PASS = 5
"""With so few, the peer's cache keeps back about as many actions as our batches do."""


class Bench(ExitStack):
    """What the measures of one run share."""

    def __init__(self, broker: LocalBroker, scratch: Path) -> None:
        super().__init__()
        self.broker, self.scratch = broker, scratch
        self.cold: Figures = {}
        """Of the first pass of Kafka Streams."""
        self.commit_ms = 2_000
        """Of Kafka Streams on a backlog. Its warming passes fit this to the machine's speed."""
        self._first: dict[object, Outputs] = {}
        self._checked: set[object] = set()

    def rig(self, **settings: object) -> Rig:
        return Rig(self.broker, self.scratch, **settings)

    def model(self, *, requests: bool = False, plans: bool = False) -> Path:
        return model_file(self.scratch, requests=requests, plans=plans)

    @cached_property
    def kafka_streams(self) -> KafkaStreams:
        folder = self.scratch / "kafka-streams"
        return self.enter_context(KafkaStreams(self.broker.address, self.model(), folder))

    def check(self, rig: Rig, workload: Workload, name: str) -> None:
        """Fails unless all who work off a workload give the same outputs, in their first pass."""
        if (name, workload, rig.settings.source != ()) not in self._checked:
            self._checked.add((name, workload, rig.settings.source != ()))
            outputs, same = Outputs.of(rig), (workload.users, workload.steps, workload.requests)
            self._first.setdefault(same, outputs).require_equal(outputs, name)


def drain(rig: Rig, workers: list[Contender]) -> Figures:
    """Waits until all is sealed. CPU counts from when the first partitions are assigned."""
    table_mb = 0.0

    def drained() -> bool:
        nonlocal table_mb
        owned = [p for worker in workers for p in rig.status(worker).get("partitions", [])]
        table_mb = max(table_mb, sum(partition["state_bytes"] for partition in owned) / 1e6)
        return {p["partition"] for p in owned if p["drained"]} == set(
            range(rig.settings.partitions)
        )

    rig.until(lambda: any("assigned" in worker.log.read_text() for worker in workers), 0.005)
    start_s, started = sum(worker.cpu_s() for worker in workers), time.monotonic()
    rig.until(drained)
    return {
        "wall_s": time.monotonic() - started,
        "start_s": start_s,
        "cpu_s": sum(worker.cpu_s() for worker in workers) - start_s,
        "peak_mb": max(worker.peak_mb() for worker in workers),
        "table_mb": table_mb,
    }


def ours(
    bench: Bench,
    workload: Workload,
    workers: int = 1,
    *,
    plans: bool = False,
    python: str = sys.executable,
    compared: bool = True,
    beside: Barrier | None = None,
    one_core: bool = False,
    **settings: object,
) -> Figures:
    """With `plans` it runs the default method: a published model, the experiment and the target.

    Runs that share the barrier `beside` start together.
    """
    model = bench.model(requests=workload.requests, plans=plans)
    with bench.rig(
        requests=workload.requests, **settings | ({"spend_target": 1} if plans else {})
    ) as rig:
        events = rig.load(workload.rows(model))
        rig.load([("models", b"", model.read_bytes())] * plans)
        fixed = None if plans else model
        if beside:
            beside.wait(PATIENCE_S)
        started = [rig.worker(str(n), fixed, "--bounded", python=python) for n in range(workers)]
        if one_core:
            started[0].process.cpu_affinity([min(os.sched_getaffinity(0))])
        figures = drain(rig, started)
        units = workload.users * workload.steps * CANDIDATES if workload.requests else events
        totals = [p["totals"] for worker in started for p in rig.status(worker)["partitions"]]
        if sum(total.get("accepted", 0) + total.get("duplicate", 0) for total in totals) != events:
            raise RuntimeError(f"the worker did not take every event: {totals}")
        for worker in started:
            worker.kill()
        if compared and not plans:
            bench.check(rig, workload, python)
        if plans:
            figures["with_ledger_us"] = (figures["cpu_s"] + _ledger_cpu_s(rig, model)) / units * 1e6
        return figures | {
            "events": events,
            "cpu_us": figures["cpu_s"] / units * 1e6,
            "events_per_s": events / figures["wall_s"],
            "actions_per_unit": sum(total["actions"] for total in totals) / units,
            "action_bytes": len(next(rig.read("actions"))),
            **{f"{role}_bytes": rig.stored_bytes(role) / units for role in _STORED},
        }


def default_method(bench: Bench, workload: Workload) -> Figures:
    """Against `funnel`. The two differ by less than the machine drifts, so they share a core."""
    for plans in (False, True):
        workload.rows(bench.model(plans=plans))  # made once, and not in a race
    run = partial(ours, bench, workload, compared=False, beside=Barrier(2), one_core=True)
    with ThreadPoolExecutor() as pool:
        funnel, default = pool.map(lambda plans: run(plans=plans), (False, True))
    return {"cpu_us": default["with_ledger_us"], "funnel_cpu_us": funnel["cpu_us"]}


def _ledger_cpu_s(rig: Rig, model: Path) -> float:
    """The learner's share of the default method: summing what the worker has published."""
    deal = resolve(rig.settings, read_model(model), offline=True).dealing.deal
    stages, books = Stages([Stage(0, deal.experiment)]), Bookkeeper()
    rewards, trajectories = list(rig.read("rewards")), list(rig.read("trajectories"))
    started_s = time.thread_time()
    for values, take in ((rewards, books.take_rewards), (trajectories, books.take_trajectories)):
        for start in range(0, len(values), _FETCHED_RECORDS):
            take(values[start : start + _FETCHED_RECORDS], stages)
    books.settle()
    if not books.ledger.held():
        raise RuntimeError("the ledger has counted nothing")
    return time.thread_time() - started_s


def against_kafka_streams(
    bench: Bench, workload: Workload, python: str, *, at_once: bool
) -> Figures:
    """Ours, and a pass in a warm JVM. Run at once, they meet the same drift of the machine."""
    rows = workload.rows(bench.model())
    for _ in range(0 if bench.cold else _WARMING_PASSES):
        with bench.rig() as rig:
            events = rig.load(rows)
            cpu_s = bench.kafka_streams.work_off(rig.settings.topic_prefix, commit_ms=2_000)
        bench.commit_ms = round(1000 * cpu_s / _COMMITS_IN_A_PASS)
        peak = peak_mb(bench.kafka_streams.process.pid)
        bench.cold = bench.cold or {"cold_cpu_us": cpu_s / events * 1e6, "peak_mb": peak}
    beside = Barrier(2) if at_once else None
    with ThreadPoolExecutor(2 if at_once else 1) as pool:
        own = pool.submit(ours, bench, workload, python=python, beside=beside)
        theirs = pool.submit(_kafka_streams, bench, workload, beside)
    return own.result() | {f"peer_{name}": value for name, value in theirs.result().items()}


def _kafka_streams(bench: Bench, workload: Workload, beside: Barrier | None) -> Figures:
    """Its memory is the first pass's, the least."""
    with bench.rig() as rig:
        events = rig.load(workload.rows(bench.model()))
        if beside:
            beside.wait(PATIENCE_S)
            time.sleep(_WORKER_START_S)
        cpu_s = bench.kafka_streams.work_off(rig.settings.topic_prefix, bench.commit_ms)
        bench.check(rig, workload, "Kafka Streams")
        actions = sum(1 for _ in rig.read("actions"))
    figures = {"cpu_us": cpu_s / events * 1e6, "actions_per_unit": actions / events}
    return figures | {"commit_ms": bench.commit_ms} | bench.cold


def peer(bench: Bench, workload: Workload, module: str) -> Figures:
    """A peer in Python. CPU counts from when it takes its first event.

    `core_us` is the part spent in our core logic, with the state reads that it asks for.
    """
    model = bench.model()
    with bench.rig() as rig:
        events = rig.load(workload.rows(model))
        arguments = (rig.folder / "state", model, events, workload.users)
        contender = rig.start(f"benchmarks.peers.{module}", *arguments)
        rig.until(lambda: contender.said("joined"))
        closing = ({"user_id": u, "category_id": c, "closing": True} for u, c in workload.names())
        rig.load(("impressions", b"", orjson.dumps(message)) for message in closing)
        cpu_s, _, core_s = rig.until(lambda: contender.said("sealed"))
        cpu_s -= (contender.said("ready") or [0])[0]
        rig.until(lambda: sum(1 for _ in rig.read("trajectories")) >= workload.users)
        time.sleep(1)  # Faust's last rewards may be behind its last trajectory
        costs = {"cpu_us": cpu_s / events * 1e6, "core_us": core_s / events * 1e6}
        bench.check(rig, workload, module)
        return costs | {"events": events}


def floor(bench: Bench, workload: Workload) -> Figures:
    with bench.rig() as rig:
        events = rig.load(workload.rows(bench.model()))
        relay = rig.start("benchmarks.peers.relay", events)
        cpu_s = rig.until(lambda: relay.said("done-actions"))[0]
        return {"events": events, "cpu_us": cpu_s / events * 1e6}
