"""The records of the internal events topic: bundle format 1, as MessagePack arrays.

A bundle carries many input records and, after them, markers of how far each input partition has
been read. One Kafka record for each event would cost more than all the joining does.
"""

from enum import IntEnum

from msgspec import MsgspecError, Struct, msgpack

from streams.errors import DisaError
from streams.messages.inputs import KINDS, TOPIC_ROLES, Reason
from streams.messages.outputs import TopicSource
from streams.settings import Settings

BUNDLE_FORMAT = 1


def source_id(kind: int, partition: int) -> int:
    """One number for an input partition."""
    return partition * len(KINDS) + kind


def source_of(settings: Settings, source: int, offset: int) -> TopicSource:
    partition, kind = divmod(source, len(KINDS))
    return TopicSource(settings.topic(TOPIC_ROLES[KINDS[kind]]), partition, offset)


def input_topics(settings: Settings) -> list[str]:
    read = [settings.requests, True, True, True]
    return [
        settings.topic(TOPIC_ROLES[kind]) * is_read
        for kind, is_read in zip(KINDS, read, strict=True)
    ]


class Flow(IntEnum):
    CURRENT = 0
    BACKLOG = 1
    IDLE = 2
    ENDED = 3
    """Fully read, in a replay: nothing will follow."""


class ProgressMarker(Struct, array_like=True, gc=False):
    """Every record of the source before `offset` has been sent. `progress` is their latest time."""

    source: int
    offset: int
    progress: int
    flow: Flow


Entry = tuple[int, int, bytes | None, tuple[Reason, str] | None]
"""Source, offset, the record as it came, and why ingest refused it if it did."""


class Bundle(Struct, array_like=True, gc=False):
    format: int
    wall_ms: int
    produced_ms: int
    """When the oldest of these records was written to its input topic."""
    topics: list[str]
    """By kind: the input topic, or nothing if it is not read."""
    partition_counts: list[int]
    """By kind: how many input partitions there are, so that unheard ones hold the watermark."""
    entries: list[Entry]
    markers: list[ProgressMarker]


encode_bundle = msgpack.Encoder().encode
_decode = msgpack.Decoder(Bundle).decode


def keep_only(bundle: Bundle, topics: list[str]) -> None:
    """Drops what a wrongly configured worker read from other topics than these."""
    ours = [theirs == own for theirs, own in zip(bundle.topics, topics, strict=True)]
    # A foreign topic stands in for ours as one unheard partition, which holds the watermark.
    counts = zip(bundle.partition_counts, ours, topics, strict=True)
    bundle.partition_counts = [count if own else int(bool(topic)) for count, own, topic in counts]
    bundle.entries = [entry for entry in bundle.entries if ours[entry[0] % len(KINDS)]]
    bundle.markers = [marker for marker in bundle.markers if ours[marker.source % len(KINDS)]]
    bundle.topics = topics


def decode_bundle(value: bytes | None) -> Bundle:
    try:
        bundle = _decode(value or b"")
    except MsgspecError as error:
        raise DisaError(f"the events topic holds a record that no worker wrote: {error}") from None
    if bundle.format > BUNDLE_FORMAT:
        raise DisaError(f"the events topic holds format {bundle.format}: upgrade this worker")
    return bundle
