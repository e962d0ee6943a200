"""The table as the core sees it: ordered bytes to bytes, changed a batch at a time.

The first byte of a row's key says what it holds.
"""

from collections.abc import Iterator
from typing import Protocol

from sortedcontainers import SortedList

KEY_STATE = b"k"
PAGE = b"p"
TIMER = b"t"
PLAN_LAYOUT = b"s"
WAITING = b"w"
RECEIPT = b"r"
ACCOUNT = b"a"
CROWD = b"c"
META = b"m"

Changes = dict[bytes, bytes | None]
"""Rows to write; None deletes."""


class KeyValueStore(Protocol):
    def get_many(self, keys: list[bytes]) -> list[bytes | None]: ...

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """The rows whose keys begin with `prefix`, in key order, from `prefix + start` on."""


class MemoryStore:
    """The table of `Driver` and of a replay in process."""

    def __init__(self) -> None:
        self.rows: dict[bytes, bytes] = {}
        self._ordered: dict[int, SortedList[bytes]] = {}
        """The keys by their first byte, for those sorts of row that have been scanned."""

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return [self.rows.get(key) for key in keys]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        if (sort := prefix[0]) not in self._ordered:
            self._ordered[sort] = SortedList(key for key in self.rows if key[0] == sort)
        for key in self._ordered[sort].irange(prefix + start):
            if not key.startswith(prefix):
                return
            yield key, self.rows[key]

    def write(self, changes: Changes) -> None:
        for key, value in changes.items():
            if (sort := key[0]) in self._ordered:
                if value is None:
                    self._ordered[sort].discard(key)
                elif key not in self.rows:
                    self._ordered[sort].add(key)
            if value is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = value
