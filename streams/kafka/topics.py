"""The topics, with the configuration that each needs, and their creation where missing."""

import asyncio
import logging
from collections.abc import Iterable
from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    InvalidRequestError,
    NoError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    for_code,
)

from disa_client.kafka.admin import open_admin, partitions_by_topic, replicas_by_topic
from streams.errors import DisaError
from streams.messages.inputs import TOPIC_ROLES
from streams.messages.outputs import OUTPUTS
from streams.settings import Settings, to_ms

log = logging.getLogger(__name__)

MAX_RECORD_BYTES = 8 * 1024 * 1024
"""Room for a trajectory or a row whose every id has the greatest length allowed."""
TOMBSTONE_MS = 24 * 3_600_000
_SINGLE = ("models", "control", "status", "ledger", "erasures")
_NEEDED = ("cleanup.policy", "retention.ms", "max.message.bytes")
"""Managed services forbid some of the other settings, and the deployment works without them."""
_HOUR_MS = 3_600_000
_ONE_NODE_DOWN = 2


class Topic(NamedTuple):
    name: str
    partitions: int
    configuration: dict[str, str]
    replicas: int = 1


def input_roles(settings: Settings) -> list[str]:
    """Of the flat input topics. One that a source reads is the source's."""
    roles = [role for kind, role in TOPIC_ROLES.items() if settings.reads(kind)]
    return [role for role in roles if settings.topic(role) not in settings.source_topics]


def worker_roles(settings: Settings) -> list[str]:
    internal = "events", "changelog", "models", "control", "status", "erasures"
    return [*input_roles(settings), *OUTPUTS, *internal]


def all_roles(settings: Settings) -> list[str]:
    return [*worker_roles(settings), "ledger"]


def _configuration(settings: Settings, role: str) -> dict[str, object]:
    if role in input_roles(settings):
        return {}  # they belong to the ad system
    compacted = {"cleanup.policy": "compact", "delete.retention.ms": TOMBSTONE_MS}
    expiring = {"cleanup.policy": "compact,delete", "segment.ms": 600_000}
    special: dict[str, dict[str, object]] = {
        "actions": expiring | {"retention.ms": settings.window_ms + 600_000},
        "status": expiring | {"retention.ms": _HOUR_MS},
        "changelog": compacted | {"segment.bytes": 64 * 1024 * 1024, "segment.ms": _HOUR_MS},
        "models": compacted,
        "erasures": compacted,
        "ledger": compacted | {"segment.bytes": 64 * 1024 * 1024, "segment.ms": _HOUR_MS},
        # An old mode or ramp stays for as long as the rewards that were earned under it.
        "control": compacted | {"min.compaction.lag.ms": to_ms(settings.retention_s)},
    }
    kept: dict[str, object] = {
        "cleanup.policy": "delete",
        "retention.ms": to_ms(settings.retention_s),
    }
    return special.get(role, kept) | {"max.message.bytes": MAX_RECORD_BYTES}


def wanted_topic(settings: Settings, role: str, replicas: int) -> Topic:
    """The topic as it would be created."""
    durable = {"min.insync.replicas": 2} if replicas >= 3 else {}
    configuration = {k: str(v) for k, v in (_configuration(settings, role) | durable).items()}
    partitions = 1 if role in _SINGLE else settings.partitions
    return Topic(settings.topic(role), partitions, configuration, replicas)


async def _nodes(admin: AIOKafkaAdminClient) -> int:
    return len((await admin.describe_cluster())["brokers"])


async def wanted_replicas(settings: Settings) -> int:
    async with open_admin(settings, "describing the cluster") as admin:
        return settings.replication_factor or min(3, await _nodes(admin))


async def ensure_topics(settings: Settings, roles: Iterable[str]) -> dict[str, int]:
    """Creates those that are missing, and returns the number of partitions by role."""
    names = {role: settings.topic(role) for role in roles}
    if len(set(names.values())) < len(names):
        raise DisaError(f"two topic settings have the same name: {sorted(names.values())}")
    async with (
        open_admin(settings, "setting up the topics") as admin,
        asyncio.timeout(settings.stall_s),
    ):
        counts = await partitions_by_topic(admin)
        if missing := [role for role, name in names.items() if name not in counts]:
            await _create(admin, settings, missing)
        while not counts.keys() >= set(names.values()):
            await asyncio.sleep(0.05)
            counts = await partitions_by_topic(admin)
    if "models" in names and counts[names["models"]] != 1:
        raise DisaError(f"the topic {names['models']} must have one partition")
    return {role: counts[name] for role, name in names.items()}


