"""An action cache that follows Kafka by itself."""

import asyncio
import logging
import os
import threading
import time
from concurrent.futures import Future
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

from disa_client.cache import ActionCache
from disa_client.errors import DisaError
from disa_client.liveness import MAX_SILENCE_S, STATUS_EVERY_S, Liveness
from disa_client.settings import ClientSettings
from disa_client.wall_clock import now_ms

if TYPE_CHECKING:
    from disa_client.kafka.reader import Message, Reader

log = logging.getLogger(__name__)

_PROBE_EVERY_S = 2.0
_WAIT_FOR_WORKERS_S = 2 * STATUS_EVERY_S
_SWEPT_KEYS = 50_000


class Client(ActionCache):
    """Use it as a context manager, or call `start` and `close`.

    Cut off from Kafka it could not see the mode go off, and where no worker runs a partition,
    nothing replaces its actions. After `max_silence_s` of either, it serves δ = 1 until that ends.
    """

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        broker: str | None = None,
        max_silence_s: float = MAX_SILENCE_S,
    ) -> None:
        self._settings = ClientSettings.load(config, broker=broker)
        super().__init__(self._settings.mode, self._settings.ramp)
        self._idle = self._settings.idle_deal
        self._follow_control()
        self._max_silence_s = max_silence_s
        self._trusted_until = 0.0
        self._workers: Liveness | None = Liveness()
        """None where the status topic may not be read."""
        self._closing = threading.Event()
        self._warm: Future[None] = Future()
        self._thread = threading.Thread(target=self._run, name="disa-client", daemon=True)

    @property
    def connected(self) -> bool:
        return self._trusted()

    def start(self) -> None:
        """Returns once the cache is warm. Raises `DisaError` if Kafka cannot be read."""
        if find_spec("aiokafka") is None:
            raise DisaError("Client reads Kafka: install disa-client with its extra, [kafka]")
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
        return self._working() and time.monotonic() < self._trusted_until

    def _working(self) -> bool:
        workers = self._workers
        return workers is None or now_ms() - workers.sound_ms < 1000 * self._max_silence_s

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
        from disa_client.kafka.admin import partition_counts
        from disa_client.kafka.reader import Reader

        counts = await partition_counts(self._settings, ["actions", "control"], ["status"])
        status = self._settings.topic("status")
        self._workers = Liveness() if "status" in counts else None
        if self._workers is None:
            log.warning("cannot read %s, so will not notice if the workers stop", status)
        async with Reader.of(self._settings, counts) as reader:
            recent = await reader.offsets_at(now_ms() - round(1000 * self._max_silence_s))
            reader.seek({place: offset for place, offset in recent.items() if place[0] == status})
            if not self._warm.done():
                await self._warm_up(reader)
                self._warm.set_result(None)
            while not self._closing.is_set():
                pause_until = time.monotonic() + min(_PROBE_EVERY_S, self._max_silence_s / 4)
                await self._catch_up(reader)
                while time.monotonic() < pause_until and not self._closing.is_set():
                    self._take(await reader.poll(0.25))
        self._trusted_until = 0.0

    async def _warm_up(self, reader: "Reader") -> None:
        """A worker's first actions may come before the report that it is running."""
        await self._catch_up(reader)
        deadline, workers = time.monotonic() + _WAIT_FOR_WORKERS_S, self._workers
        while workers and workers.preparing and not self._working() and time.monotonic() < deadline:
            self._take(await reader.poll(0.25))
        await self._catch_up(reader)

    async def _catch_up(self, reader: "Reader") -> None:
        """The workers' word counts only for actions that were read after it."""
        asked_at, working = time.monotonic(), self._working()
        async for messages in reader.read_to(await reader.ends()):
            self._take(messages)
        if working:
            self._trusted_until = asked_at + self._max_silence_s

    def _take(self, messages: list["Message"]) -> None:
        control, actions = self._settings.topic("control"), self._settings.topic("actions")
        if not self._working():
            self._trusted_until = 0.0
        if orders := [(m.key, m.value) for m in messages if m.topic == control]:
            self._put_controls(orders)
        for message in messages:
            if message.topic == actions:
                self.put_action(message.key, message.value)
            elif message.topic != control and self._workers is not None:
                self._workers.take(message.value, now_ms())
        self._table.expire(now_ms(), _SWEPT_KEYS)
