"""What the workers have not read, by Kafka's own account. It needs no worker to be up."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaError
from msgspec import Struct

from disa_client.kafka.admin import open_admin
from disa_client.kafka.connection import client_options, connect, explained
from disa_client.wall_clock import now_ms
from streams.kafka.topics import configurations
from streams.settings import Settings

_DOING = "reading the workers' offsets"
_PATIENCE_S, _RETRY_S = 10, 0.25
_FEW_OFFSETS = 1_000


class Unread(Struct, frozen=True):
    """Offsets past the group's committed one, in an input or the events topic."""

    topic: str
    partition: int
    is_input: bool
    lag: int
    at_risk: int | None
    """Those that have used up half of the retention. None if the configuration is hidden."""


class _Span(NamedTuple):
    first: int
    position: int
    end: int


@asynccontextmanager
async def open_backlog(settings: Settings) -> AsyncIterator[Callable[[], Awaitable[list[Unread]]]]:
    """Gives a function that looks."""
    async with open_admin(settings, _DOING) as admin:
        consumer = AIOKafkaConsumer(**client_options(settings), isolation_level="read_committed")
        await connect(settings, consumer.start(), consumer.stop)
        try:
            yield partial(_look, settings, admin, consumer)
        finally:
            await consumer.stop()


async def _look(
    settings: Settings, admin: AIOKafkaAdminClient, consumer: AIOKafkaConsumer
) -> list[Unread]:
    with explained(_DOING):
        async with asyncio.timeout(_PATIENCE_S):
            committed = await _committed(admin, settings.group_id)
            if not (places := sorted(committed)):
                return []
            firsts = await consumer.beginning_offsets(places)
            ends = await consumer.end_offsets(places)
            spans = {
                p: _Span(firsts[p], max(firsts[p], committed[p].offset), ends[p]) for p in places
            }
            configured = await configurations(admin, {place.topic for place in places})
            aged = await _aged_before(consumer, spans, configured)
    return [
        Unread(
            place.topic,
            place.partition,
            is_input=place.topic != settings.topic("events"),
            lag=max(0, span.end - span.position),
            at_risk=_at_risk(span, aged.get(place, 0), configured[place.topic]),
        )
        for place, span in spans.items()
    ]


async def _committed(admin: AIOKafkaAdminClient, group: str) -> dict[TopicPartition, Any]:
    """A new cluster takes a moment to give the group a coordinator, and so does a failover."""
    while True:
        try:
            return dict(await admin.list_consumer_group_offsets(group))
        except KafkaError as error:
            if not error.retriable:
                raise
        await asyncio.sleep(_RETRY_S)


def _limit(configuration: dict[str, str], name: str) -> int:
    """Negative where nothing is deleted for it."""
    deletes = "delete" in configuration.get("cleanup.policy", "")
    return int(configuration.get(name, -1)) if deletes else -1


async def _aged_before(
    consumer: AIOKafkaConsumer,
    spans: dict[TopicPartition, _Span],
    configured: dict[str, dict[str, str]],
) -> dict[TopicPartition, int]:
    """The offsets before which records are older than half of `retention.ms`."""
    times = {
        place: max(0, now_ms() - kept_ms // 2)
        for place, span in spans.items()
        if (kept_ms := _limit(configured[place.topic], "retention.ms")) >= 0
        and span.position < span.end
    }
    found = await consumer.offsets_for_times(times) if times else {}
    return {place: spans[place].end if at is None else at.offset for place, at in found.items()}


def _at_risk(span: _Span, aged_before: int, configuration: dict[str, str]) -> int | None:
    if not configuration:
        return None
    # Kafka tells only the cluster's operators a partition's size. One that is being cut is full.
    cut = span.first > 0 and span.end - span.first >= _FEW_OFFSETS
    if cut and _limit(configuration, "retention.bytes") >= 0:
        aged_before = max(aged_before, (span.first + span.end) // 2)
    return max(0, min(aged_before, span.end) - span.position)
