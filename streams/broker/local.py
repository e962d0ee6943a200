"""The life of a local broker: claim its folder, format it, serve, stop."""

import base64
import subprocess
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from streams.broker.jars import kafka_classpath
from streams.broker.jvm import Jvm, find_java
from streams.broker.ports import LOOPBACK, free_port, require_free
from streams.broker.properties import DATA_FOLDER, server_properties
from streams.errors import BrokerError

_START_TIMEOUT_S = 180
_STOP_TIMEOUT_S = 30
_PROPERTIES_FILE = "server.properties"
_SERVING = "Kafka Server started"
_LOGGER = "-Dorg.slf4j.simpleLogger"
_JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # the optimising compiler would compete with workers for cores
    "-XX:+ExitOnOutOfMemoryError",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    f"{_LOGGER}.showDateTime=true",
    f"{_LOGGER}.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSSXXX",
    f"{_LOGGER}.defaultLogLevel=warn",
    f"{_LOGGER}.log.kafka.server.KafkaRaftServer=info",
    f"{_LOGGER}.log.kafka.coordinator=info",
    f"{_LOGGER}.log.org.apache.kafka.coordinator.group.GroupMetadataManager=info",
)


class LocalBroker:
    """Apache Kafka as one KRaft node on loopback, with its data and `broker.log` in `directory`.

    `properties` override the server's. Entries of `listeners`, `advertised.listeners` and
    `listener.security.protocol.map` are merged by name, so an extra listener needs only its own.
    """

    def __init__(
        self,
        directory: Path,
        port: int | None = None,
        properties: Mapping[str, str] | None = None,
    ) -> None:
        self.directory = Path(directory).absolute()
        self.port = free_port() if port is None else port
        self.controller_port: int | None = None
        """A free one, unless this is set before the start."""
        self.cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        """Of a folder that has none yet."""
        self._properties = dict(properties or {})
        self._log = self.directory / "broker.log"
        self._lock = FileLock(self.directory / "broker.lock", timeout=0, thread_local=False)
        self._jvm: Jvm | None = None

    @property
    def address(self) -> str:
        """HOST:PORT, for clients."""
        return f"{LOOPBACK}:{self.port}"

    @property
    def pid(self) -> int:
        """The process id of the JVM."""
        if self._jvm is None:
            raise BrokerError("The broker is not running.")
        return self._jvm.process.pid

    @property
    def running(self) -> bool:
        return self._jvm is not None and self._jvm.process.poll() is None

    @property
    def classpath(self) -> str:
        """Kafka's jars, as `java -cp` takes them."""
        return kafka_classpath()

    def start(self) -> None:
        """Return once the broker serves. After `stop` or `kill`, it has the same port and data."""
        if self.running:
            raise BrokerError(f"The broker is already running on {self.address}.")
        self.kill()
        java = find_java()
        for port in filter(None, (self.port, self.controller_port)):
            require_free(port)
        command = [java, *_JVM_OPTIONS, "-cp", self.classpath]
        try:
            self._claim_folder()
            self._format(command)
            self._await_serving(self._launch([*command, "kafka.Kafka", _PROPERTIES_FILE]))
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down cleanly, or by force if that takes too long. Harmless when not running."""
        try:
            if jvm := self._jvm:
                self._jvm = None  # from here on its end is no surprise to `wait`
                jvm.process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    jvm.process.wait(_STOP_TIMEOUT_S)
        finally:
            self._release(jvm)

    def kill(self) -> None:
        """End the broker with SIGKILL, as a crash would."""
        jvm, self._jvm = self._jvm, None
        self._release(jvm)

    def wait(self) -> None:
        """Block until `stop` or `kill` is called. Raise BrokerError if Kafka ends by itself."""
        jvm = self._jvm
        while jvm is not None and jvm is self._jvm:
            if jvm.process.poll() is not None and jvm is self._jvm:
                self.kill()
                raise self._failure("stopped unexpectedly", jvm.cause_of_death())
            time.sleep(0.1)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _claim_folder(self) -> None:
        controller_port = self.controller_port or free_port()
        while controller_port == self.port:
            controller_port = free_port()
        text = server_properties(self.port, controller_port, self._properties)
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
            (self.directory / _PROPERTIES_FILE).write_text(text, encoding="ascii")
            self._log.open("ab").close()
        except Timeout as error:
            raise BrokerError(
                f"{self.directory} is in use by another broker. Stop it, or choose another folder."
            ) from error
        except OSError as error:
            raise BrokerError(
                f"Cannot write to {self.directory}: {error.strerror}. Choose another folder."
            ) from error

    def _format(self, command: list[str]) -> None:
        data = self.directory / self._properties.get("log.dirs", DATA_FOLDER).split(",")[0]
        if (data / "meta.properties").exists():
            return
        options = [f"--cluster-id={self.cluster_id}", f"--config={_PROPERTIES_FILE}"]
        jvm = self._launch([*command, "kafka.tools.StorageTool", "format", *options])
        with suppress(subprocess.TimeoutExpired):
            jvm.process.wait(_START_TIMEOUT_S)
        jvm.end()
        if jvm.process.returncode != 0:
            raise self._failure("could not format its folder", jvm.cause_of_death())

    def _launch(self, command: list[str]) -> Jvm:
        self._jvm = Jvm(command, self.directory, self._log)
        return self._jvm

    def _await_serving(self, jvm: Jvm) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_S
        while _SERVING not in jvm.output():
            if jvm.process.poll() is not None:
                raise self._failure("could not start", jvm.cause_of_death())
            if time.monotonic() > deadline:
                raise self._failure("could not start", f"not ready after {_START_TIMEOUT_S} s")
            time.sleep(0.05)

    def _release(self, jvm: Jvm | None) -> None:
        if jvm is not None:
            jvm.end()
        self._lock.release(force=True)

    def _failure(self, what: str, cause: str) -> BrokerError:
        return BrokerError(f"Kafka {what}: {cause}. Its log is {self._log}")
