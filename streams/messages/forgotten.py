"""The users whom `disa forget` has erased, as records of the erasures topic.

A record names its user only by a hash. A hash of a guessable id gives the id away, which is why ad
servers may not read this topic. What the user had done by then is left out wherever it turns up
again: whatever was in the input topics, and whatever is dated earlier. The rest is a new visitor's.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from hashlib import blake2b
from typing import NamedTuple

from msgspec import convert, json

from disa_client.control import Control
from disa_client.lookup import UNREADABLE
from streams.messages.inputs import Event, Origin

_KEY = re.compile(rb"forget:([0-9a-f]{16})(:moved)?")
_ENDS = "ends:"
_FASTEST_CLOCK_MS = 7 * 86_400_000
"""No clock is this far ahead. Offsets alone would mislead once a topic has been made again."""
_ID = re.compile(rb'"(?:user|customer)_id"\s*:\s*("(?:[^"\\]|\\.){1,1600}"?|-?\d+)')
_WORD = re.compile(rb"[\w@.+-]{1,256}")

Record = tuple[bytes, bytes]


class Progress(NamedTuple):
    """Up to which request a table has erased."""

    offset: int = 0
    written_ms: int = 0
    """A request that is newer is due whatever its offset, as after the topic was cut back."""


def user_digest(user_id: str) -> bytes:
    """Stands for the id in rows that outlive the window."""
    return blake2b(user_id.encode(errors="surrogatepass"), digest_size=8).digest()


def user_hash(user_id: str) -> int:
    """The hash by which `Trajectories` knows a user, so that a sample can be searched for it."""
    return int.from_bytes(user_digest(user_id))


def forget_record(user: int, ts_ms: int) -> Record:
    """`user` is the hash."""
    return _record(f"forget:{user:016x}", True, ts_ms)


def ends_record(ends: Mapping[int, int], ts_ms: int) -> Record:
    """Where each source ended, for the requests of that time. It goes before them."""
    return _record(f"{_ENDS}{ts_ms}", ends, ts_ms)


def _record(key: str, value: object, ts_ms: int) -> Record:
    return key.encode(), json.encode(Control(1, key, value, ts_ms, "disa forget"))


class Forgotten:
    def __init__(self) -> None:
        self.until_ms: dict[int, int] = {}
        """By the user's hash."""
        self.latest_ms = -1
        self.progress = Progress()
        """Just past the newest request."""
        self.next_control_offset = 0
        self.to_move: dict[bytes, Record] = {}
        """Release 0.1 wrote requests to the control topic. By its key there, each one's copy."""
        self._places: dict[int, Progress] = {}
        self._control_offsets: dict[int, int] = {}
        self._ends: dict[int, dict[int, int]] = {}

    def take(
        self, key: bytes | None, value: bytes | None, offset: int, written_ms: int = 0
    ) -> None:
        """Takes a record of the erasures topic."""
        with suppress(*UNREADABLE):
            message = json.decode(value or b"", type=Control)
            if (key or b"").startswith(_ENDS.encode()):
                self._ends[message.ts] = convert(message.value, dict[int, int], str_keys=True)
            elif (named := _KEY.fullmatch(key or b"")) and named[2]:
                self._note_old(self._note(named, message.ts), convert(message.value, int))
            elif named:
                self._places[self._note(named, message.ts)] = Progress(offset, written_ms)
                self.progress = Progress(offset + 1, max(written_ms, self.progress.written_ms))

    def take_control(self, key: bytes | None, value: bytes | None, offset: int) -> None:
        """Passes over every record of the control topic but a request of release 0.1."""
        if named := _KEY.fullmatch(key or b""):
            self.to_move.pop(named[0], None)
            with suppress(*UNREADABLE):
                ts_ms = json.decode(value or b"", type=Control).ts
                self._note_old(self._note(named, ts_ms), offset)
                self.to_move[named[0]] = _record(f"{named[0].decode()}:moved", offset, ts_ms)

    def _note(self, named: re.Match[bytes], ts_ms: int) -> int:
        user = int(named[1], 16)
        self.until_ms[user] = max(ts_ms, self.until_ms.get(user, ts_ms))
        self.latest_ms = max(self.latest_ms, ts_ms)
        return user

    def _note_old(self, user: int, offset: int) -> None:
        self._control_offsets[user] = offset
        self.next_control_offset = max(self.next_control_offset, offset + 1)

    def any_due(self, done: Progress, control_offset: int) -> bool:
        newer = self.progress.offset > done.offset or self.progress.written_ms > done.written_ms
        return newer or self.next_control_offset > control_offset

    def due(self, done: Progress, control_offset: int) -> set[int]:
        """The hashes that a table has yet to erase, if it has got this far in both topics."""
        return {user for user, at in self._control_offsets.items() if at >= control_offset} | {
            user
            for user, at in self._places.items()
            if at.offset >= done.offset or at.written_ms > done.written_ms
        }

    def covers(self, user_id: str, ts_ms: int) -> bool:
        return ts_ms <= self.latest_ms and ts_ms <= self.until_ms.get(user_hash(user_id), -1)

    def may_cover(self, ts_ms: int) -> bool:
        return ts_ms <= self.latest_ms + _FASTEST_CLOCK_MS * bool(self._ends)

    def covers_event(self, event: Event) -> bool:
        if event.ts > self.latest_ms and not self._was_logged(event.origin, self.latest_ms):
            return False
        for name in filter(None, (event.user_id, event.customer)):
            until_ms = self.until_ms.get(user_hash(name), -1)
            if event.ts <= until_ms or self._was_logged(event.origin, until_ms):
                return True
        return False

    def covers_refused(self, raw: bytes | None, people: Iterable[str], origin: Origin) -> bool:
        """It has no time to go by. If it names nobody plainly, any word in it may be an id."""
        if not self.until_ms:
            return False
        named = [*people, *(_unquoted(text) for text in _ID.findall(raw or b""))]
        names = named or {word.decode() for word in _WORD.findall(raw or b"")}
        asked = filter(None, (self.until_ms.get(user_hash(name)) for name in names))
        return any(ts not in self._ends or self._was_logged(origin, ts) for ts in asked)

    def _was_logged(self, origin: Origin, asked_ms: int) -> bool:
        ends = self._ends.get(asked_ms)
        return ends is not None and origin[0] in ends and origin[1] < ends[origin[0]]

    def covers_trajectory(self, record: Mapping[str, object]) -> bool:
        """One that began by then. False for what is no trajectory, which its reader reports."""
        match record:
            case {"user_id": str(user) | int(user), "steps": [{"ts": int(ts_ms)}, *_]}:
                return self.covers(str(user), ts_ms)
        return False


def _unquoted(written: bytes) -> str:
    """A JSON string or number, which may be cut off."""
    with suppress(*UNREADABLE):
        return str(json.decode(written))
    return written.strip(b'"').decode(errors="replace")
