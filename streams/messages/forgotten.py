"""The users whom `disa forget` has erased, as records of the control topic.

A record names its user only by a hash. What the user did up to the record's time is left out
wherever it turns up again; what they do later is a new visitor's.
"""

import re
from collections.abc import Mapping
from hashlib import blake2b

from msgspec import MsgspecError, json

from disa_client.control import Control
from streams.messages.inputs import Event

_KEY = re.compile(rb"forget:([0-9a-f]{16})")


def user_hash(user_id: str) -> int:
    """The hash by which `Trajectories` knows a user, so that a sample can be searched for it."""
    digest = blake2b(user_id.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest)


def forget_record(user: int, ts_ms: int) -> tuple[bytes, bytes]:
    """`user` is the hash."""
    message = Control(1, f"forget:{user:016x}", True, ts_ms, "disa forget")
    return message.setting.encode(), json.encode(message)


class Forgotten:
    def __init__(self) -> None:
        self.until_ms: dict[int, int] = {}
        """By the user's hash."""
        self.latest_ms = -1
        self.next_offset = 0
        """In the control topic, just past the newest request."""
        self._offsets: dict[int, int] = {}

    def take(self, key: bytes | None, value: bytes | None, offset: int) -> None:
        """Passes over every other record of the control topic."""
        if value is None or (named := _KEY.fullmatch(key or b"")) is None:
            return
        try:
            ts_ms = json.decode(value, type=Control).ts
        except (MsgspecError, UnicodeError, RecursionError):
            return
        user = int(named[1], 16)
        self.until_ms[user] = max(ts_ms, self.until_ms.get(user, ts_ms))
        self._offsets[user], self.next_offset = offset, offset + 1
        self.latest_ms = max(self.latest_ms, ts_ms)

    def since(self, offset: int) -> set[int]:
        """The hashes that were asked for from this offset on."""
        return {user for user, asked_at in self._offsets.items() if asked_at >= offset}

    def covers(self, user_id: str, ts_ms: int) -> bool:
        return ts_ms <= self.latest_ms and ts_ms <= self.until_ms.get(user_hash(user_id), -1)

    def covers_event(self, event: Event) -> bool:
        return any(self.covers(name, event.ts) for name in (event.user_id, event.customer) if name)

    def covers_trajectory(self, record: Mapping[str, object]) -> bool:
        """One that began by then. False for what is no trajectory, which its reader reports."""
        match record:
            case {"user_id": str(user) | int(user), "steps": [{"ts": int(ts_ms)}, *_]}:
                return self.covers(str(user), ts_ms)
        return False
