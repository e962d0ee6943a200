"""Deadlines, stored in the table in order of time, so that a step costs only what is due.

A row holds several timers and is keyed by its earliest. Only erasure cancels timers: a key that
wakes with nothing due just sets its next one.
"""

from bisect import bisect_left
from collections.abc import Callable
from hashlib import blake2b

from msgspec import msgpack

from streams.core.state.store import TIMER, Changes, KeyValueStore

TIMERS_PER_ROW = 64
_NEVER = 2**63 - 1

_Timer = tuple[int, bytes]
_decode = msgpack.Decoder(list[_Timer]).decode


class Timers:
    def __init__(self, store: KeyValueStore) -> None:
        self._store = store
        self._earliest = 0  # no stored row is earlier; scans skip the deleted rows before it
        self._unsaved: list[_Timer] = []

    def set(self, deadline: int, key: bytes) -> None:
        self._unsaved.append((deadline, key))

    def any_due(self, watermark: int) -> bool:
        return self._earliest < watermark

    def pop_due(self, watermark: int, limit: int, changes: Changes) -> list[_Timer]:
        """About `limit` timers at most, of those whose deadline the watermark has passed."""
        due: list[_Timer] = []
        if not self.any_due(watermark):
            return due
        start, self._earliest = self._earliest.to_bytes(8), _NEVER
        for row_key, row in self._store.scan(TIMER, start):
            deadline = int.from_bytes(row_key[1:9])
            if deadline >= watermark or len(due) >= limit:
                self._earliest = deadline
                break
            timers = _decode(row)
            cut = bisect_left(timers, (watermark, b""))
            due += timers[:cut]
            self._unsaved += timers[cut:]
            changes[row_key] = None
        return due

    def cancel(self, doomed: Callable[[bytes], bool], changes: Changes) -> None:
        """Reads every row. `save` then writes the others of the rows that held such a key."""
        for row_key, row in self._store.scan(TIMER):
            timers = _decode(row)
            if len(kept := [timer for timer in timers if not doomed(timer[1])]) < len(timers):
                self._unsaved += kept
                changes[row_key] = None

    def save(self, changes: Changes) -> None:
        timers, self._unsaved = sorted(self._unsaved), []
        for start in range(0, len(timers), TIMERS_PER_ROW):
            deadline = timers[start][0]
            row = msgpack.encode(timers[start : start + TIMERS_PER_ROW])
            changes[TIMER + deadline.to_bytes(8) + blake2b(row, digest_size=12).digest()] = row
            self._earliest = min(self._earliest, deadline)
