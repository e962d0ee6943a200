"""The consumer group as the worker sees it. `faust_bridge` is the one implementation."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from disa_client.eras import Era
from disa_client.kafka.reader import Message
from streams.core.repartition.queues import EndOffsets


class FetchedRecords(NamedTuple):
    """Consecutive records of one partition. An empty one shows that the way is still open."""

    topic: str
    partition: int
    messages: list[Message]
    position: int
    number: int
    """Counts up within a partition and an epoch, so that a run lost on the way is noticed."""
    epoch: int
    eras: list[Era]
    """The last few of the partition's log."""


def first_written_ms(messages: Sequence[Message], now_ms: int) -> int:
    """Where latency counts from. A record without a timestamp counts from now."""
    return messages[0].timestamp if messages and messages[0].timestamp > 0 else now_ms


class Member(Protocol):
    """What the group asks of the worker."""

    def wants(self, topic: str, partition: int) -> bool:
        """Should the partition be fetched now?"""

    def is_busy(self) -> bool:
        """Is a round in hand, so that new records would only wait? Another thread asks this."""

    def assigned(self, partitions: set[tuple[str, int]]) -> None: ...

    async def revoked(self) -> None:
        """Gives up every partition; the group waits for this."""

    def fail(self, error: BaseException) -> None: ...


class ConsumerGroup(Protocol):
    """What the worker asks of the group."""

    delivered_ms: int
    """When an agent last received records."""

    @property
    def crash_reason(self) -> BaseException | None: ...

    def add_agent(
        self, name: str, topics: list[str], take: Callable[[FetchedRecords], None]
    ) -> None: ...

    async def start(self) -> None: ...

    def end_offsets(self, topic: str, partition: int) -> EndOffsets | None: ...

    def lost(self, topic: str, partition: int) -> int:
        """How many offsets Kafka deleted before any worker had read them, over the group's life."""

    def changelog_was_remade(self) -> bool:
        """Were the group's offsets committed beside another changelog? Then nothing is fetched."""

    def rejoin(self) -> None:
        """Asks for a rebalance, after which every partition starts from what was committed."""

    def refusal(self) -> str | None:
        """Why Kafka will not let this worker join, if it will not."""

    async def commit_offsets(self, offsets: Mapping[tuple[str, int], int]) -> None: ...

    async def leave_group(self) -> None: ...
