"""Keeps a client from waiting on a frozen node, which takes connections and never answers.

aiokafka 0.14 opens one connection at a time, and asks a random node for metadata. So each try at a
frozen node held up everything else, also the question that would have shown the node to be gone.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from itertools import product
from typing import Any

from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.errors import KafkaError
from aiokafka.protocol.metadata import MetadataRequest

_PATIENCE_S = (1, 3)
_LOOK_EVERY_S = 1
_connecting_to: ContextVar[object] = ContextVar("connecting_to")
_ask_for_metadata, _connect = AIOKafkaClient._metadata_update, AIOKafkaClient._get_conn
_start_from_any = AIOKafkaClient.bootstrap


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
        metadata = await self.send(node.nodeId, MetadataRequest(list(topics) or None))
        if metadata.brokers:
            cluster.update_metadata(metadata)
        return bool(metadata.brokers)

    nodes = list(self.cluster.brokers())
    return await _one_answers(nodes, ask) or await _ask_for_metadata(self, cluster, topics)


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


async def _get_conn(
    self: Any, node: Any, *, group: Any = ConnectionGroup.DEFAULT, **how: Any
) -> Any:
    """Gives up as soon as the cluster has dropped the node."""
    if (conn := self._conns.get((node, group))) is not None and conn.connected():
        return conn
    _connecting_to.set((node, group))
    connecting = asyncio.create_task(_connect(self, node, group=group, **how))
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


def _lock_of_connection(self: Any) -> asyncio.Lock:
    locks: dict[object, asyncio.Lock] = vars(self).setdefault("_locks", defaultdict(asyncio.Lock))
    return locks[_connecting_to.get()]


PATIENT_METHODS = {
    "_metadata_update": _metadata_update,
    "_get_conn": _get_conn,
    "bootstrap": _bootstrap,
    "_get_conn_lock": property(_lock_of_connection),
}
_PatientClient = type("PatientClient", (AIOKafkaClient,), PATIENT_METHODS)


def outlast_frozen_nodes(client: AIOKafkaClient) -> None:
    """Changes this client alone, and no other in the process."""
    client.__class__ = _PatientClient
