"""Keeps a client from waiting on a frozen node, which takes connections and never answers.

aiokafka 0.14 opens one connection at a time, and asks a random node for metadata. So each try at a
frozen node held up everything else, also the question that would have shown the node to be gone.
Importing this mends that.
"""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

from aiokafka.client import AIOKafkaClient, ConnectionGroup

_PATIENCE_S = (1, 1, 1, 2, 2, 4)
_LOOK_EVERY_S = 1
_connecting_to: ContextVar[object] = ContextVar("connecting_to")
_ask_for_metadata, _connect = AIOKafkaClient._metadata_update, AIOKafkaClient._get_conn
_start_from_any = AIOKafkaClient.bootstrap


async def _impatiently(ask_any_node: Callable[[], Awaitable[Any]]) -> Any:
    """Each try draws another order of the nodes."""
    for patience_s in _PATIENCE_S:
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_s):
                return await ask_any_node()
    return await ask_any_node()


async def _metadata_update(self: Any, *arguments: Any) -> Any:
    return await _impatiently(lambda: _ask_for_metadata(self, *arguments))


async def _bootstrap(self: Any) -> None:
    """A process starts a dozen clients in a row, and so meets a frozen node several times."""
    start = partial(_start_from_any, self)
    await (_impatiently(start) if len(self.hosts) > 1 else start())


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


AIOKafkaClient._metadata_update, AIOKafkaClient._get_conn = _metadata_update, _get_conn
AIOKafkaClient.bootstrap = _bootstrap
AIOKafkaClient._get_conn_lock = property(_lock_of_connection)
