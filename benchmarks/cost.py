"""CPU per event on a backlog: our worker, and the peers that do the same job."""

import time
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import orjson

from benchmarks.rig import Contender, Rig
from benchmarks.workloads import CANDIDATES, Workload, model_file
from streams.broker import LocalBroker

Figures = dict[str, float]
_STORED = ("events", "changelog", "actions", "trajectories")


@dataclass(frozen=True)
class Bench:
    broker: LocalBroker
    scratch: Path

    def rig(self, **settings: object) -> Rig:
        return Rig(self.broker, self.scratch, **settings)

    def model(self, *, requests: bool = False, plans: bool = False) -> Path:
        return model_file(self.scratch, requests=requests, plans=plans)


def drain(rig: Rig, workers: list[Contender]) -> Figures:
    """Waits until all is sealed. CPU counts from the start of the processes, imports and all."""
    table_mb = 0.0

    def drained() -> bool:
        nonlocal table_mb
        owned = [p for worker in workers for p in rig.status(worker).get("partitions", [])]
        table_mb = max(table_mb, sum(partition["state_bytes"] for partition in owned) / 1e6)
        return {p["partition"] for p in owned if p["drained"]} == set(
            range(rig.settings.partitions)
        )

    rig.until(lambda: all(rig.status(worker).get("state") == "running" for worker in workers))
    started = time.monotonic()
    rig.until(drained)
    return {
        "wall_s": time.monotonic() - started,
        "cpu_s": sum(worker.cpu_s() for worker in workers),
        "peak_mb": max(worker.peak_mb() for worker in workers),
        "table_mb": table_mb,
    }


def ours(
    bench: Bench, workload: Workload, workers: int = 1, *, plans: bool = False, **settings: object
) -> Figures:
    model = bench.model(requests=workload.requests, plans=plans)
    with bench.rig(requests=workload.requests, **settings) as rig:
        events = rig.load(workload.rows())
        started = [rig.worker(str(number), model, "--bounded") for number in range(workers)]
        figures = drain(rig, started)
        units = workload.users * workload.steps * CANDIDATES if workload.requests else events
        totals = [p["totals"] for worker in started for p in rig.status(worker)["partitions"]]
        if sum(total.get("accepted", 0) for total in totals) != events:
            raise RuntimeError(f"the worker did not accept every event: {totals}")
        return figures | {
            "events": events,
            "cpu_us": figures["cpu_s"] / units * 1e6,
            "events_per_s": events / figures["wall_s"],
            "actions_per_unit": sum(total["actions"] for total in totals) / units,
            "action_bytes": len(next(rig.read("actions"))),
            "rewards": _digest(rig),
            **{f"{role}_bytes": rig.stored_bytes(role) / units for role in _STORED},
        }


def peer(bench: Bench, workload: Workload, module: str) -> Figures:
    """CPU counts from when the peer has loaded the model, so its imports are free.

    `core_us` is the part spent in our core logic, with the state reads that it asks for.
    """
    model = bench.model()
    with bench.rig() as rig:
        events = rig.load(workload.rows())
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
        return costs | {"events": events, "rewards": _digest(rig)}


def floor(bench: Bench, workload: Workload) -> Figures:
    with bench.rig() as rig:
        events = rig.load(workload.rows())
        relay = rig.start("benchmarks.peers.relay", events)
        cpu_s = rig.until(lambda: relay.said("done-actions"))[0]
        return {"events": events, "cpu_us": cpu_s / events * 1e6}


def _digest(rig: Rig) -> int:
    """Equal only if the reward messages are the same, byte for byte."""
    return int.from_bytes(blake2b(b"\n".join(sorted(rig.read("rewards"))), digest_size=6).digest())
