"""aiokafka's consumer without the faults that stop a long-lived one.

Only its own instances are changed, since the process may be an ad server with other uses for
aiokafka.
"""

import asyncio
from collections import OrderedDict
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import Fetcher, FetchResult
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord

from disa_client.kafka.client import mend_client

_close_fetcher = Fetcher.close


def contains_abort_marker(batch: Any) -> bool:
    """Compaction leaves a producer's last marker as an empty batch."""
    record = next(batch, None)
    return record is not None and bool(ControlRecord.parse(record.key) == ABORT_MARKER)


async def close_fetcher(self: Any) -> None:
    """A fetch that is waiting to try again would pass its cancellation on to the caller."""
    self._fetch_task.cancel()
    await asyncio.wait([self._fetch_task])
    fetches, self._pending_tasks = self._pending_tasks, set()
    for fetch in fetches:
        fetch.cancel()
    await asyncio.gather(*fetches, return_exceptions=True)
    await _close_fetcher(self)


class _Fetches(OrderedDict[Any, Any]):
    """By partition, what has been fetched and not yet unpacked."""

    def __setitem__(self, partition: Any, fetched: Any) -> None:
        if isinstance(fetched, FetchResult):
            fetched._partition_records._contains_abort_marker = contains_abort_marker
        super().__setitem__(partition, fetched)


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    async def start(self) -> None:
        mend_client(self._client)
        await super().start()
        self._fetcher._records = _Fetches()
        self._fetcher.close = partial(close_fetcher, self._fetcher)
