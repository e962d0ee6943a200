"""An Avro container file's records. fastavro's own reader would inflate a block of any size."""

import bz2
import lzma
import zlib
from collections.abc import Iterator
from io import BytesIO
from typing import Any

import cramjam
import pyarrow as pa
from fastavro import schemaless_reader
from fastavro.read import HEADER_SCHEMA

from streams.messages.inputs import MAX_VALUES, Refusal
from streams.serde.avro import AvroReader

_MOST_BLOCK_BYTES = 128 * 1024 * 1024
_CHECKSUM_BYTES = 4


def container_records(stream: Any) -> Iterator[Any]:
    """Raises `Refusal` at a record past a limit, and other errors at damaged bytes."""
    header: Any = schemaless_reader(stream, HEADER_SCHEMA)
    codec = header["meta"].get("avro.codec", b"null").decode()
    reader = AvroReader(header["meta"]["avro.schema"].decode(), {})
    while stream.peek(1):
        count, size = (int(schemaless_reader(stream, "long")) for _ in range(2))  # type: ignore[arg-type]
        if not 0 <= size <= _MOST_BLOCK_BYTES:
            raise _too_large()
        data = _inflated(codec, stream.read(size))
        if len(data) > _MOST_BLOCK_BYTES or count > max(len(data), MAX_VALUES):
            raise _too_large()
        block = BytesIO(data)
        for _ in range(count):
            yield reader.next(data, block)
        if stream.read(len(header["sync"])) != header["sync"]:
            raise ValueError("a block does not end in the file's marker")


def _inflated(codec: str, data: bytes) -> bytes:
    """At most one byte over the limit."""
    streams: dict[str, Any] = {
        "deflate": lambda: zlib.decompressobj(-zlib.MAX_WBITS),
        "bzip2": bz2.BZ2Decompressor,
        "xz": lzma.LZMADecompressor,
    }
    if codec in streams:
        return bytes(streams[codec]().decompress(data, _MOST_BLOCK_BYTES + 1))
    if codec == "zstandard":
        with pa.CompressedInputStream(pa.py_buffer(data), "zstd") as inflating:
            return bytes(inflating.read(_MOST_BLOCK_BYTES + 1))
    if codec == "snappy":
        if cramjam.snappy.decompress_raw_len(data) > _MOST_BLOCK_BYTES:
            raise _too_large()
        return bytes(cramjam.snappy.decompress_raw(data[:-_CHECKSUM_BYTES]))
    if codec != "null":
        raise ValueError(f"its codec, {codec}, is not one of Avro's")
    return data


def _too_large() -> Refusal:
    return Refusal("too_large", f"a block is over {_MOST_BLOCK_BYTES // 2**20} MiB")
