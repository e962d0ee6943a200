"""The sinks' side of Redis. All that they know of each other is in one hash there, `disa:sink`.

For each partition it holds the offset up to which its actions are in Redis. A write is a script
that goes ahead only from exactly that offset, and moves it in the same step. So records are applied
once and in order, whoever sends them and however late. And as the offset lives with the data, a
replica or a snapshot that has lost writes says itself where to go on from.

It also holds, for each partition, the time until which a sink vouches for it, and `disa:serving`
expires at the earliest of these. All times are Redis's own. A hash that is made anew gets a new
*epoch*, which voids whatever was sent under the old one.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files
from typing import Any, NamedTuple

from redis import RedisError
from redis.asyncio import Redis

from disa_client.lookup import Serving
from disa_client.redis_connection import redis_target
from disa_client.redis_format import Keys, serving_values
from streams.errors import DisaError
from streams.settings import Settings

MEMBER_MS = 8_000
"""A sink that has not joined again for this long loses its partitions."""
_TIMEOUT_S = 5
_LEAST_VERSION = (6, 2)
_SCRIPTS = {
    name: (files(__package__) / "scripts" / f"{name}.lua").read_text()
    for name in ("join", "clear", "write", "vouch", "withdraw")
}


class StaleError(Exception):
    """Redis does not hold what this sink took it to hold."""


class Write(NamedTuple):
    partition: int
    first: int
    next: int
    rows: list[bytes]


class State(NamedTuple):
    now_ms: int
    epoch: str
    cleared: bool
    """Are the actions of earlier epochs gone?"""
    share: dict[int, int]
    """The partitions that fall to this sink, and their offsets."""
    control_offset: int


class Store:
    def __init__(self, settings: Settings) -> None:
        self.keys = Keys(settings.topic_prefix)
        self.target = redis_target(settings, _TIMEOUT_S)
        self._redis = Redis(**self.target.options)
        self.evicting_policy: str | None = None
        """Its `maxmemory-policy`, if Redis tells of one under which it may drop our keys."""
        self._member = f"member:{secrets.token_hex(8)}"

    async def check(self) -> None:
        """On a new connection, since after a failover the address may name another server."""
        with self._explained():
            await self._redis.connection_pool.disconnect()
            info = await self._redis.info()
        if info.get("cluster_enabled"):
            raise DisaError(
                f"Redis at {self.target.address} is a cluster, where one MGET cannot read two "
                "slots: give the sink a server with cluster mode off (docs/serving.md)"
            )
        policy = info.get("maxmemory_policy", "noeviction")
        self.evicting_policy = policy if policy != "noeviction" and info.get("maxmemory") else None
        version = str(info["redis_version"])
        if tuple(map(int, version.split(".")[:2])) < _LEAST_VERSION:
            raise DisaError(f"Redis at {self.target.address} is {version}; the sink needs 6.2")

    async def has_evicted(self) -> bool:
        """Since this epoch began. Which keys, Redis does not say."""
        with self._explained():
            count = int((await self._redis.info("stats")).get("evicted_keys", 0))
            before = await self._redis.hget(self.keys.sink, "evicted")
            if before is None or count < int(before):  # a restart counts from 0
                await self._redis.hset(self.keys.sink, "evicted", count)
        return before is not None and count > int(before)

    async def join(self, source: str, partitions: int) -> State:
        """`source` names the topics that the offsets are of."""
        reply = await self._run("join", self._member, source, secrets.token_hex(8), MEMBER_MS)
        if reply is None:
            raise DisaError(
                f"another deployment's sinks fill Redis at {self.target.address} under the same "
                "topic_prefix: stop them, or use another database"
            )
        now_ms, flat = reply
        held = {name.decode(): value for name, value in zip(flat[::2], flat[1::2], strict=True)}
        members = sorted(name for name in held if name.startswith("member:"))
        own = range(members.index(self._member), partitions, len(members))
        share = {partition: int(held.get(f"offset:{partition}", 0)) for partition in own}
        control_offset = int(held.get("offset:control", 0))
        return State(now_ms, held["epoch"].decode(), "cleared" in held, share, control_offset)

    async def leave(self) -> None:
        with self._explained():
            await self._redis.hdel(self.keys.sink, self._member)

    async def clear(self, epoch: str, cursor: int) -> int:
        """Deletes some old actions, and returns the cursor to go on from."""
        return int(_current(await self._run("clear", epoch, cursor, self.keys.action_prefix + "*")))

    async def write(self, epoch: str, writes: list[Write]) -> list[int]:
        """For each, the offset that Redis had got to after it."""
        pipeline = self._redis.pipeline(transaction=False)
        for partition, first, following, rows in writes:
            # One argument, since redis-py spends more on packing each than the sink on an action.
            arguments = epoch, partition, first, following, self.keys.action_prefix, b"".join(rows)
            pipeline.eval(_SCRIPTS["write"], 1, self.keys.sink, *arguments)
        with self._explained():
            replies = await pipeline.execute(raise_on_error=False)
            for reply in replies:
                if isinstance(reply, Exception):
                    raise reply  # as it is: redis-py would quote the command, user ids and all
        return [int(_current(reply)) for reply in replies]

    async def vouch(
        self,
        epoch: str,
        partitions: int,
        control: tuple[int, int, Serving],
        share: Mapping[int, tuple[int, int]],
    ) -> int:
        """Takes offsets, each with the time until which it is recent enough to be served.

        Returns the milliseconds that `disa:serving` now has to live.
        """
        offset, until_ms, serving = control
        own = [number for partition, pair in share.items() for number in (partition, *pair)]
        common = epoch, partitions, offset, until_ms, *serving_values(serving)
        return int(_current(await self._run("vouch", *common, *own)))

    async def withdraw(self, epoch: str, partitions: Iterable[int]) -> None:
        await self._run("withdraw", epoch, *partitions)

    async def reset(self, epoch: str) -> None:
        await self._run("withdraw", epoch, "all")

    async def _run(self, script: str, *arguments: str | bytes | int) -> Any:
        keys = self.keys.sink, self.keys.serving, self.keys.deal
        with self._explained():
            return await self._redis.eval(_SCRIPTS[script], len(keys), *keys, *arguments)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (RedisError, OSError) as error:
            raise DisaError(self.target.explain(error)) from None


def _current(reply: Any) -> Any:
    if reply is None:
        raise StaleError
    return reply
