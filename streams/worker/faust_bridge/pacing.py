"""Spaces a consumer's fetches, so that a batch gathers at the broker.

A fetch and a transaction cost much the same for one record as for a hundred. aiokafka fetches ahead
as soon as it is read from, so a pause between reads would only let its records grow old.

An event is fetched twice: from its input topic, and then in a bundle. It has gathered with others
by then, so each pause has room for one more fetch, of the events topic alone.

While the worker computes or commits, the pause goes on. Records that were fetched then would only
wait here, and the fresher ones would have to wait for the fetch after.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaConsumer

_PAUSE_IN_BATCHES = 4 / 3
"""The belief agent rests for one batch. A longer pause lets it get in step again."""
_LONGEST_PAUSE_S = 0.5
"""The watermark needs fresh end offsets, which only a fetch brings."""
_POLL_S = 0.004


def pace_fetches(
    consumer: AIOKafkaConsumer, batch_s: float, events_topic: str, is_busy: Callable[[], bool]
) -> None:
    """The consumer must have started. A node that has a backlog is asked again at once."""
    fetch, fetched_at = consumer._fetcher._proc_fetch_request, defaultdict[int, float](float)
    pause_s = min(_PAUSE_IN_BATCHES * batch_s, _LONGEST_PAUSE_S)
    expecting_bundles: set[int] = set()

    async def paced(assignment: Any, node: int, request: Any) -> Any:
        if not _is_behind(assignment, request):
            left_s = fetched_at[node] + pause_s - time.monotonic()
            own = [each for each in request.topics if each[0] == events_topic]
            if left_s > 0 and own and node in expecting_bundles:
                expecting_bundles.remove(node)
                request._topics, request._max_wait_ms = own, round(1000 * left_s)
                return await fetch(assignment, node, request)
            await asyncio.sleep(left_s)
            while is_busy() and time.monotonic() < fetched_at[node] + _LONGEST_PAUSE_S:
                await asyncio.sleep(_POLL_S)
        if fetched := await fetch(assignment, node, request):
            expecting_bundles.add(node)
        fetched_at[node] = time.monotonic()
        return fetched

    consumer._fetcher._proc_fetch_request = paced


def _is_behind(assignment: Any, request: Any) -> bool:
    return any(
        offset < (assignment.state_value((topic, partition)).lso or 0)
        for topic, partitions in request.topics
        for partition, offset, _ in partitions
    )
