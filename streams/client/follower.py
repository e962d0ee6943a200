"""An action cache that follows Kafka by itself."""

import asyncio
import logging
import math
import os
import threading
import time
from concurrent.futures import Future
from typing import Self

from streams.client.cache import ActionCache
from streams.kafka.reader import Message, Reader
from streams.kafka.topics import partition_counts
from streams.messages.status import WorkerStatus, read_status
from streams.settings import load
from streams.wall_clock import now_ms

log = logging.getLogger(__name__)

_PROBE_EVERY_S = 2.0


class Client(ActionCache):
    """Use it as a context manager, or call `start` and `close`.

    Cut off from Kafka it could not see the mode go off, and with no worker nothing replaces an
    action. So after `max_silence_s` without word from either, it serves δ = 1 until that is back.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        broker: str | None = None,
        max_silence_s: float = 30.0,
    ) -> None:
        self._settings = load(config, broker=broker)
        super().__init__(self._settings.mode, self._settings.ramp)
        self._max_silence_s = max_silence_s
        self._trusted_until = 0.0
        self._worker_heard_ms: float = 0
        self._closing = threading.Event()
        self._warm: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="disa-client", daemon=True)

    @property
    def connected(self) -> bool:
        return self._trusted()

    def start(self) -> None:
        """Returns once the cache is warm. Raises `DisaError` if Kafka cannot be read."""
        self._thread.start()
        self._warm.result()

    def close(self) -> None:
        self._closing.set()
        self._trusted_until = 0.0
        if self._thread.is_alive():
            self._thread.join(timeout=5)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _trusted(self) -> bool:
        working = now_ms() - self._worker_heard_ms < 1000 * self._max_silence_s
        return working and time.monotonic() < self._trusted_until

    def _run(self) -> None:
        while not self._closing.is_set():
            try:
                asyncio.run(self._follow())
            except Exception as error:
                if not self._warm.done():
                    self._warm.set_exception(error)
                    return
                log.warning("lost the action topic, and will read it again: %s", error)
                self._trusted_until = 0.0  # reading from the start passes through old modes
                self._closing.wait(1)

    async def _follow(self) -> None:
        counts = await partition_counts(self._settings, ["actions", "control"], ["status"])
        status = self._settings.topic("status")
        if "status" not in counts:
            log.warning("cannot read %s, so will not notice if the workers stop", status)
            self._worker_heard_ms = math.inf
        async with Reader.of(self._settings, counts) as reader:
            recent = await reader.offsets_at(now_ms() - round(1000 * self._max_silence_s))
            reader.seek({place: offset for place, offset in recent.items() if place[0] == status})
            while not self._closing.is_set():
                asked_at = time.monotonic()
                async for messages in reader.read_to(await reader.ends()):
                    self._take(messages)
                if self._warm.done():
                    self._trusted_until = asked_at + self._max_silence_s
                else:
                    self._trusted_until = time.monotonic() + self._max_silence_s
                    self._warm.set_result(None)
                pause_s = min(_PROBE_EVERY_S, self._max_silence_s / 4)
                while time.monotonic() < asked_at + pause_s and not self._closing.is_set():
                    self._take(await reader.poll(0.25))
        self._trusted_until = 0.0

    def _take(self, messages: list[Message]) -> None:
        control, actions = self._settings.topic("control"), self._settings.topic("actions")
        for message in messages:
            if message.topic == actions:
                self.put_action(message.key, message.value)
            elif message.topic == control:
                self.put_control(message.key, message.value)
            elif isinstance(status := read_status(message.value), WorkerStatus):
                self._worker_heard_ms = max(self._worker_heard_ms, min(status.ts, now_ms()))
        self.expire(now_ms())
