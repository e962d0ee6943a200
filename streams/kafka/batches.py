"""Packs records into Kafka's record batches."""

from collections.abc import Iterator, Sequence
from typing import Any

from aiokafka import codec
from aiokafka.producer.message_accumulator import BatchBuilder

from disa_client.wall_clock import now_ms

Records = Sequence[tuple[bytes | None, bytes | None]]

BATCH_BYTES = 900_000
CODECS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}

codec.zstd_encode.__defaults__ = (1,)  # aiokafka has no setting for the level, and 3 costs more


def record_batches(records: Records, compression: int, *, transactional: bool) -> Iterator[Any]:
    """`BatchBuilder.append` would cost as much again as the compiled builder that it calls."""
    stamp = now_ms()  # never event time: retention would delete a replayed old log at once
    rest = iter(records)
    record = next(rest, None)
    while record is not None:
        batch = BatchBuilder(BATCH_BYTES, compression, is_transactional=transactional)
        append, count = batch._builder.append, 0
        while record is not None and append(count, stamp, record[0], record[1], []) is not None:
            count += 1
            record = next(rest, None)
        batch._relative_offset = count
        yield batch
