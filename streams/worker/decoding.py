"""Fetched records of source topics, decoded in order on their way to the router.

A record whose schema is not known yet holds its partition: it and those behind it wait here, no
more are fetched, and no offset past it is reported. The registry is asked on another thread until
it answers, so the worker's other partitions and its watchdog go on.
"""

import asyncio
import logging
from collections import deque
from dataclasses import dataclass, field

from disa_client.control import skip_setting
from disa_client.kafka.reader import Message
from disa_client.wall_clock import now_ms
from streams.core.deaths import poison
from streams.core.repartition.router import Router
from streams.messages.inputs import WHOLE_RECORD, Part, Refusal
from streams.models.live import LiveState
from streams.serde.decoder import Decoded, Decoder, topic_position
from streams.serde.framing import RegistryUnavailable, SchemaId, UnknownSchema, framed_value
from streams.worker.group import FetchedRecords, first_written_ms

log = logging.getLogger(__name__)

_FIRST_RETRY_S = 0.25
_LONGEST_RETRY_S = 5.0


@dataclass
class PartitionDecoder:
    decoder: Decoder
    router: Router
    source: int
    live: LiveState
    fault: str | None = None
    """Why the partition is held, once the registry has failed to answer."""
    _waiting: deque[Message] = field(default_factory=deque)
    _position: int = 0
    _schema_id: SchemaId = 0
    _held: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def held(self) -> bool:
        return self._held.is_set()

    def take(self, run: FetchedRecords, cut: int | None) -> None:
        """`cut` is where the log has been cut back to, if it has."""
        if cut is not None:
            self._waiting = deque(message for message in self._waiting if message.offset < cut)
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
            with self.router.deaths.watching():
                self._decode()
            woken.set()

    async def _fetch(self) -> bool:
        if not self._waiting:
            return True
        before, first = self.fault, self._waiting[0]
        try:
            if not self._is_passed_over(first):
                await asyncio.to_thread(self.decoder.fetch, self._schema_id)
            self.fault = None
        except RegistryUnavailable as error:
            command = f"disa skip {first.topic} {first.partition} {first.offset}"
            self.fault = f"{error}. If that record can never be read, `{command}` passes over it"
        if self.fault != before:
            state = f"is held: {self.fault}" if self.fault else "goes on"
            log.warning("%s[%d] %s", first.topic, first.partition, state)
        self.router.hold(self.source, held=self.fault is not None)
        return self.fault is None

    def _is_passed_over(self, message: Message) -> bool:
        return bool(
            self.live.control.get(skip_setting(message.topic, message.partition, message.offset))
        )

    def _parts(self, message: Message, raw: bytes | None, now: int) -> list[Part]:
        position = topic_position(message.topic, message.partition, message.offset)
        try:
            return self.decoder.decode(raw, position, now, message)
        except UnknownSchema as unknown:
            if not self._is_passed_over(message):
                raise
            detail = f"`disa skip` passed over this record, of schema {unknown.schema_id}"
            return [_refused(Refusal("passed_over", detail))]

    def _decode(self) -> None:
        waiting, now = self._waiting, now_ms()
        produced_ms = first_written_ms(waiting, now_ms())
        records: list[Decoded] = []
        in_hand, deadly = self.router.deaths.decoding(self.source)
        try:
            while waiting:
                message = waiting[0]
                in_hand[0] = offset = message.offset
                raw = framed_value(message) if message.headers else message.value
                parts = [_refused(poison())] if offset in deadly else self._parts(message, raw, now)
                records.append(Decoded(offset, raw, parts))
                waiting.popleft()
        except UnknownSchema as unknown:
            self._schema_id = unknown.schema_id
            self._held.set()
        next_offset = waiting[0].offset if waiting else self._position
        self.router.add_decoded(self.source, records, next_offset, produced_ms, now)


def _refused(refusal: Refusal) -> Part:
    return Part(None, WHOLE_RECORD, refusal=refusal)
