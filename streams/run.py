"""`disa run`: a whole small deployment, whose parts are started again when they die."""

import asyncio
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from streams.broker import LocalBroker
from streams.broker.ports import LOOPBACK, require_free
from streams.errors import DisaError
from streams.kafka.topics import all_roles, ensure_topics
from streams.process.children import Child
from streams.process.lifecycle import own_folder
from streams.settings import Settings
from streams.terminal import printable

_LOOK_EVERY_S = 0.2
_FIRST_PAUSE_S, _LONGEST_PAUSE_S, _KAFKA_PAUSE_S = 1, 60, 10

Say = Callable[[str], None]


class _Part:
    """A child process. One that keeps dying waits twice as long before each new start."""

    def __init__(self, command: list[str | Path], settings: Settings, folder: Path) -> None:
        self._name = command[0]
        self._start = partial(Child, command, settings, folder / f"{self._name}.log")
        self.child = self._start()
        self._started_at, self._pause_s = time.monotonic(), _FIRST_PAUSE_S
        self._due_at: float | None = None

    def tend(self, say: Say) -> None:
        now = time.monotonic()
        if self._due_at is None and (status := self.child.process.poll()) is not None:
            if now - self._started_at > _LONGEST_PAUSE_S:
                self._pause_s = _FIRST_PAUSE_S
            cause = (
                f"was killed by signal {-status}" if status < 0 else f"ended: {self.child.tail(1)}"
            )
            say(printable(f"The {self._name} {cause}"))
            say(f"It starts again in {self._pause_s} s. Its log is {self.child.log}")
            self._due_at = now + self._pause_s
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        elif self._due_at is not None and now >= self._due_at:
            self.child, self._started_at, self._due_at = self._start(), now, None


def run_deployment(settings: Settings, folder: Path, port: int, say: Say, *, local: bool) -> None:
    """Returns after Ctrl-C or SIGTERM, once every part has stopped."""
    require_free(port)
    with ExitStack() as stack:
        stack.enter_context(own_folder(folder))
        kafka = None
        if local:
            say(f"Starting Kafka on {settings.broker}. The first use fetches it.")
            kafka = stack.enter_context(LocalBroker(folder / "kafka", _local_port(settings)))
        asyncio.run(ensure_topics(settings, all_roles(settings)))
        stop = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        commands: list[list[str | Path]] = [
            ["worker", "--data-dir", folder / "worker"],
            ["learner", "--data-dir", folder / "learner"],
            ["dashboard", "--port", str(port)],
        ]
        if settings.redis_url:
            commands.append(["sink"])
        portless = settings.model_copy(update={"http_port": None})
        parts = [_Part(command, portless, folder) for command in commands]
        stack.callback(_stop, parts)
        names = ", ".join(str(command[0]) for command in commands)
        say(f"Running: {names}. Their logs and data are in {folder}. Ctrl-C stops them.")
        announced = False
        while not stop.is_set():
            if not announced and (announced := _listens(settings.http_host, port)):
                say(f"The dashboard is at http://{settings.http_host}:{port}/")
            if kafka is not None and not kafka.running:
                _restart(kafka, say, stop)
            for part in parts:
                part.tend(say)
            time.sleep(_LOOK_EVERY_S)
        say("Stopping.")


def _listens(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), _LOOK_EVERY_S):
        return True
    return False


def _restart(kafka: LocalBroker, say: Say, stop: threading.Event) -> None:
    say("Kafka has ended, and starts again.")
    try:
        kafka.start()
    except DisaError as error:
        say(printable(str(error)))
        stop.wait(_KAFKA_PAUSE_S)


def _local_port(settings: Settings) -> int:
    host, _, port = settings.broker.rpartition(":")
    if host in (LOOPBACK, "localhost") and port.isdecimal():
        return int(port)
    raise DisaError(f"--local starts Kafka here, so the setting broker must be {LOOPBACK}:PORT")


def _stop(parts: list[_Part]) -> None:
    """All are asked before any is waited for."""
    with ExitStack() as stack:
        for part in parts:
            part.child.process.terminate()
            stack.callback(part.child.wait)
