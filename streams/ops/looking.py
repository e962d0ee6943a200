"""Reads topics for a command that only looks, and so must not create them."""

from collections.abc import Iterable

from streams.errors import DisaError
from streams.runtime.topics import existing_topics
from streams.settings import Settings


async def partition_counts(
    settings: Settings, roles: Iterable[str], optional: Iterable[str] = ()
) -> dict[str, int]:
    """By role, as `Reader.of` takes them. An optional topic that is missing is left out."""
    roles = list(roles)
    topics = await existing_topics(settings, [*roles, *optional])
    for role in roles:
        if role not in topics:
            raise DisaError(
                f"Kafka at {settings.broker} has no topic {settings.topic(role)} that this user "
                "may see: has a worker run there, with the same topic_prefix?"
            )
    return {role: topic.partitions for role, topic in topics.items()}
