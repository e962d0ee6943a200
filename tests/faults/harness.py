"""Runs workers under traffic, injects seeded faults, and compares every output with the oracle."""

import asyncio
import random
import resource
import shutil
import signal
import time
from collections import Counter
from math import inf

from disa_client.wall_clock import now_ms
from streams.kafka.control import send_control
from streams.ops.health.findings import findings
from streams.ops.health.status import read_report
from tests.faults.pauses import LEARNER, Progress
from tests.faults.traffic import GRACE_MS, INPUTS, LAST_USER, WINDOW_MS, Traffic
from tests.support import oracle
from tests.support.deployment import FORKED, Deployment
from tests.support.logs import RATES

FAULTS = (
    "freeze_node",
    "grow",
    "kill",
    "freeze",
    "kill_and_wipe",
    "stall_producer",
    "kill_node",
    "terminate",
    "damage_table",
    "shrink",
    "add_partitions",
    "reject_produce",
    "block_folder",
    "fill_disk",
    "kill_cluster",
)
OF_NODES = ("freeze_node", "kill_node", "kill_cluster")
PARTITIONS = range(4)
SETTINGS = {
    "requests": True,
    "partitions": len(PARTITIONS),
    "window_s": WINDOW_MS / 1000,
    "grace_s": GRACE_MS / 1000,
    "exchange_rates": RATES,
    "batch_ms": 200,  # three nodes on a small machine
    "idle_s": 3,
    "max_stall_s": 3_600,  # event time runs ten times as fast as the clock
    "learn_every_s": 1,
    "first_fit_trajectories": 200,
    "sample_trajectories": 200,
}


class Cluster:
    """Workers and a learner, under a supervisor that restarts whichever has given up."""

    def __init__(self, deployment, kafka, traffic, rng, module):
        self.deployment, self.kafka, self.traffic = deployment, kafka, traffic
        self.rng, self.module = rng, module
        self.progress = Progress(deployment)
        self.workers, self.learner = {}, None
        self.gave_up = Counter()
        self.slowest_stop_s = 0.0
        self.struck_ms = 0
        self.settled = False
        self.start("a")
        self.start("b")

    def start(self, name):
        self.workers[name] = self.deployment.start("worker", name, module=self.module)

    def start_learner(self):
        """Pinned, so that its rounds read all that they would, and leave the cores alone."""
        asyncio.run(send_control(self.deployment.settings, {"pin": True}, "the fault run"))
        self.learner = self.deployment.start(LEARNER, module=self.module)

    def supervise(self):
        self.progress.follow()  # as they come: a long run outlasts the actions' retention
        for name, worker in self.workers.items():
            if self._has_given_up(worker, "worker"):
                self.start(name)
        if self.learner and self._has_given_up(self.learner, LEARNER):
            self.learner = self.deployment.start(LEARNER, module=self.module)

    def _has_given_up(self, process, role):
        if process.alive:
            return False
        assert process.popen.returncode == 1, process.output()
        assert "cannot go on: " in process.output(), process.output()
        self.gave_up[role] += 1
        return True

    def until(self, condition, what):
        return self.deployment.until(lambda: self.supervise() or condition(), what)

    def settle(self):
        """Waits until the workers share the partitions evenly, and each partition commits again."""
        self.until(self._evenly_shared, "for the group")
        since_ms = now_ms()
        self.until(lambda: self.progress.moved_since(since_ms, PARTITIONS), "for new actions")
        if self.learner:
            self.until(lambda: self.progress.moved_since(self.struck_ms, [LEARNER]), "for rounds")

    def ensure_settled(self):
        if not self.settled:
            self.settle()

    def _evenly_shared(self):
        deployment, workers = self.deployment, self.workers.values()
        shares = [len(deployment.status(worker).get("partitions", [])) for worker in workers]
        return deployment.running(*workers) and max(shares) - min(shares) <= 1

    def await_nodes(self):
        self.until(lambda: self.kafka.whole(self.deployment.admin), "for all three nodes")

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
        else:
            self.ensure_settled()
        name = self.pick()
        frozen = self.workers.pop(name)
        frozen.popen.send_signal(signal.SIGSTOP)
        self.settle()
        frozen.popen.send_signal(signal.SIGCONT)
        self.workers[name] = frozen
        self.settle()
        for each in sorted(self.workers):
            self.kill(each, wipe=True)

    def kill_node(self):
        with self.kafka.killed(self.rng.choice(self.kafka.nodes)):
            self._carry_on()

    def freeze_node(self):
        with self.kafka.frozen(self.rng.choice(self.kafka.nodes)):
            self._carry_on()

    def _carry_on(self):
        """The node stays away until all work goes on without it."""
        since_ms, parts = now_ms(), [*PARTITIONS, LEARNER]
        self.until(lambda: self.progress.moved_since(since_ms, parts), "for work on two nodes")

    def kill_cluster(self):
        with self.kafka.killed(*self.kafka.nodes):
            pass
        self.await_nodes()

    def stall_producer(self):
        """Until `disa status` names the topic. That is many graces and windows of event time."""
        role, settings = self.rng.choice(sorted(INPUTS)), self.deployment.settings
        named = f"{settings.topic(role)} has been silent for"

        def is_named():
            inputs = [i for w in self.workers.values() for i in status(w).get("inputs", [])]
            if not any(each["silent_ms"] > 3_000 * settings.idle_s for each in inputs):
                return False  # the report is dear
            report = asyncio.run(read_report(settings, backlog=False))
            return any(named in finding.text for finding in findings(report))

        status = self.deployment.status
        with self.traffic.stalled(role):
            self.until(is_named, "for status to name the stalled topic")

    def add_partitions(self):
        self.await_nodes()
        topic = self.deployment.settings.topic(role := self.rng.choice(sorted(INPUTS)))
        added = self.traffic.add_partition(role)

        def is_read():
            statuses = map(self.deployment.status, self.workers.values())
            inputs = [each for status in statuses for each in status.get("inputs", [])]
            return (topic, added) in [(each["topic"], each["partition"]) for each in inputs]

        self.until(is_read, "for the new partition to be read")

    def damage_table(self):
        """Flips a bit in each of a worker's table files."""
        self.ensure_settled()
        name = self.pick()
        self.stop(name)
        tables = sorted((self.deployment.folder / name).rglob("*.sst"))
        assert tables
        for table in tables:
            content = bytearray(table.read_bytes())
            content[int(self.rng.random() * len(content))] ^= 1
            table.write_bytes(content)
        self.start(name)

    def reject_produce(self):
        role = self.rng.choice(["rewards", "trajectories", "changelog", "events"])
        self.await_nodes()
        self.ensure_settled()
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
        self.ensure_settled()
        name = self.pick()
        resource.prlimit(self.workers[name].popen.pid, resource.RLIMIT_FSIZE, (1, 1))
        self.workers[name].stop()
        self.start(name)


