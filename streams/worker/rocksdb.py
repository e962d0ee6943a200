"""One partition of the belief table: RocksDB, as a cache of its changelog.

The changelog is the truth, so RocksDB writes no log of its own. Each write carries the changelog
offset that it reaches, and after a crash the table catches up from the last one that it kept.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import cast

import rocksdict
from msgspec import Struct, msgpack

from streams.core.partition import read_checkpoint
from streams.core.state.store import META, Changes
from streams.errors import DisaError
from streams.kafka.reader import Offsets, Reader
from streams.kafka.topics import TOMBSTONE_MS
from streams.settings import Settings
from streams.wall_clock import now_ms

log = logging.getLogger(__name__)

_POSITION = b"\0position"
_MIB = 1024 * 1024


class _Position(Struct):
    lineage: str
    offset: int
    """Of the last checkpoint row in the changelog."""
    wall_ms: int


@cache
def _shared_cache() -> rocksdict.Cache:
    return rocksdict.Cache(96 * _MIB)


def _options() -> rocksdict.Options:
    blocks = rocksdict.BlockBasedOptions()
    blocks.set_block_cache(_shared_cache())
    blocks.set_bloom_filter(10, False)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(blocks)
    options.set_write_buffer_size(16 * _MIB)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_keep_log_file_num(2)
    return options


class RocksDBStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._unlogged = rocksdict.WriteOptions()
        self._unlogged.disable_wal = True  # type: ignore[assignment,method-assign]
        self._db = self._open()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # rocksdict raises nothing narrower
            raise DisaError(
                f"cannot use the table in {self._path}: {error}. If the folder is damaged, delete "
                "it: it is rebuilt from the changelog"
            ) from error

    def _open(self) -> rocksdict.Rdict:
        with self._explained():
            return rocksdict.Rdict(str(self._path), _options())

    def close(self) -> None:
        with self._explained():
            self._db.close()

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return cast("list[bytes | None]", self._db.get(keys))  # type: ignore[arg-type]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        rows = self._db.items(from_key=prefix + start, read_opt=rocksdict.ReadOptions())
        for key, value in cast("Iterator[tuple[bytes, bytes]]", rows):
            if not key.startswith(prefix):
                return
            yield key, value

    def write(self, changes: Changes, reached: tuple[str, int] | None = None) -> None:
        """`reached` is the changelog's lineage, and its offset that these changes end at."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key, value in changes.items():
            if value is None:
                delete(key)
            else:
                put(key, value)
        if reached is not None:
            put(_POSITION, msgpack.encode(_Position(*reached, now_ms())))
        with self._explained():
            self._db.write(batch, self._unlogged)

    def size_bytes(self) -> int:
        names = ("rocksdb.total-sst-files-size", "rocksdb.cur-size-all-mem-tables")
        return sum(self._db.property_int_value(name) or 0 for name in names)

    async def recover(self, settings: Settings, partition: int) -> None:
        """Catches up with the changelog. The partition's earlier owner must have been fenced."""
        changelog = (settings.topic("changelog"), partition)
        async with Reader(settings, [changelog]) as reader:
            ends = await reader.ends()
            if (row := self.get_many([_POSITION])[0]) is not None:
                kept = msgpack.decode(row, type=_Position)
                # An older table may have missed deletions whose tombstones are gone.
                if now_ms() - kept.wall_ms < TOMBSTONE_MS // 2 and kept.offset < ends[changelog]:
                    reader.seek({changelog: kept.offset})
                    reached = await self._replay(reader, ends)
                    if reached is not None and reached[0] == kept.lineage:
                        self.write({}, reached)
                        return
                log.warning("%s is stale or from another deployment: rebuilding it", self._path)
                reader.seek(await reader.beginnings())
            self._wipe()
            self.write({}, await self._replay(reader, ends))

    async def _replay(self, reader: Reader, ends: Offsets) -> tuple[str, int] | None:
        """Returns the changelog's lineage and last offset, or None if it read no checkpoint."""
        checkpoint, offset = None, 0
        async for messages in reader.read_to(ends):
            changes = {message.key or b"": message.value for message in messages}
            self.write(changes)
            checkpoint, offset = changes.get(META, checkpoint), messages[-1].offset
        return None if checkpoint is None else (read_checkpoint(checkpoint).lineage, offset)

    def _wipe(self) -> None:
        if next(iter(self._db.keys()), None) is not None:
            self.close()
            shutil.rmtree(self._path)
            self._db = self._open()
