"""Runs workers under traffic, injects seeded faults, and compares every output with the oracle."""

import random
import resource
import shutil
import signal
import time
from collections import Counter

from tests.faults.traffic import GRACE_MS, LAST_USER, WINDOW_MS, Traffic
from tests.support import oracle
from tests.support.deployment import Deployment

FAULTS = (
    "grow",
    "kill",
    "freeze",
    "kill_and_wipe",
    "terminate",
    "kill_broker",
    "reject_produce",
    "shrink",
    "block_folder",
    "fill_disk",
)
SETTINGS = {
    "requests": True,
    "partitions": 4,
    "window_s": WINDOW_MS / 1000,
    "grace_s": GRACE_MS / 1000,
    "idle_s": 0,
}


class Cluster:
    """Workers under a supervisor that restarts whichever has given up."""

    def __init__(self, deployment, broker, rng, module):
        self.deployment, self.broker, self.rng, self.module = deployment, broker, rng, module
        self.workers = {}
        self.gave_up = 0
        self.slowest_stop_s = 0.0
        self.start("a")
        self.start("b")

    def start(self, name):
        self.workers[name] = self.deployment.start("worker", name, module=self.module)

    def supervise(self):
        self.deployment.records("actions")  # as they come: a long run outlasts their retention
        for name, worker in self.workers.items():
            if not worker.alive:
                assert worker.popen.returncode == 1, worker.output()
                assert "cannot go on: " in worker.output(), worker.output()
                self.gave_up += 1
                self.start(name)

    def until(self, condition, what):
        return self.deployment.until(lambda: self.supervise() or condition(), what)

    def settle(self):
        """Waits until the workers own everything and commit again."""
        deployment = self.deployment
        self.until(lambda: deployment.running(*self.workers.values()), "for the group")
        before = len(deployment.records("rewards"))
        self.until(lambda: len(deployment.records("rewards")) > before, "for new rewards")

    def pick(self):
        return self.rng.choice(sorted(self.workers))

    def stop(self, name):
        """A worker that is up must drain and exit with 0."""
        self.until(lambda: self.deployment.status(self.workers[name]), "for a worker to be up")
        worker, started = self.workers.pop(name), time.monotonic()
        assert worker.stop() == 0 or "fenced" in worker.output(), worker.output()
        self.slowest_stop_s = max(self.slowest_stop_s, time.monotonic() - started)

    # The faults

    def kill(self, name=None, wipe=False):
        name = name or self.pick()
        self.workers[name].kill()
        if wipe:
            shutil.rmtree(self.deployment.folder / name, ignore_errors=True)
        self.start(name)

    def kill_and_wipe(self):
        self.kill(wipe=True)

    def terminate(self):
        name = self.pick()
        self.stop(name)
        self.start(name)

    def grow(self):
        for name in sorted({"a", "b", "c"} - self.workers.keys()):
            self.start(name)

    def shrink(self):
        while len(self.workers) > 1:
            self.stop(self.pick())

    def freeze(self):
        """Past the session timeout, until the others have taken over; then a rebuild for all."""
        if len(self.workers) == 1:
            self.grow()
        self.settle()
        name = self.pick()
        frozen = self.workers.pop(name)
        frozen.popen.send_signal(signal.SIGSTOP)
        self.settle()
        frozen.popen.send_signal(signal.SIGCONT)
        self.workers[name] = frozen
        self.settle()
        for each in sorted(self.workers):
            self.kill(each, wipe=True)

    def kill_broker(self):
        self.broker.kill()
        self.broker.start()
        since = {name: self.deployment.status(w).get("ts", 0) for name, w in self.workers.items()}
        self.until(
            lambda: all(
                self.deployment.status(worker).get("ts", 0) > max(since.values()) + 3_000
                for worker in self.workers.values()
            ),
            "for the workers to be back",
        )

    def reject_produce(self):
        role = self.rng.choice(["rewards", "trajectories", "changelog", "events"])
        self.settle()
        self.deployment.configure(role, "max.message.bytes", 100)
        workers = list(self.workers.values())
        self.deployment.until(
            lambda: any(not w.alive and "MessageSizeTooLarge" in w.output() for w in workers),
            "for a worker to give up",
        )
        self.deployment.configure(role, "max.message.bytes", 8 * 2**20)

    def block_folder(self):
        name = self.pick()
        self.workers[name].kill()
        folder = self.deployment.folder / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.touch()
        self.start(name)
        assert self.workers[name].popen.wait(120) == 1
        assert f"cannot write to the data folder {folder}" in self.workers[name].output()
        folder.unlink()

    def fill_disk(self):
        """From now on its writes fail, also those of the table as it is closed."""
        self.settle()
        name = self.pick()
        resource.prlimit(self.workers[name].popen.pid, resource.RLIMIT_FSIZE, (1, 1))
        self.workers[name].stop()
        self.start(name)


