"""Writes whole batches to Kafka, and raises unless every one was stored."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from aiokafka import AIOKafkaProducer
from aiokafka.errors import (
    InvalidProducerEpoch,
    InvalidProducerIdMapping,
    KafkaTimeoutError,
    ProducerFenced,
)

from disa_client.kafka.connection import client_options, connect, explained
from disa_client.kafka.quota import QUOTA
from disa_client.kafka.topic_ids import TopicState, topic_states
from streams.errors import DisaError
from streams.kafka.batches import BATCH_BYTES, CODECS, Records, record_batches
from streams.kafka.topics import MAX_RECORD_BYTES
from streams.messages.outputs import encode
from streams.messages.status import Status
from streams.settings import Settings, to_ms

RecordBatch = tuple[str, int, Records]
"""A topic, a partition, and the keys and values for it."""


class FencedError(DisaError):
    """Another process has taken over the transactional id, or a partition of the table."""


class ExpiredError(DisaError):
    """Kafka has forgotten the transactional id, which was unused for long. Nothing was written."""


class Writer:
    """Starting one with a transactional id fences every earlier writer with that id."""

    def __init__(self, settings: Settings, transactional_id: str | None = None) -> None:
        self._settings = settings
        self._transactional_id = transactional_id
        self._changelog = settings.topic("changelog")
        self._producer = self._new_producer()

    def _new_producer(self) -> AIOKafkaProducer:
        return AIOKafkaProducer(
            **client_options(self._settings),
            enable_idempotence=True,
            transactional_id=self._transactional_id,
            transaction_timeout_ms=to_ms(
                self._settings.transaction_timeout_s or self._settings.stall_s
            ),
            max_batch_size=BATCH_BYTES,
            max_request_size=MAX_RECORD_BYTES,
            retry_backoff_ms=50,
        )

    async def __aenter__(self) -> Self:
        await connect(self._settings, self._producer.start(), self.__aexit__)
        return self

    async def __aexit__(self, *_: object) -> None:
        # With the broker gone, aiokafka would wait for ever for what is unsent.
        await asyncio.wait([asyncio.ensure_future(self._producer.stop())], timeout=3)

    async def renew(self) -> None:
        """Starts again after an `ExpiredError`."""
        await self.__aexit__()
        self._producer = self._new_producer()
        await self.__aenter__()

    async def write(self, record_batches: Iterable[RecordBatch]) -> dict[tuple[str, int], range]:
        """Returns the offsets from the first record to the last, by topic and partition.

        It waits for each batch, because aiokafka would commit a transaction with a rejected one.
        """
        sent: list[tuple[tuple[str, int], asyncio.Future[Any], int]] = []
        for topic, partition, records in record_batches:
            with explained(f"writing to {topic}"):
                for number, batch in enumerate(self._batches(topic, records)):
                    if number and self._transactional_id is None:
                        # Or this one might be stored although the one before was rejected.
                        await self._patiently(sent[-1][1])
                    future = await self._enqueue(batch, topic, partition)
                    sent.append(((topic, partition), future, batch.record_count()))
        written: dict[tuple[str, int], range] = {}
        for place, future, count in sent:
            with explained(f"writing to {place[0]}"):
                offset = (await self._patiently(future)).offset
            first = written[place].start if place in written else offset
            written[place] = range(first, offset + count)
        return written

    async def _enqueue(self, batch: Any, topic: str, partition: int) -> Any:
        """While the batch before it waits for a new leader, aiokafka times out without queueing."""
        began = time.monotonic()
        while self._patience_s(began) > 0:
            with suppress(KafkaTimeoutError):
                return await self._producer.send_batch(batch, topic, partition=partition)
        raise TimeoutError

    async def _patiently(self, future: asyncio.Future[Any]) -> Any:
        began = time.monotonic()
        while not future.done():
            if (left_s := self._patience_s(began)) <= 0:
                raise TimeoutError
            await asyncio.wait([future], timeout=left_s)
        return future.result()

    def _patience_s(self, began: float) -> float:
        """The time for which Kafka throttles us does not count."""
        return max(began, QUOTA.throttled_until) + self._settings.stall_s - time.monotonic()

    async def topic_states(self, topics: list[str]) -> dict[str, TopicState] | None:
        return await topic_states(self._producer.client, topics)

    async def report(self, status: Status) -> None:
        record = (status.name.encode(), encode(status))
        await self.write([(self._settings.topic("status"), 0, [record])])

    def _batches(self, topic: str, records: Records) -> Iterable[Any]:
        """Only workers read the changelog, so it can have a codec that some clients lack."""
        codec = self._settings.compression or ("zstd" if topic == self._changelog else "snappy")
        return record_batches(records, CODECS[codec], transactional=bool(self._transactional_id))

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Commits what is written inside. After an error the writer is of no more use; the
        broker aborts the transaction when the next one starts."""
        try:
            with explained("committing a transaction"):
                await self._producer.begin_transaction()
                yield
                await self._patiently(asyncio.create_task(self._producer.commit_transaction()))
        except DisaError as error:
            if isinstance(error.__cause__, ProducerFenced | InvalidProducerEpoch):
                raise FencedError(
                    f"fenced: another process has taken over {self._transactional_id}, "
                    "or its transaction timed out"
                ) from error
            cause = error.__cause__  # a failed batch has the reason as its own cause
            if InvalidProducerIdMapping in (type(cause), type(cause and cause.__cause__)):
                raise ExpiredError(f"Kafka has forgotten {self._transactional_id}") from error
            raise

    async def abort(self) -> None:
        """Call it inside `transaction`, and leave that with an exception."""
        await asyncio.wait_for(self._producer.abort_transaction(), self._settings.stall_s)
