"""Compiles the Java beside this file, and runs its passes in one JVM."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from streams.broker.jars import KAFKA_VERSION, LOGGER, classpath
from streams.broker.jvm import find_java
from streams.core.actions import Decider
from streams.models.files import read_model
from streams.serving import resolve
from streams.settings import load

_ARTIFACTS = (("org.apache.kafka", "kafka-streams", KAFKA_VERSION), LOGGER)


class KafkaStreams(ExitStack):
    """The JVM ends when its input does, so it cannot be left behind."""

    def __init__(self, broker: str, model: Path, folder: Path) -> None:
        super().__init__()
        self._broker, self._model, self._folder = broker, model, folder
        self._log = folder / "log"

    def __enter__(self) -> Self:
        self._folder.mkdir()
        java, jars = find_java(), classpath("kafka-streams", _ARTIFACTS)
        javac = [java, "--module", "jdk.compiler/com.sun.tools.javac.Main", "-encoding", "UTF-8"]
        sources = sorted(Path(__file__).parent.glob("*.java"))
        subprocess.run([*javac, "-cp", jars, "-d", self._folder, *sources], check=True)
        stamp = Decider(
            resolve(load(), read_model(self._model), fixed=True, offline=True), None, ()
        ).stamp
        options = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", f"{jars}:{self._folder}"]
        self.process = subprocess.Popen(
            [java, *options, "Peer", self._broker, self._model, stamp, self._folder / "state"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.enter_context(self._log.open("wb")),
            text=True,
        )
        self.enter_context(self.process)
        self.callback(self.process.kill)
        return self

    def work_off(self, topic_prefix: str, commit_ms: int) -> float:
        """CPU seconds from when the pass is running until its last commit."""
        running_ns, done_ns = map(int, self._ask(f"backlog {topic_prefix} {commit_ms}").split())
        return (done_ns - running_ns) / 1e9

    @contextmanager
    def following(self, topic_prefix: str, commit_ms: int) -> Iterator[None]:
        """Runs on these topics, at whatever rate they fill."""
        self._ask(f"steady {topic_prefix} {commit_ms}")
        yield
        self._ask("stop")

    def _ask(self, line: str) -> str:
        print(line, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout and self.process.stdout.readline()):
            raise RuntimeError(f"Kafka Streams failed:\n{self._log.read_text()[-3000:]}")
        return answer