def run(broker, folder, faults, seed, module="streams", tell=lambda _: None):
    """Returns figures of the run, and under "wrong" a sentence for each output that is."""
    rng = random.Random(seed)
    with Deployment(broker.address, folder, **SETTINGS) as deployment:
        traffic = Traffic(deployment, random.Random(seed))
        try:
            cluster = Cluster(deployment, broker, rng, module)
            cluster.settle()
            for number, fault in enumerate(faults, 1):
                tell(f"fault {number}: {fault}")
                time.sleep(rng.random())
                getattr(cluster, fault)()
                if rng.random() < 0.7:  # else the next one strikes in a rebalance or a recovery
                    cluster.settle()
                cluster.supervise()
        finally:
            traffic.stop()
        sent = traffic.records + traffic.finish()
        totals = cluster.until(lambda: _finished(cluster, sent), "for the last trajectories")
        return {
            "faults": dict(Counter(faults)),
            "records": sent,
            "rewards": len(deployment.records("rewards")),
            "trajectories": len(deployment.records("trajectories")),
            "workers that gave up with a cause": cluster.gave_up,
            "slowest stop, s": round(cluster.slowest_stop_s, 1),
            "wrong": list(_compare(deployment, traffic, totals, sent)),
        }


def _finished(cluster, sent):
    """The totals, once only the last user's key is left and all outputs have been read."""
    deployment, workers = cluster.deployment, cluster.workers.values()
    totals = deployment.totals(*workers)
    rewards = sum(count for name, count in totals.items() if "attributed:" in name)
    published = {"rewards": rewards, **{r: totals[r] for r in ("trajectories", "actions")}}
    read = all(len(deployment.records(role)) >= count for role, count in published.items())
    done = deployment.running(*workers) and totals["in"] >= sent and totals["keys"] == 1
    return totals if done and read else None


def _compare(deployment, traffic, totals, sent):
    wanted = oracle.expected(traffic.events, WINDOW_MS, GRACE_MS, requests=True)
    found = oracle.comparable(deployment.read("rewards"), deployment.read("trajectories"))
    for name, *both in zip(("rewards", "trajectories"), found, wanted, strict=True):
        ours, theirs = map(Counter, both)
        if ours != theirs:
            yield f"{name}: {(ours - theirs).total()} too many, {(theirs - ours).total()} missing"
    last_steps = {}
    for user, category, steps, _ in wanted[1]:
        last_steps[user, category] = max(steps[-1][1], last_steps.get((user, category), 0))
    actions = {(a["user_id"], a["category_id"]): a["ts"] for a in deployment.read("actions")}
    if actions != last_steps | {(LAST_USER, "c"): actions.get((LAST_USER, "c"))}:
        yield "actions: a key's newest is not that of its last step"
    deployment.read_at_least("dead-letters", traffic.bad)
    if len({letter["id"] for letter in deployment.read("dead-letters")}) != traffic.bad:
        yield "dead letters: not one for each bad record"
    counted = [totals[name] for name in ("in", "duplicate", "refused:malformed", "behind")]
    if counted != [sent, traffic.repeats, traffic.bad, 0]:
        yield f"totals: {dict(totals)}"
