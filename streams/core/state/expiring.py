"""Small rows that last for `money_memory_s`. They have no timers, which would be larger than they.

A row's key has a hash after its first byte, and its value begins with its event time. The hashes
fall into 256 shards. As the watermark moves, the shards take turns to be swept.
"""

from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.core.state.store import Changes, KeyValueStore

_SHARDS = 256
_SWEEPS_IN_A_LIFETIME = 30
_ROWS_IN_A_BATCH = 20_000


def time_of(row: bytes) -> int:
    """In milliseconds, rounded up to a second."""
    return 1000 * int.from_bytes(row[:4])


class ExpiringRows:
    def __init__(self, store: KeyValueStore, sort: bytes, lifetime_ms: int, watermark: int) -> None:
        self._store, self._sort, self._lifetime_ms = store, sort, lifetime_ms
        self._turn_ms = max(1, lifetime_ms // _SWEEPS_IN_A_LIFETIME // _SHARDS)
        self._turn = (NO_WATERMARK if watermark == END_OF_TIME else watermark) // self._turn_ms
        """The last that was taken."""
        self._oldest_ms = [0] * _SHARDS
        """No row of a shard is older, so most turns need not read it."""

    def is_alive(self, row: bytes, watermark: int) -> bool:
        return time_of(row) >= watermark - self._lifetime_ms

    def put(self, key: bytes, ts_ms: int, content: bytes, changes: Changes) -> bytes:
        """Returns the row."""
        row = changes[key] = (-(-ts_ms // 1000)).to_bytes(4) + content
        self._oldest_ms[key[1]] = min(self._oldest_ms[key[1]], ts_ms)
        return row

    def any_due(self, watermark: int) -> bool:
        return self._turn < watermark // self._turn_ms

    def sweep(self, watermark: int, changes: Changes) -> None:
        """Call it before the batch puts any row."""
        last, read = watermark // self._turn_ms, 0
        self._turn = max(self._turn, last - _SHARDS)
        while self._turn < last and read < _ROWS_IN_A_BATCH:
            self._turn += 1
            shard = self._turn % _SHARDS
            if self._oldest_ms[shard] >= watermark - self._lifetime_ms:
                continue
            self._oldest_ms[shard] = END_OF_TIME
            for key, row in self._store.scan(self._sort + bytes([shard])):
                read += 1
                if self.is_alive(row, watermark):
                    self._oldest_ms[shard] = min(self._oldest_ms[shard], time_of(row))
                else:
                    changes[key] = None
