"""The last release's workers and these take turns on one deployment, and also share it."""

import time

from benchmarks.cost import Bench, Figures, drain, ours
from benchmarks.rig import CHECKOUT, Contender, Rig
from benchmarks.workloads import Workload

_TURNS = (("old",), ("old", "new"), ("new",), ("new", "old again"), ("old again",))
"""Who runs while each part of the events comes. A worker starts with an empty folder."""


def there_and_back(bench: Bench, workload: Workload) -> Figures:
    """Fails unless the outputs are those of one worker alone."""
    ours(bench, workload)
    model, running, sent = bench.model(), dict[str, Contender](), 0
    rows, slowest_s = list(workload.rows(model)), 0.0
    with bench.rig(idle_s=0) as rig:
        for turn, names in enumerate(_TURNS, 1):
            started = time.monotonic()
            for name in running.keys() - names:
                _stop(running.pop(name))
            for name in names - running.keys():
                build = CHECKOUT if name == "new" else bench.release
                running[name] = rig.worker(name, model, build=build)
            _await_events(rig, list(running.values()), sent)
            slowest_s = max(slowest_s, time.monotonic() - started)
            sent += rig.load(rows[sent : len(rows) * turn // len(_TURNS)])
            _await_events(rig, list(running.values()), sent)
        _stop(running.popitem()[1])
        drain(rig, [rig.worker("new", model, "--bounded")])
        return {"slowest_turn_s": slowest_s} | bench.check(rig, workload, "the upgrade")


def _stop(worker: Contender) -> None:
    worker.process.terminate()
    worker.process.wait()


def _await_events(rig: Rig, workers: list[Contender], count: int) -> None:
    def taken() -> bool:
        owned = [rig.status(worker).get("partitions", []) for worker in workers]
        totals = [p["totals"] for some in owned for p in some if p["recovered"]]
        shared = all(owned) and len(totals) == rig.settings.partitions
        return shared and sum(total.get("in", 0) for total in totals) == count

    rig.until(taken)
