"""Fetched records of source topics, decoded in order on their way to the router.

A record whose schema is not known yet holds its partition: it and those behind it wait here, no
more are fetched, and no offset past it is reported. The registry is asked on another thread until
it answers, so the worker's other partitions and its watchdog go on.
"""

import asyncio
import logging
from collections import deque
from dataclasses import dataclass, field

from disa_client.kafka.reader import Message
from disa_client.wall_clock import now_ms
from streams.core.repartition.router import Router
from streams.serde.decoder import Decoded, Decoder, topic_position
from streams.serde.framing import RegistryUnavailable, UnknownSchema
from streams.worker.group import FetchedRecords, first_written_ms

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.25
_LONGEST_RETRY_S = 5.0


@dataclass
class PartitionDecoder:
    decoder: Decoder
    router: Router
    source: int
    fault: str | None = None
    """Why the partition is held, once the registry has failed to answer."""
    _waiting: deque[Message] = field(default_factory=deque)
    _position: int = 0
    _schema_id: int = 0
    _held: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def held(self) -> bool:
        return self._held.is_set()

    def take(self, run: FetchedRecords) -> None:
        self._waiting.extend(run.messages)
        self._position = run.position
        if not self.held:
            self._decode()

    async def fetch_schemas(self, woken: asyncio.Event) -> None:
        """Runs until it is cancelled. Sets `woken` when it has given the router more."""
        while await self._held.wait():
            pause_s = _FIRST_RETRY_S
            while not await self._fetch():
                await asyncio.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_RETRY_S)
            self._held.clear()
            self._decode()
            woken.set()

    async def _fetch(self) -> bool:
        before, first = self.fault, self._waiting[0]
        try:
            await asyncio.to_thread(self.decoder.fetch, self._schema_id)
            self.fault = None
        except RegistryUnavailable as error:
            self.fault = str(error)
        if self.fault != before:
            state = f"is held: {self.fault}" if self.fault else "goes on"
            log.warning("%s[%d] %s", first.topic, first.partition, state)
        self.router.hold(self.source, held=self.fault is not None)
        return self.fault is None

    def _decode(self) -> None:
        waiting, decode, now = self._waiting, self.decoder.decode, now_ms()
        produced_ms = first_written_ms(waiting, now_ms())
        records: list[Decoded] = []
        try:
            while waiting:
                message = waiting[0]
                position = topic_position(message.topic, message.partition, message.offset)
                parts = decode(message.value, position, now, message)
                records.append(Decoded(message.offset, message.value, parts))
                waiting.popleft()
        except UnknownSchema as unknown:
            self._schema_id = unknown.schema_id
            self._held.set()
        next_offset = waiting[0].offset if waiting else self._position
        self.router.add_decoded(self.source, records, next_offset, produced_ms, now)
