"""A topic's id, by which one that was deleted and made again is told from the old one.

aiokafka stops at version 5 of the metadata request, and ids came with version 10 (Kafka 2.8).
"""

import asyncio
from typing import Any, NamedTuple

from aiokafka.errors import KafkaError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
)

_PATIENCE_S = 2
_TEXT, _TAGS = CompactString("utf-8"), ("tags", TaggedFields)
_ID = (("id_high", Int64), ("id_low", Int64))
_NODES = CompactArray(Int32)


class TopicState(NamedTuple):
    """`id` is 0 where the broker is too old to have one."""

    id: int
    partitions: int


class _Response(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(("node", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS),
        ),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("topic", _TEXT),
                *_ID,
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        *((name, Int32) for name in ("partition", "leader", "leader_epoch")),
                        *((name, _NODES) for name in ("replicas", "in_sync", "offline")),
                        _TAGS,
                    ),
                ),
                ("operations", Int32),
                _TAGS,
            ),
        ),
        ("operations", Int32),
        _TAGS,
    )


class _Struct(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 10, True, _Response
    SCHEMA = Schema(
        ("topics", CompactArray(*_ID, ("name", _TEXT), _TAGS)),
        *((name, Boolean) for name in ("creates", "cluster_operations", "topic_operations")),
        _TAGS,
    )


class _Request(Request[_Struct]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, struct: Any) -> Any:
        return struct([(0, 0, name, {}) for name in self._topics], False, False, False, {})


async def topic_states(client: Any, topics: list[str]) -> dict[str, TopicState] | None:
    """Of those that exist. None if the node asked does not answer soon. `client` is aiokafka's."""
    try:
        async with asyncio.timeout(_PATIENCE_S):
            try:
                reply = await client.send(client.get_random_node(), _Request(topics))
            except NotImplementedError:
                older = MetadataRequest(topics, allow_auto_topic_creation=False)
                reply = await client.send(client.get_random_node(), older)
    except (KafkaError, TimeoutError):
        return None
    return {
        topic["topic"]: TopicState(topic.get("id_low", 0), len(topic["partitions"]))
        for topic in reply.to_object()["topics"]
        if topic["partitions"]
    }
