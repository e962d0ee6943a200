"""The input topics, and the one number by which each of their partitions is known: its source.

The number comes from the topic's name, so it is the same on every worker and in every release.
"""

from zlib import crc32

from msgspec import Struct

from streams.errors import DisaError
from streams.messages.inputs import TOPIC_ROLES
from streams.messages.outputs import TopicSource
from streams.settings import Settings

_PARTITION_BITS = 24
_MOST_PARTITIONS = 100_000


def source_id(topic: str, partition: int = 0) -> int:
    return (crc32(topic.encode()) + 1) << _PARTITION_BITS | partition


def topic_of(source: int) -> int:
    """The source of partition 0 of the same topic."""
    return source >> _PARTITION_BITS << _PARTITION_BITS


class InputTopic(Struct, array_like=True, frozen=True, gc=False):
    """An input as the worker that reads it sees it."""

    name: str
    kind: str | None
    """Of its events, if it is flat. None where a `[[source]]` maps its records."""
    partitions: int = 0
    id: int = 0
    """Kafka's id for it, or 0."""

    def __post_init__(self) -> None:
        if not 0 <= self.partitions <= _MOST_PARTITIONS:
            raise ValueError(f"{self.name} cannot have {self.partitions} partitions")

    @property
    def sources(self) -> range:
        return range(source_id(self.name), source_id(self.name, self.partitions))


class Inputs:
    def __init__(self, settings: Settings) -> None:
        flat = {
            settings.topic(role): kind for kind, role in TOPIC_ROLES.items() if settings.reads(kind)
        }
        self.kinds: dict[str, str | None] = {**flat, **dict.fromkeys(settings.source_topics)}
        """By topic, as `InputTopic.kind`."""
        self.has_mappings = bool(settings.source)
        self._names = {source_id(name): name for name in self.kinds}
        if len(self._names) < len(self.kinds):
            raise DisaError(f"two of {', '.join(self.kinds)} have one checksum: rename either")

    def topic(self, source: int) -> str:
        return self._names[topic_of(source)]

    def flat_kind(self, source: int) -> str:
        """Raises `LookupError` for a topic that is mapped, or is no input."""
        if (kind := self.kinds[self.topic(source)]) is None:
            raise LookupError(f"{self.topic(source)} is not flat")
        return kind

    def place(self, source: int, offset: int) -> TopicSource:
        return TopicSource(self.topic(source), source - topic_of(source), offset)
