"""The records of the internal events topic: bundles, as MessagePack arrays.

A bundle carries many input records and, after them, markers of how far each input partition has
been read. One Kafka record for each event would cost more than all the joining does.
"""

from collections.abc import Mapping
from enum import IntEnum

from msgspec import Struct, msgpack

from disa_client.eras import Era
from streams.core.repartition.inputs import InputTopic, source_id, topic_of
from streams.messages.inputs import Reason

BUNDLE_FORMAT = 3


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
    people: list[str] = []
    """Whom that record names, so that it is not published if they have been erased."""


Entry = tuple[int, int, bytes | Mapped | None, tuple[Reason, str] | None]
"""Source, offset, the record as it came, and why ingest refused it if it did."""


class Bundle(Struct, array_like=True, omit_defaults=True, gc=False):
    format: int
    wall_ms: int
    produced_ms: int
    """When the oldest of these records was written to its input topic."""
    topics: list[InputTopic]
    """All of them, so that partitions that have not been heard from hold the watermark."""
    entries: list[Entry]
    markers: list[ProgressMarker]
    currency: str | None = None
    """The first that any worker saw, on which all have agreed. A setting wins over it."""
    eras: dict[int, list[Era]] = {}
    """By source, where they have changed. They hold from before the entries."""


encode_bundle = msgpack.Encoder().encode


def keep_only(bundle: Bundle, kinds: Mapping[str, str | None]) -> None:
    """Drops what a wrongly configured worker read from other topics, or as other kinds."""
    theirs = {(topic.name, topic.kind): topic for topic in bundle.topics}
    if theirs.keys() == kinds.items():
        return
    ours = {source_id(name) for name, _ in theirs.keys() & kinds.items()}
    bundle.entries = [entry for entry in bundle.entries if topic_of(entry[0]) in ours]
    bundle.markers = [marker for marker in bundle.markers if topic_of(marker.source) in ours]
    # A topic that it does not read counts as one unheard partition, which holds the watermark.
    bundle.topics = [theirs.get(topic, InputTopic(*topic, 1)) for topic in kinds.items()]
