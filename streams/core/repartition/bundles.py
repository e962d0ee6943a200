"""The records of the internal events topic: bundles, as MessagePack arrays.

A bundle carries many input records and, after them, markers of how far each input partition has
been read. One Kafka record for each event would cost more than all the joining does.

Format 2 adds the topics that a `[[source]]` reads, and their entries, which are `Mapped`.
"""

from collections.abc import Sequence
from enum import IntEnum
from functools import cache
from zlib import crc32

from msgspec import MsgspecError, Struct, msgpack

from streams.errors import DisaError
from streams.messages.inputs import FLAT_KINDS, TOPIC_ROLES, Reason
from streams.messages.outputs import TopicSource
from streams.settings import Settings

FLAT_FORMAT = 1
BUNDLE_FORMAT = 2
_FLAT_TOPICS = 4
"""The stride of the flat topics' source ids, which are stored: it cannot grow with the kinds."""
_PARTITION_BITS = 24
FIRST_NAMED_SOURCE = 1 << _PARTITION_BITS


def source_id(kind: int, partition: int) -> int:
    """One number for a partition of a flat input topic."""
    return partition * _FLAT_TOPICS + kind


def named_source_id(topic: str, partition: int) -> int:
    """The same for a source's topic. It comes from the name, so the settings' order is free."""
    return (crc32(topic.encode()) + 1) << _PARTITION_BITS | partition


def source_ids(topics: Sequence[str], place: int, count: int) -> range:
    """Those of the first `count` partitions of the topic at this place in `input_topics`."""
    if place < _FLAT_TOPICS:
        return range(place, source_id(place, count), _FLAT_TOPICS)
    return range(named_source_id(topics[place], 0), named_source_id(topics[place], count))


@cache
def topic_of(source: int) -> int:
    """The id of partition 0 of the source's topic."""
    return source % _FLAT_TOPICS if source < FIRST_NAMED_SOURCE else source & -FIRST_NAMED_SOURCE


def flat_kind(source: int) -> str:
    """The refunds' is the one flat topic that is numbered by its name."""
    return FLAT_KINDS[source % _FLAT_TOPICS] if source < FIRST_NAMED_SOURCE else "refund"


def source_of(settings: Settings, source: int, offset: int) -> TopicSource:
    if source < FIRST_NAMED_SOURCE:
        topic = settings.topic(TOPIC_ROLES[flat_kind(source)])
        return TopicSource(topic, source // _FLAT_TOPICS, offset)
    partition = source % FIRST_NAMED_SOURCE
    topic = next(t for t in named_topics(settings) if named_source_id(t, partition) == source)
    return TopicSource(topic, partition, offset)


def named_topics(settings: Settings) -> list[str]:
    """The sources' topics, and the flat one of refunds if it is read."""
    refunds = [settings.topic("refunds")] * settings.reads("refund")
    return sorted({*settings.source_topics, *refunds})


def input_topics(settings: Settings) -> list[str]:
    """By kind, the flat topic or nothing if it is not read; and then the named topics."""
    named = named_topics(settings)
    if len({named_source_id(topic, 0) for topic in named}) < len(named):
        raise DisaError(f"two of the topics {', '.join(named)} have one checksum: rename either")
    flat = [settings.topic(TOPIC_ROLES[kind]) * settings.reads(kind) for kind in FLAT_KINDS]
    return [topic * (topic not in named) for topic in flat] + named


def bundle_format(topics: Sequence[str]) -> int:
    """The oldest that will do, so that workers without sources can be upgraded one by one."""
    return BUNDLE_FORMAT if len(topics) > _FLAT_TOPICS else FLAT_FORMAT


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


class Mapped(Struct, array_like=True, omit_defaults=True, gc=False):
    """All that one record of a source gave for one partition of the events topic.

    It is one entry, since a partition applies each offset once: of an order's lines, it would
    take all but the first for a repeat.
    """

    events: list[tuple[str, bytes]] = []
    """The kind, and the event in the flat form."""
    skipped: str | None = None
    """Why the record gave nothing."""
    refusals: list[tuple[str | None, str, Reason, str]] = []
    """The kind, the part's name, the reason and the detail."""
    raw: bytes | None = None
    """The record as it came, if a part was refused."""


Entry = tuple[int, int, bytes | Mapped | None, tuple[Reason, str] | None]
"""Source, offset, the record as it came, and why ingest refused it if it did."""


class Bundle(Struct, array_like=True, omit_defaults=True, gc=False):
    format: int
    wall_ms: int
    produced_ms: int
    """When the oldest of these records was written to its input topic."""
    topics: list[str]
    """As `input_topics` gives them."""
    partition_counts: list[int]
    """By topic: how many partitions there are, so that unheard ones hold the watermark."""
    entries: list[Entry]
    markers: list[ProgressMarker]
    topic_ids: list[int] = []
    """By topic: Kafka's id for it, or 0."""


encode_bundle = msgpack.Encoder().encode
_decode = msgpack.Decoder(Bundle).decode


def keep_only(bundle: Bundle, topics: list[str]) -> None:
    """Drops what a wrongly configured worker read from other topics than these."""
    theirs = {
        (min(place, _FLAT_TOPICS), topic): count
        for place, (topic, count) in enumerate(
            zip(bundle.topics, bundle.partition_counts, strict=True)
        )
    }
    counts = [theirs.get((min(place, _FLAT_TOPICS), topic)) for place, topic in enumerate(topics)]
    ours = {s for place, count in enumerate(counts) for s in source_ids(topics, place, count or 0)}
    # A foreign topic stands in for ours as one unheard partition, which holds the watermark.
    bundle.partition_counts = [
        int(bool(topic)) if count is None else count
        for count, topic in zip(counts, topics, strict=True)
    ]
    bundle.entries = [entry for entry in bundle.entries if entry[0] in ours]
    bundle.markers = [marker for marker in bundle.markers if marker.source in ours]
    bundle.topics, bundle.topic_ids = topics, []


def decode_bundle(value: bytes | None) -> Bundle:
    try:
        bundle = _decode(value or b"")
    except MsgspecError as error:
        raise DisaError(f"the events topic holds a record that no worker wrote: {error}") from None
    if bundle.format > BUNDLE_FORMAT:
        raise DisaError(f"the events topic holds format {bundle.format}: upgrade this worker")
    return bundle
