"""The table as the core sees it: ordered bytes to bytes, changed a batch at a time.

The first byte of a row's key says what it holds.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Protocol

KEY_STATE = b"k"
PAGE = b"p"
TIMER = b"t"
PLAN_LAYOUT = b"s"
META = b"m"

Changes = dict[bytes, bytes | None]
"""Rows to write; None deletes."""


class KeyValueStore(Protocol):
    def get_many(self, keys: list[bytes]) -> list[bytes | None]: ...

    def timers(self, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The timer rows from `start` on, in key order."""

    def keys(self, start: bytes) -> Iterator[bytes]:
        """The keys of the main rows from `start` on, in order."""


class MemoryStore:
    """The table of `Driver` and of a replay in process."""

    def __init__(self) -> None:
        self.rows: dict[bytes, bytes] = {}
        self._timer_keys: list[bytes] = []

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return [self.rows.get(key) for key in keys]

    def timers(self, start: bytes) -> Iterator[tuple[bytes, bytes]]:
        for index in range(bisect_left(self._timer_keys, start), len(self._timer_keys)):
            key = self._timer_keys[index]
            yield key, self.rows[key]

    def keys(self, start: bytes) -> Iterator[bytes]:
        return iter(sorted(key for key in self.rows if key >= start and key.startswith(KEY_STATE)))

    def write(self, changes: Changes) -> None:
        for key, value in changes.items():
            if key.startswith(TIMER):
                if value is None and key in self.rows:
                    del self._timer_keys[bisect_left(self._timer_keys, key)]
                elif value is not None and key not in self.rows:
                    insort(self._timer_keys, key)
            if value is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = value
