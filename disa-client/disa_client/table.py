"""Actions in memory, at about 200 bytes a key however long its ids are.

A key is known by a 120-bit hash, its action's own fields are packed into one `bytes`, and its plan
is shared. The keys are spread over many dicts, so that none takes long to grow. Expired keys are
freed by building their dict anew, as a dict that is deleted from settles at twice the size.
"""

import math
from hashlib import blake2b

from msgspec import Struct

from disa_client.lookup import LATEST_MS, Action, Found, Plan

_SHARDS = 256
"""One for each first byte of the hash."""
_HASH_BYTES = 15
_SWEPT_AT = 16
"""A shard is swept once one in this many of its keys has expired."""


class _Entry(Struct, gc=False):
    packed: bytes
    """expires_at and ts in six bytes each, ramp_bucket in two, and then the id."""
    plan: Plan


class ActionTable:
    """One thread may write while others read."""

    def __init__(self) -> None:
        self._shards: list[dict[int, _Entry]] = [{} for _ in range(_SHARDS)]
        self._sweep_after_ms = [math.inf] * _SHARDS

    def __len__(self) -> int:
        return sum(map(len, self._shards))

    def get(self, user_id: str, category_id: str) -> Found | None:
        shard, key = _place(user_id, category_id)
        if (entry := self._shards[shard].get(key)) is None:
            return None
        fields = int.from_bytes(entry.packed[:14])
        ts, expires_at, ramp_bucket = fields >> 16 & LATEST_MS, fields >> 64, fields & 0xFFFF
        return entry.packed[14:].decode(), ts, expires_at, ramp_bucket, entry.plan

    def put(self, user_id: str, category_id: str, action: Action, plan: Plan) -> None:
        shard, key = _place(user_id, category_id)
        expires_at = min(action.expires_at, LATEST_MS)
        fields = expires_at << 64 | action.ts << 16 | action.ramp_bucket
        self._shards[shard][key] = _Entry(fields.to_bytes(14) + action.id.encode(), plan)
        self._sweep_after_ms[shard] = min(self._sweep_after_ms[shard], expires_at)

    def remove(self, user_id: str, category_id: str) -> None:
        shard, key = _place(user_id, category_id)
        self._shards[shard].pop(key, None)

    def expire(self, now_ms: int, most_keys: float = math.inf) -> None:
        """Stops once it has gone through `most_keys`, and leaves the rest for the next call."""
        for shard, after_ms in enumerate(self._sweep_after_ms):
            if after_ms < now_ms and most_keys > 0:
                most_keys -= len(self._shards[shard])
                self._sweep(shard, now_ms)

    def _sweep(self, shard: int, now_ms: int) -> None:
        now = min(now_ms, LATEST_MS).to_bytes(6)
        kept = {key: entry for key, entry in self._shards[shard].items() if entry.packed >= now}
        ends = sorted([entry.packed for entry in kept.values()])
        due = int.from_bytes(ends[len(ends) // _SWEPT_AT][:6]) if ends else math.inf
        self._shards[shard], self._sweep_after_ms[shard] = kept, due


def _place(user_id: str, category_id: str) -> tuple[int, int]:
    name = f"{len(user_id)}:{user_id}{category_id}".encode(errors="surrogatepass")
    digest = blake2b(name, digest_size=_HASH_BYTES).digest()
    return digest[0], int.from_bytes(digest)
