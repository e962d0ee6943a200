"""A deployment on a real broker, seen from outside through an independent Kafka client."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections import Counter, defaultdict

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    NewTopic,
)

from streams.process.children import environment
from streams.settings import load
from tests.support.forked import Forked
from tests.support.paths import ROOT

PATIENCE_S = 180
FORKED = object()
"""In place of a module: `disa` itself, but without the time that its imports take."""
LIVE_FOR_ALL = {"mode": "live", "ramp": 100, "spend_target": "none"}
"""A test of the defaults gives None for each."""
QUIET = {"log_level": 0}
# Or these clients would wait for a frozen node far longer than those under test.
_IMPATIENT = {
    "socket.timeout.ms": 3_000,
    "socket.connection.setup.timeout.ms": 3_000,
    "topic.metadata.refresh.interval.ms": 1_000,
}


class Process:
    def __init__(self, command, settings, log, module):
        self.log = log
        self._log_start = log.stat().st_size if log.exists() else 0
        if module is FORKED:
            log.touch()
            self.popen = Forked(list(map(str, command)), environment(settings), log)
            return
        with log.open("ab") as output:
            self.popen = subprocess.Popen(
                [sys.executable, "-m", module, *map(str, command)],
                env=environment(settings),
                cwd=ROOT,
                stdout=output,
                stderr=output,
            )

    @property
    def alive(self):
        return self.popen.poll() is None

    def output(self):
        return self.log.read_bytes()[self._log_start :].decode(errors="replace")

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(30)


class Deployment:
    def __init__(self, address, folder, module="streams", **settings):
        defaults = {"partitions": 2, "session_timeout_s": 4, "idle_s": 1}
        defaults |= LIVE_FOR_ALL
        prefix = f"t{secrets.token_hex(4)}."
        self.settings = load(broker=address, topic_prefix=prefix, **defaults | settings)
        self.folder, self._module = folder, module
        self.processes = []
        self._client = {"bootstrap.servers": address, "reconnect.backoff.max.ms": 500, **QUIET}
        self._replicas = min(3, len(address.split(",")))
        self.admin = AdminClient(self._client)
        self._client |= _IMPATIENT if self._replicas > 1 else {}
        self.producer = self.make_producer()
        self._consumers, self._records = {}, defaultdict(list)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        for consumer in self._consumers.values():
            consumer.close()

    def make_producer(self, **options):
        # A partition that is still being created may refuse a producer's first batch and store its
        # second. The first is then lost, unless only one is in flight at a time.
        reliable = {"enable.idempotence": True, "message.timeout.ms": 0, "max.in.flight": 1}
        return Producer(self._client | reliable | options)

    def create(self, **partition_counts):
        counts = partition_counts.items()
        topics = [NewTopic(self.settings.topic(role), n, self._replicas) for role, n in counts]
        for made in self.admin.create_topics(topics).values():
            made.result()

    def configure(self, role, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        topic = ConfigResource("topic", self.settings.topic(role), incremental_configs=[entry])
        for altered in self.admin.incremental_alter_configs([topic]).values():
            altered.result()

    def start(self, role="worker", name=None, *arguments, module=None, **settings):
        name, module = name or role, module or self._module
        command = [role, "--data-dir", self.folder / name, *arguments]
        changed = self.settings.model_copy(update=settings)
        self.processes.append(Process(command, changed, self.folder / f"{name}.log", module))
        return self.processes[-1]

    def start_sink(self, url):
        log = self.folder / "sink.log"
        self.processes.append(Process(["sink", "--redis", url], self.settings, log, self._module))
        return self.processes[-1]

    def disa(self, *arguments, status=0):
        """Runs a command under these settings, and returns all that it printed."""
        command = [sys.executable, "-m", "streams", *map(str, arguments)]
        run = subprocess.run(
            command,
            env=environment(self.settings),
            capture_output=True,
            check=False,
            timeout=PATIENCE_S,
        )
        assert run.returncode == status, run.stdout + run.stderr
        return (run.stdout + run.stderr).decode()

    def send(self, *events, partition=0):
        for event in events:
            self.write(event["type"] + "s", json.dumps(event), partition=partition)
        assert self.producer.flush(PATIENCE_S) == 0

    def write(self, role, value, **options):
        self.producer.produce(self.settings.topic(role), value, **options)

    def records(self, role):
        """Every committed record of a topic so far."""
        topic = self.settings.topic(role)
        if role not in self._consumers:
            try:
                partitions = self.admin.list_topics(timeout=5).topics[topic].partitions
            except (KeyError, KafkaException):
                return []
            options = {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
            committed = {"isolation.level": "read_committed", "enable.partition.eof": True}
            consumer = self._consumers[role] = Consumer(self._client | options | committed)
            consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])
            unread, deadline = set(partitions), time.monotonic() + 20
            while unread and time.monotonic() < deadline:
                unread -= {r.partition() for r in self._fetch(role, 0.05) if r.error()}
        while self._fetch(role, 0):
            pass
        return self._records[role]

    def read_anew(self, *roles):
        """After their topics were made again."""
        for role in self._consumers.keys() & roles:
            self._consumers.pop(role).close()
            self._records.pop(role)

    def _fetch(self, role, timeout_s):
        fetched = self._consumers[role].consume(10_000, timeout_s)
        self._records[role] += [record for record in fetched if not record.error()]
        return fetched

    def read(self, role):
        return [json.loads(record.value()) for record in self.records(role) if record.value()]

    def status(self, process):
        """The last status of a process."""
        suffix = f"-{process.popen.pid}".encode()
        records = (r for r in reversed(self.records("status")) if r.key().endswith(suffix))
        return next((json.loads(record.value()) for record in records), {})

    def running(self, *workers):
        """Do these workers, by their last word, own all partitions between them?"""
        statuses = [self.status(worker) for worker in workers]
        owned = [p["partition"] for s in statuses for p in s.get("partitions", [])]
        settled = all(status.get("state") == "running" for status in statuses)
        return settled and sorted(owned) == list(range(self.settings.partitions))

    def totals(self, *workers):
        totals = Counter()
        for worker in workers:
            for partition in self.status(worker).get("partitions", []):
                totals.update(partition["totals"])
        return totals

    def until(self, condition, what=""):
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            if time.monotonic() > deadline:
                logs = [f"{p.log.name}:\n{p.output()[-1500:]}" for p in self.processes[-4:]]
                raise TimeoutError(os.linesep.join([f"gave up waiting {what}", *logs]))
            time.sleep(0.1)
        return result

    def read_at_least(self, role, count):
        self.until(lambda: len(self.records(role)) >= count, f"for {count} {role}")
        return self.read(role)
