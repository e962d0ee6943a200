"""One contender's topics and processes, and what they cost."""

import asyncio
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self, TypeVar

import orjson
import psutil
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from benchmarks.workloads import Row
from streams.broker import LocalBroker
from streams.kafka.topics import all_roles, delete_topics, ensure_topics
from streams.process.children import environment
from streams.settings import load

T = TypeVar("T")
PATIENCE_S = 1_800


def peak_mb(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    kib = next(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
    return kib * 1024 / 1e6


class Contender:
    def __init__(self, arguments: list[Any], rig: "Rig", python: str) -> None:
        self.log = rig.folder / f"{secrets.token_hex(4)}.log"
        with self.log.open("wb") as output:
            self.process = psutil.Popen(
                [python, "-m", *map(str, arguments)],
                cwd=Path(__file__).parents[1],
                env=environment(rig.settings) | {"OPENBLAS_NUM_THREADS": "1"},
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def cpu_s(self) -> float:
        """User and system time of all its threads and child processes."""
        family = [self.process, *self.process.children(recursive=True)]
        return float(sum(sum(member.cpu_times()[:4]) for member in family))

    def peak_mb(self) -> float:
        return peak_mb(self.process.pid)

    def said(self, word: str) -> list[float] | None:
        """The numbers on the line that a peer began with this word."""
        lines = self.log.read_text(errors="replace").splitlines()
        found = (line.split()[1:] for line in lines if line.startswith(f"@{word} "))
        return next(([float(number) for number in line] for line in found), None)

    def kill(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()


class Rig(ExitStack):
    """Topics under a prefix of their own, live for all, and else with the default settings."""

    def __init__(self, broker: LocalBroker, scratch: Path, **settings: Any) -> None:
        super().__init__()
        prefix = f"b{secrets.token_hex(4)}."
        live = {"mode": "live", "ramp": 100, "spend_target": "none"}
        self.settings = load(broker=broker.address, topic_prefix=prefix, **live | settings)
        self.folder = scratch / prefix
        self._broker = broker
        self._client = {"bootstrap.servers": broker.address, "log_level": 0}
        self._contenders: list[Contender] = []
        self._statuses: dict[str, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        self.folder.mkdir()
        self.callback(shutil.rmtree, self.folder)
        flat = self.settings.model_copy(update={"source": ()})  # the sources' topics are made too
        self._counts = asyncio.run(ensure_topics(flat, all_roles(flat)))
        self.callback(lambda: asyncio.run(delete_topics(self.settings, self._counts)))
        self._status = self.consumer("status")
        return self

    def start(self, *arguments: Any, python: str = sys.executable) -> Contender:
        contender = Contender(list(arguments), self, python)
        self._contenders.append(contender)
        self.callback(contender.kill)
        return contender

    def worker(
        self, name: str, model: Path | None, *more: str, python: str = sys.executable
    ) -> Contender:
        options = "--data-dir", self.folder / name, *(["--model", model] if model else [])
        return self.start("streams", "worker", *options, *more, python=python)

    def producer(self, **options: Any) -> Producer:
        roomy = {"queue.buffering.max.messages": 0, "enable.idempotence": True}
        return Producer(self._client | roomy | options)

    def load(self, rows: Iterable[Row]) -> int:
        """Without keys, so that every contender has to repartition."""
        # With more in flight, a partition that is still being created could lose a first batch.
        options = {"sticky.partitioning.linger.ms": 0, "linger.ms": 50, "max.in.flight": 1}
        producer, count = self.producer(**options), 0
        topics = {role: self.settings.topic(role) for role in self._counts}
        for count, (role, _, value) in enumerate(rows, 1):
            producer.produce(topics[role], value)
            if count % 50_000 == 0:
                producer.flush()
        producer.flush()
        return count

    def consumer(self, role: str, **options: Any) -> Consumer:
        ungrouped = {"group.id": "unused", "enable.auto.commit": False}
        consumer = Consumer(self._client | ungrouped | options)
        topic, partitions = self.settings.topic(role), range(self._counts[role])
        consumer.assign([TopicPartition(topic, p, OFFSET_BEGINNING) for p in partitions])
        self.callback(consumer.close)
        return consumer

    def read(self, role: str) -> Iterator[bytes]:
        """Every committed value."""
        consumer, ended = self.consumer(role, **{"enable.partition.eof": True}), set()
        while len(ended) < self._counts[role]:
            for record in consumer.consume(10_000, 0.1):
                if record.error():
                    ended.add(record.partition())
                else:
                    yield record.value()

    def stored_bytes(self, role: str) -> int:
        """On the broker's disk, compressed, and before any compaction."""
        segments = self._broker.directory.glob(f"data/{self.settings.topic(role)}-[0-9]*/*.log")
        return sum(segment.stat().st_size for segment in segments)

    def status(self, contender: Contender) -> dict[str, Any]:
        for record in self._status.consume(1_000, 0):
            if not record.error():
                self._statuses[record.key().rsplit(b"-", 1)[1].decode()] = orjson.loads(
                    record.value()
                )
        return self._statuses.get(str(contender.process.pid), {})

    def until(self, condition: Callable[[], T | None], every_s: float = 0.1) -> T:
        deadline = time.monotonic() + PATIENCE_S
        while not (result := condition()):
            for contender in self._contenders:
                if contender.process.poll() not in (None, 0, -9):
                    raise RuntimeError(f"a contender failed:\n{contender.log.read_text()[-3000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError("a contender did not finish")
            time.sleep(every_s)
        return result
