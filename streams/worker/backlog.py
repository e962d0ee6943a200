"""How a worker's tasks batch a backlog.

Reading a key's row, deciding and writing it cost the same for one event as for several. On a
backlog nobody gains from a quick answer, so a task lets its batch fill first.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

from disa_client.kafka.quota import QUOTA

_LONGEST_WAIT_S, _POLL_S = 2.0, 0.02
_THROTTLED_LATELY_S = 5.0
_LARGE_AT_ONCE = 2
"""One computes while the other commits. With more, Kafka's answers would wait behind them all,
and each would hold its outputs in memory."""


class Backlog:
    def __init__(self, catching_up: Callable[[], bool]) -> None:
        self._catching_up = catching_up
        self._alone = asyncio.Lock()
        self._turns = asyncio.Semaphore(_LARGE_AT_ONCE)

    async def gather(self, has_room: Callable[[], bool]) -> None:
        """Returns at once unless ingest is catching up."""
        until = time.monotonic() + _LONGEST_WAIT_S
        while self._catching_up() and has_room() and time.monotonic() < until:
            await asyncio.sleep(_POLL_S)

    @asynccontextmanager
    async def turn(self, *, large: bool) -> AsyncIterator[None]:
        """Where Kafka has throttled us lately, a batch goes alone, and only after the wait."""
        throttled = time.monotonic() < QUOTA.throttled_until + _THROTTLED_LATELY_S
        async with self._alone if throttled else self._turns if large else nullcontext():
            await QUOTA.rested()
            yield
