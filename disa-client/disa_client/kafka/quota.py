"""Kafka's word that this process has used up its quota.

A node answers at once, names a time, and reads nothing more from that connection until then. A
request that is sent meanwhile would time out. All of a process's clients share one quota.
"""

import asyncio
import time

_LEAST_EVENTS, _MOST_DOUBLINGS = 1_000, 12


class Quota:
    def __init__(self) -> None:
        self.throttled_until = 0.0
        """By `time.monotonic`."""
        self._began: float | None = None

    def note(self, until: float) -> None:
        self.throttled_until = max(self.throttled_until, until)

    async def rested(self) -> None:
        """Wait for this before a transaction, which might time out while it was throttled."""
        while (left_s := self.throttled_until - time.monotonic()) > 0:
            await asyncio.sleep(left_s)

    def room(self) -> int:
        """How many events to write at once. It starts low, and doubles each second that is free."""
        self._began = self._began or time.monotonic()
        free_s = time.monotonic() - max(self._began, self.throttled_until)
        return _LEAST_EVENTS << min(max(int(free_s), 0), _MOST_DOUBLINGS)


QUOTA = Quota()
