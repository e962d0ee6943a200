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
from typing import Any, cast

import rocksdict
from msgspec import Struct, msgpack

from disa_client.kafka.reader import Offsets, Reader
from disa_client.wall_clock import now_ms
from streams.core.state.store import META, Changes
from streams.core.upgrade import read_checkpoint
from streams.errors import DisaError
from streams.kafka.topics import TOMBSTONE_MS
from streams.settings import Settings

log = logging.getLogger(__name__)

_POSITION = b"\0position"
_MIB = 1024 * 1024
_SKEW_MS = 2_000


class _Position(Struct):
    lineage: str
    offset: int
    """Of the last row that the table has from the changelog."""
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
    # A new key is looked up before it is written, and a filter answers that without a search.
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_memtable_whole_key_filtering(True)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_keep_log_file_num(2)
    return options


class DamagedError(DisaError):
    """The table's files are not as they were written."""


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
            if str(error).startswith("Corruption"):
                raise DamagedError(f"the table in {self._path} is damaged: {error}") from error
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
        with self._explained():
            return cast("list[bytes | None]", self._db.get(keys))  # type: ignore[arg-type]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """An iterator that meets a damaged block just ends, and only its status tells."""
        # Unbounded, it would step over every deleted row up to the next live one, of any sort.
        # RocksDB only borrows `end`, which must therefore outlive the iterator.
        stem, options = prefix.rstrip(b"\xff") or b"\xfe", rocksdict.ReadOptions()
        options.set_iterate_upper_bound(end := stem[:-1] + bytes([stem[-1] + 1]))
        with self._explained():
            row: Any = self._db.iter(options)
            try:
                row.seek(prefix + start)
                while row.valid():
                    yield row.key(), row.value()
                    row.next()
                row.status()
            finally:
                del row, end  # or an error's traceback would keep the table open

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

    async def recover(self, settings: Settings, ends: Offsets) -> None:
        """Catches up with a changelog, to where `Transactions.claim` found that it ends.

        Every write notes how far it has come, so a rebuild that is cut short goes on from there.
        """
        (changelog,) = ends
        async with Reader(settings, [changelog]) as reader:
            start = (await reader.beginnings())[changelog]
            lineage = await _lineage(reader, start, ends)
            row = self.get_many([_POSITION])[0]
            kept = None if row is None else msgpack.decode(row, type=_Position)
            # An older table may have missed deletions whose tombstones are gone.
            fresh = kept is not None and now_ms() - kept.wall_ms < TOMBSTONE_MS // 2
            if kept and fresh and kept.lineage == lineage and await _leads_to(kept, reader, ends):
                start = kept.offset
            elif next(self.scan(b""), None) is not None:
                log.warning("%s is stale or from another deployment: rebuilding it", self._path)
                self._wipe()
            reader.seek({changelog: start})
            async for messages in reader.read_to(ends):
                changes = {message.key or b"": message.value for message in messages}
                self.write(changes, (lineage, messages[-1].offset))

    def _wipe(self) -> None:
        self.close()
        shutil.rmtree(self._path)
        self._db = self._open()


async def _leads_to(kept: _Position, reader: Reader, ends: Offsets) -> bool:
    """Not if the changelog has been cut back: it is then shorter, or has newer rows in place."""
    (end,), (newer,) = ends.values(), (await reader.offsets_at(kept.wall_ms + _SKEW_MS)).values()
    return kept.offset < min(end, newer)


async def _lineage(reader: Reader, start: int, ends: Offsets) -> str:
    """That of the changelog's last checkpoint, which only barriers and aborted records follow."""
    ((changelog, end),), reach = ends.items(), 8
    while True:
        reader.seek({changelog: max(start, end - reach)})
        rows = [m.value async for some in reader.read_to(ends) for m in some if m.key == META]
        if rows and rows[-1]:
            return read_checkpoint(rows[-1]).lineage
        if end - reach <= start:
            return ""
        reach *= 16
