"""Finds out which topics there are, and creates none."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import TopicAuthorizationFailedError

from disa_client.errors import DisaError
from disa_client.kafka.client import mend_client
from disa_client.kafka.connection import client_options, connect, explained
from disa_client.settings import ClientSettings


@asynccontextmanager
async def open_admin(settings: ClientSettings, doing: str) -> AsyncIterator[AIOKafkaAdminClient]:
    with explained(doing):
        admin = AIOKafkaAdminClient(**client_options(settings))
        mend_client(admin._client)
        await connect(settings, admin.start(), admin.close)
        try:
            yield admin
        finally:
            await admin.close()


async def replicas_by_topic(admin: AIOKafkaAdminClient) -> dict[str, list[list[int]]]:
    """By topic and partition, the nodes that hold it, whether they are up or not."""
    return {
        topic["topic"]: [partition["replicas"] for partition in topic["partitions"]]
        for topic in await admin.describe_topics()
        if topic["partitions"]
    }


async def partitions_by_topic(admin: AIOKafkaAdminClient) -> dict[str, int]:
    return {name: len(partitions) for name, partitions in (await replicas_by_topic(admin)).items()}


async def is_hidden(settings: ClientSettings, topic: str) -> bool:
    """Is this user forbidden to see it? Such a topic looks missing, whether or not it is."""
    async with open_admin(settings, "looking for the topics") as admin:
        (described,) = await admin.describe_topics([topic])
    return bool(described["error_code"] == TopicAuthorizationFailedError.errno)


async def partition_counts(
    settings: ClientSettings, roles: Iterable[str], optional: Iterable[str] = ()
) -> dict[str, int]:
    """By role, creating none. An optional topic that is missing is left out."""
    roles = list(roles)
    async with open_admin(settings, "looking for the topics") as admin:
        counts = await asyncio.wait_for(partitions_by_topic(admin), settings.stall_s)
    topics = {
        r: counts[settings.topic(r)] for r in (*roles, *optional) if settings.topic(r) in counts
    }
    for role in roles:
        if role not in topics:
            raise DisaError(
                f"Kafka at {settings.broker} has no topic {settings.topic(role)} that this user "
                "may see, so no deployment is there. Start one with `disa run`, or give "
                "the running one's --config, for its topic_prefix"
            )
    return topics
