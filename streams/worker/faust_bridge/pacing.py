"""Spaces a consumer's fetches, so that a batch gathers at the broker.

A fetch and a transaction cost much the same for one record as for a hundred. aiokafka fetches ahead
as soon as it is read from, so a pause between reads would only let its records grow old.

An event is fetched twice: from its input topic, and then in a bundle. It has gathered with others
by then, so each pause has room for one more fetch, of the events topic alone.
"""

import asyncio
import time
from collections import defaultdict
from typing import Any

from aiokafka import AIOKafkaConsumer

_PAUSE_IN_BATCHES = 4 / 3
"""A task rests for one batch. A longer pause lets one that was held up get in step again."""
_LONGEST_PAUSE_S = 0.5
"""The watermark needs fresh end offsets, which only a fetch brings."""


def pace_fetches(consumer: AIOKafkaConsumer, batch_s: float, events_topic: str) -> None:
    """The consumer must have started. A node that has a backlog is asked again at once."""
    fetch, not_before = consumer._fetcher._proc_fetch_request, defaultdict[int, float](float)
    expecting_bundles: set[int] = set()

    async def paced(assignment: Any, node: int, request: Any) -> Any:
        left_s = 0.0 if _is_behind(assignment, request) else not_before[node] - time.monotonic()
        own = [each for each in request.topics if each[0] == events_topic]
        if left_s > 0 and own and node in expecting_bundles:
            expecting_bundles.remove(node)
            request._topics, request._max_wait_ms = own, round(1000 * left_s)
            return await fetch(assignment, node, request)
        await asyncio.sleep(left_s)
        if fetched := await fetch(assignment, node, request):
            expecting_bundles.add(node)
        not_before[node] = time.monotonic() + min(_PAUSE_IN_BATCHES * batch_s, _LONGEST_PAUSE_S)
        return fetched

    consumer._fetcher._proc_fetch_request = paced


def _is_behind(assignment: Any, request: Any) -> bool:
    return any(
        offset < (assignment.state_value((topic, partition)).lso or 0)
        for topic, partitions in request.topics
        for partition, offset, _ in partitions
    )