def run(kafka, folder, faults, seed, module=FORKED, tell=lambda _: None, minutes=inf):
    """Returns figures of the run, and under "wrong" a sentence for each output that is."""
    rng = random.Random(seed)
    with Deployment(kafka.address, folder, **SETTINGS) as deployment:
        traffic = Traffic(deployment, random.Random(seed))
        try:
            cluster = Cluster(deployment, kafka, traffic, rng, module)
            cluster.settle()
            deployment.configure("changelog", "segment.ms", 30_000)  # so that it is compacted
            if set(faults) & set(OF_NODES):
                cluster.start_learner()
                cluster.settle()
            injected, pauses = _inject(cluster, faults, tell, time.monotonic() + 60 * minutes)
        finally:
            traffic.stop()
        sent = traffic.records + traffic.finish()
        totals = cluster.until(lambda: _finished(cluster, sent), "for the last trajectories")
        logs = "".join(log.read_text(errors="replace") for log in folder.glob("*.log"))
        return {
            "faults": dict(Counter(injected)),
            "records": sent,
            "rewards": len(deployment.records("rewards")),
            "trajectories": len(deployment.records("trajectories")),
            "gave up with a cause": dict(cluster.gave_up),
            "tables found damaged": logs.count("is damaged: Corruption"),
            "slowest stop, s": round(cluster.slowest_stop_s, 1),
            "longest pause in actions, s": {k: max(p[0] for p in v) for k, v in pauses.items()},
            "longest pause in rounds, s": {k: max(p[1] for p in v) for k, v in pauses.items()},
            "wrong": list(_compare(deployment, traffic, totals, sent)),
        }


def _inject(cluster, faults, tell, deadline):
    """Returns those injected, and the pauses of workers and learner by kind or as "several"."""
    rng, progress, pauses, overlapping = cluster.rng, cluster.progress, {}, []
    for number, fault in enumerate(faults, 1):
        time.sleep(rng.random() / 2)
        if fault in OF_NODES:  # with two nodes away, Kafka itself stands still
            cluster.await_nodes()
        if not overlapping:
            cluster.struck_ms = now_ms()
        cluster.settled = not overlapping
        overlapping.append(fault)
        tell(f"fault {number}: {fault}")
        getattr(cluster, fault)()
        cluster.supervise()
        if rng.random() < 0.3 and number < len(faults) and fault not in OF_NODES:
            continue  # the next one strikes in a rebalance or a recovery
        cluster.settle()
        period = cluster.struck_ms, now_ms()
        pause = [progress.longest_pause_s(parts, *period) for parts in (PARTITIONS, [LEARNER])]
        pauses.setdefault(fault if len(overlapping) == 1 else "several", []).append(pause)
        totals = cluster.deployment.totals(*cluster.workers.values())
        tell(f"  actions paused {pause[0]} s, rounds {pause[1]} s; {totals['behind']} behind")
        overlapping.clear()
        if time.monotonic() > deadline:
            break
    return faults[:number], dict(sorted(pauses.items()))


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
    wanted = oracle.expected(traffic.events, WINDOW_MS, GRACE_MS, requests=True, rates=RATES)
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
