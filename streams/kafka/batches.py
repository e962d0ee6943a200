"""Packs records into Kafka's record batches."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from aiokafka import codec
from aiokafka.producer.message_accumulator import BatchBuilder

from disa_client.wall_clock import now_ms

Records = Sequence[tuple[bytes | None, bytes | None]]

BATCH_BYTES = 900_000
CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
_NO_HEADERS: list[Any] = []

# aiokafka has no setting for the level, and its own are slow.
codec.zstd_encode.__defaults__ = codec.lz4_encode.__defaults__ = (1,)


def record_batches(records: Records, compression: int, *, transactional: bool) -> Iterator[Any]:
    """`BatchBuilder.append` would cost as much again as the compiled builder that it calls."""
    stamp = now_ms()  # never event time: retention would delete a replayed old log at once
    start = 0
    while start < len(records):
        batch = BatchBuilder(BATCH_BYTES, compression, is_transactional=transactional)
        append, count = batch._builder.append, 0
        for key, value in islice(records, start, None):
            if append(count, stamp, key, value, _NO_HEADERS) is None:
                break
            count += 1
        batch._relative_offset, start = count, start + count
        yield batch