async def source_partitions(settings: Settings, topics: Iterable[str]) -> dict[str, int]:
    """The number of partitions of these sources' topics, by name. They are never created."""
    if not (topics := list(topics)):
        return {}
    ours = {settings.topic(role) for role in all_roles(settings)}
    if taken := sorted(ours.intersection(topics)):
        raise DisaError(f"a [[source]] reads {taken[0]}, which this deployment writes itself")
    async with (
        open_admin(settings, "describing the sources' topics") as admin,
        asyncio.timeout(settings.stall_s),
    ):
        counts = await partitions_by_topic(admin)
    if missing := [topic for topic in topics if topic not in counts]:
        raise DisaError(
            f"Kafka at {settings.broker} has no topic {', '.join(missing)} that this user may see, "
            "and a shop's own topic is never created: check its name, topic_prefix and `disa acls`"
        )
    return {topic: counts[topic] for topic in topics}


async def _create(admin: AIOKafkaAdminClient, settings: Settings, roles: list[str]) -> None:
    replicas = settings.replication_factor or min(3, await _nodes(admin))
    if replicas == _ONE_NODE_DOWN and not settings.replication_factor:
        raise DisaError(
            "only two Kafka nodes are up, and topics made now would stay short of replicas. "
            "Start the third, or set replication_factor = 2 if there is none"
        )
    wanted = [wanted_topic(settings, role, replicas) for role in roles]
    for topic, code, cause in await _refused(admin, wanted):
        if code not in (PolicyViolationError, InvalidConfigurationError, InvalidRequestError):
            cure = "see `disa topics` and `disa acls`"
            raise DisaError(
                f"the topic {topic.name} is missing or hidden, and cannot be made: {cause} ({cure})"
            )
        needed = {name: value for name, value in topic.configuration.items() if name in _NEEDED}
        for *_, again in await _refused(admin, [topic._replace(configuration=needed)]):
            asked = ", ".join(f"{name}={value}" for name, value in needed.items())
            raise DisaError(
                f"this cluster refuses the topic {topic.name} with {topic.partitions} partitions, "
                f"replication_factor={replicas}, {asked}: {again}. Make it by other means"
            )
        dropped = ", ".join(topic.configuration.keys() - needed.keys())
        log.warning(
            "made %s without %s, which this cluster refuses: %s", topic.name, dropped, cause
        )


async def _refused(
    admin: AIOKafkaAdminClient, topics: list[Topic]
) -> list[tuple[Topic, type, str]]:
    """Creates them. Returns those that Kafka refuses, with its error and its words."""
    asked = [
        NewTopic(t.name, t.partitions, t.replicas, topic_configs=t.configuration) for t in topics
    ]
    by_name = {topic.name: topic for topic in topics}
    return [
        (by_name[name], for_code(code), " ".join([for_code(code).__name__, *filter(None, words)]))
        for name, code, *words in (await admin.create_topics(asked)).topic_errors
        if for_code(code) not in (NoError, TopicAlreadyExistsError)
    ]


async def configurations(
    admin: AIOKafkaAdminClient, topics: Iterable[str]
) -> dict[str, dict[str, str]]:
    """By name. One that is hidden is empty."""
    asked = [ConfigResource(ConfigResourceType.TOPIC, name) for name in topics]
    return {
        name: {entry[0]: entry[1] for entry in entries}
        for response in await admin.describe_configs(asked)
        for *_, name, entries in response.resources
    }


async def existing_topics(settings: Settings, roles: Iterable[str]) -> dict[str, Topic]:
    """By role, those that this user can see. One whose configuration is hidden has none."""
    async with (
        open_admin(settings, "describing the topics") as admin,
        asyncio.timeout(settings.stall_s),
    ):
        held = await replicas_by_topic(admin)
        names = {r: settings.topic(r) for r in roles if settings.topic(r) in held}
        found = await configurations(admin, names.values())
    return {
        role: Topic(name, len(held[name]), found[name], min(map(len, held[name])))
        for role, name in names.items()
    }


async def delete_topics(settings: Settings, roles: Iterable[str]) -> None:
    async with open_admin(settings, "deleting topics") as admin:
        await admin.delete_topics([settings.topic(role) for role in roles])
