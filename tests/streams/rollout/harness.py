"""A deployment on a real broker, seen from outside: by the commands, and by confluent-kafka."""

import json
import time
import uuid
from collections import defaultdict
from contextlib import ExitStack
from functools import cache

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from jsonschema import Draft202012Validator
from typer.testing import CliRunner

from streams.cli.main import app
from streams.process.children import Child
from streams.settings import load
from tests.support.deployment import LIVE_FOR_ALL
from tests.support.paths import ROOT

MODEL = ROOT / "tests/fixtures/model-v1.json"
PATIENCE_S = 120


def disa(*arguments):
    """Runs a command in this process, and returns what it printed. Errors are raised."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout + result.stderr


@cache
def validator(name):
    return Draft202012Validator(json.loads((ROOT / f"docs/schemas/{name}.json").read_text()))


def write_config(path, values):
    path.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in values.items()))
    return path


class Site(ExitStack):
    def __init__(self, address, folder, **values):
        super().__init__()
        own = {"broker": address, "topic_prefix": f"{uuid.uuid4().hex[:8]}.", "partitions": 2}
        self.values = own | LIVE_FOR_ALL | values
        self.folder = folder
        self.config = write_config(folder / "disa.toml", self.values)
        self.settings = load(self.config)
        self.children = []
        self.producer = Producer({"bootstrap.servers": address})
        self.callback(delattr, self, "producer")  # it has no close, and would go on connecting
        self._consumers = {}
        self._read = defaultdict(list)

    def run(self, *arguments):
        return disa(*arguments, "--config", self.config)

    def start(self, command, *arguments, settings=None):
        place = self.folder / f"{command}-{uuid.uuid4().hex[:8]}"
        own = ["--data-dir", place] if command in ("worker", "learner") else []
        child = Child(
            [command, *own, *arguments], settings or self.settings, place.with_suffix(".log")
        )
        self.children.append(self.enter_context(child))
        return child

    def stop(self, child):
        self.children.remove(child)
        child.__exit__()

    def send(self, role, values, key=None):
        for value in values:
            raw = json.dumps(value).encode() if isinstance(value, dict) else value
            self.producer.produce(self.settings.topic(role), raw, key)
        assert self.producer.flush(PATIENCE_S) == 0

    def read(self, role):
        """Every committed value that has arrived so far."""
        if role not in self._consumers:
            self._consumers[role] = self._consumer(self.settings.topic(role))
        for message in self._consumers[role].consume(10_000, 0.02):
            assert message.error() is None
            if message.value() is not None:
                self._read[role].append(json.loads(message.value()))
        return self._read[role]

    def _consumer(self, topic):
        options = {"group.id": "tests", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        consumer = Consumer({"bootstrap.servers": self.settings.broker} | options)
        self.callback(consumer.close)
        partitions = consumer.list_topics(topic, PATIENCE_S).topics[topic].partitions
        assert partitions, f"{topic} is missing"
        consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])
        return consumer

    def statuses(self, role):
        """The newest of each process that has not stopped."""
        newest = {each["name"]: each for each in self.read("status") if each["role"] == role}
        return [each for each in newest.values() if each["state"] != "stopped"]

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE_S
        while not (found := condition()):
            for child in self.children:
                child.check()
            assert time.monotonic() < deadline, [child.log.read_text() for child in self.children]
            time.sleep(0.1)
        return found

    def wait_for_workers(self, count):
        def settled():
            workers = self.statuses("worker")
            owned = sum(len(worker["partitions"]) for worker in workers)
            running = [worker["state"] for worker in workers] == ["running"] * count
            return running and owned == self.settings.partitions

        self.wait(settled)
