"""Spaces a consumer's fetches, so that a batch gathers at the broker.

A fetch and a transaction cost much the same for one record as for a hundred. aiokafka fetches ahead
as soon as it is read from, so a pause between reads would only let its records grow old.
"""

import asyncio
import time
from collections import defaultdict
from typing import Any

from aiokafka import AIOKafkaConsumer

_LONGEST_PAUSE_S = 0.5
"""The watermark needs fresh end offsets, which only a fetch brings."""


def pace_fetches(consumer: AIOKafkaConsumer, pause_s: float) -> None:
    """The consumer must have started. A node that has a backlog is asked again at once."""
    fetch, not_before = consumer._fetcher._proc_fetch_request, defaultdict[int, float](float)

    async def paced(assignment: Any, node: int, request: Any) -> Any:
        if not _is_behind(assignment, request):
            await asyncio.sleep(not_before[node] - time.monotonic())
        fetched = await fetch(assignment, node, request)
        not_before[node] = time.monotonic() + min(pause_s, _LONGEST_PAUSE_S)
        return fetched

    consumer._fetcher._proc_fetch_request = paced


def _is_behind(assignment: Any, request: Any) -> bool:
    return any(
        offset < (assignment.state_value((topic, partition)).lso or 0)
        for topic, partitions in request.topics
        for partition, offset, _ in partitions
    )
