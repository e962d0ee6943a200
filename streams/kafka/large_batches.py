"""Reads any batch that Kafka stores, in bounded memory.

A few kilobytes of zstd can hold gigabytes. aiokafka's compiled parser would inflate them all at
once, and it also stops at a header's name that is not UTF-8. Such a batch is streamed instead.
"""

import io
import mmap
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cramjam
from aiokafka.codec import snappy_decode
from aiokafka.record.default_records import _DefaultRecordBatchPy

from streams.kafka.topics import MAX_RECORD_BYTES

_INFLATED_AT_ONCE = 4 * 1024 * 1024
_MOST_HEADERS, _MOST_KEY_BYTES = 1_000, 64 * 1024
_STREAMED = {1: "gzip", 3: "lz4", 4: "zstd"}
_SNAPPY = 2
_scratch = threading.local()


class TooLargeToInflate(Exception):
    """The batch must be read as a `StreamedBatch`."""


def bounded(codec: str) -> Callable[[Any], bytes]:
    """In place of aiokafka's decoder. Snappy needs none: it packs at most 21 bytes into one."""
    inflate = getattr(cramjam, codec).decompress_into

    def decode(payload: Any) -> bytes:
        if not hasattr(_scratch, "room"):
            _scratch.room = mmap.mmap(-1, _INFLATED_AT_ONCE)
        try:
            return bytes(_scratch.room[: inflate(payload, _scratch.room)])
        except cramjam.DecompressionError:
            raise TooLargeToInflate from None

    return decode


class _Record(NamedTuple):
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]]
    timestamp_type: int = 0
    checksum: None = None


class StreamedBatch(_DefaultRecordBatchPy):  # type: ignore[misc]
    """A value is cut off just past the longest that any reader accepts, so that it is refused."""

    _records: Iterator[_Record] | None = None

    def __iter__(self) -> "StreamedBatch":
        return self

    def __next__(self) -> _Record:
        self._records = self._records or self._read()
        return next(self._records)

    def _read(self) -> Iterator[_Record]:
        stream = self._inflated(bytes(self._buffer[self.HEADER_STRUCT.size :]))
        for _ in range(self._num_records):
            _number(stream)  # its length
            stream.read(1)  # its attributes
            later_ms, later_offset = _number(stream), _number(stream)
            ts = self.max_timestamp if self.timestamp_type else self.first_timestamp + later_ms
            key, value = _field(stream, _MOST_KEY_BYTES), _field(stream, MAX_RECORD_BYTES + 1)
            headers = []
            for count in range(_number(stream)):
                name, text = _field(stream, _MOST_KEY_BYTES), _field(stream, _MOST_KEY_BYTES)
                if count < _MOST_HEADERS:
                    headers.append(((name or b"").decode(errors="replace"), text))
            yield _Record(self.base_offset + later_offset, ts, key, value, headers)

    def _inflated(self, payload: bytes) -> Any:
        if (codec := self.compression_type) not in _STREAMED:
            return io.BytesIO(snappy_decode(payload) if codec == _SNAPPY else payload)
        import pyarrow as pa  # large, and seldom needed here

        return io.BufferedReader(pa.CompressedInputStream(pa.py_buffer(payload), _STREAMED[codec]))


def _number(stream: Any) -> int:
    """A zigzag varint."""
    number = shift = 0
    while (byte := stream.read(1)[0]) & 0x80:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
    number |= byte << shift
    return int((number >> 1) ^ -(number & 1))


def _field(stream: Any, most: int) -> bytes | None:
    if (length := _number(stream)) < 0:
        return None
    kept: bytes = stream.read(min(length, most))
    left = length - len(kept)
    while left > 0 and (skipped := len(stream.read(min(left, _INFLATED_AT_ONCE)))):
        left -= skipped
    return kept
