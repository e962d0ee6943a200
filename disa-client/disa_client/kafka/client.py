"""aiokafka's client, mended for a long life.

aiokafka 0.14 opens one connection at a time, and asks a random node for metadata. So a frozen node,
which takes connections and never answers, holds up everything else. It also has Kafka create any
topic that it asks about, and takes no notice of quotas, expiring sessions or truncated logs.
"""

import asyncio
import logging
import random
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any

from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.errors import KafkaError
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest

from disa_client.errors import DisaError
from disa_client.kafka.quota import QUOTA
from disa_client.kafka.sessions import Connection
from disa_client.kafka.truncation import LogWatch, Place

_PATIENCE_S = (1, 3)
_LOOK_EVERY_S = 1
_send_at_once, _start_from_any = AIOKafkaClient.send, AIOKafkaClient.bootstrap


class _Extras:
    """What a mended client keeps. The dicts are by node and group of connections."""

    def __init__(self) -> None:
        self.watch = LogWatch()
        self.locks: dict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.muted_until: dict[object, float] = defaultdict(float)


def _extras(client: Any) -> _Extras:
    if "_extras" not in vars(client):
        client._extras = _Extras()
    extras: _Extras = client._extras
    return extras


def partition_state(consumer: Any, place: Place) -> Any:
    """aiokafka's own, or None unless the partition is assigned now."""
    subscription = consumer._subscription.subscription
    assignment = subscription and subscription.assignment
    return assignment.state_value(place) if assignment and assignment.active else None


def watch_logs(consumer: Any) -> LogWatch:
    """Tells its client's watch where the consumer stands, and returns that watch."""

    def is_read_at(place: Place, offset: int) -> bool:
        state = partition_state(consumer, place)
        return bool(state and state.has_valid_position and state.position == offset)

    watch = _extras(consumer._client).watch
    watch.is_read_at = is_read_at
    return watch


async def _send(self: Any, node: Any, request: Any, *, group: Any = ConnectionGroup.DEFAULT) -> Any:
    extras = _extras(self)
    if isinstance(request, MetadataRequest):
        request._allow_auto_topic_creation = False
    if (left_s := extras.muted_until[node, group] - time.monotonic()) > 0:
        await asyncio.sleep(left_s)
    response = await _send_at_once(self, node, request, group=group)
    if throttle_ms := getattr(response, "throttle_time_ms", 0):
        extras.muted_until[node, group] = until = time.monotonic() + throttle_ms / 1000
        QUOTA.note(until)
    if isinstance(request, FetchRequest):
        ask = partial(self.send, node, group=group)
        if not await extras.watch.check(request, response, ask):
            self.force_metadata_update()  # a former leader answers fetches without an error
    return response


async def _one_answers(nodes: list[Any], ask: Callable[[Any], Awaitable[bool]]) -> bool:
    """Asks each in turn. Drawn afresh for each try, a frozen one would come up again and again."""
    shuffled = random.sample(nodes, len(nodes)) if len(nodes) > 1 else []
    for patience_s, node in product(_PATIENCE_S, shuffled):
        with suppress(TimeoutError, KafkaError):
            async with asyncio.timeout(patience_s):
                if await ask(node):
                    return True
    return False


async def _metadata_update(self: Any, cluster: Any, topics: set[str]) -> Any:
    async def ask(node: Any) -> bool:
        metadata = await self.send(node, MetadataRequest(list(topics) or None))
        if metadata.brokers:
            cluster.update_metadata(metadata)
        return bool(metadata.brokers)

    nodes = [node.nodeId for node in self.cluster.brokers()] or ["bootstrap"]
    if await _one_answers(nodes, ask):
        return True
    for node in random.sample(nodes, len(nodes)):
        with suppress(KafkaError):
            if await ask(node):
                return True
    cluster.failed_update(None)
    return False


async def _bootstrap(self: Any) -> None:
    """A process starts a dozen clients in a row, and so meets a frozen node several times."""
    addresses = self._bootstrap_servers

    async def start(address: str) -> bool:
        self._bootstrap_servers = [address]
        try:
            await _start_from_any(self)
        finally:
            self._bootstrap_servers = addresses
        return True

    if not (isinstance(addresses, list) and await _one_answers(addresses, start)):
        await _start_from_any(self)


async def _get_conn(self: Any, node: Any, *, group: Any = ConnectionGroup.DEFAULT, **_: Any) -> Any:
    """Gives up as soon as the cluster has dropped the node."""
    if _is_usable(conn := self._conns.get((node, group))):
        return conn
    connecting = asyncio.create_task(_connect(self, node, group))
    try:
        while not (await asyncio.wait([connecting], timeout=_LOOK_EVERY_S))[0]:
            if isinstance(node, int) and node not in {b.nodeId for b in self.cluster.brokers()}:
                return None
            if self._sync_task is not None:
                self.force_metadata_update()
        conn = connecting.result()
        return conn if conn is self._conns.get((node, group)) else None  # or it has closed since
    finally:
        connecting.cancel()


def _is_usable(conn: Any) -> bool:
    retired = isinstance(conn, Connection) and time.monotonic() >= conn.retire_at
    return conn is not None and conn.connected() and not retired


async def _connect(self: Any, node: Any, group: Any) -> Any:
    async with _extras(self).locks[node, group]:
        if _is_usable(old := self._conns.get((node, group))):
            return old
        if (address := self.cluster.broker_metadata(node)) is None:
            self.force_metadata_update()
            return None
        conn = Connection.to(address, self)
        try:
            await conn.connect()
        except (OSError, KafkaError, DisaError) as error:
            conn.close()
            logging.getLogger("aiokafka").error("cannot connect to node %s: %s", node, error)
            self.force_metadata_update()
            return None
        if old is not None:  # its last requests may still be under way
            asyncio.get_running_loop().call_later(self._request_timeout_ms / 1000, old.close)
        self._conns[node, group] = conn
        return conn


MENDED_METHODS = {
    "send": _send,
    "_metadata_update": _metadata_update,
    "_get_conn": _get_conn,
    "bootstrap": _bootstrap,
}
_MendedClient = type("MendedClient", (AIOKafkaClient,), MENDED_METHODS)


def mend_client(client: AIOKafkaClient) -> None:
    """Changes this client alone, and no other in the process."""
    client.__class__ = _MendedClient
