"""Notices that a partition's log was cut back, as after an unclean election (Kafka's KIP-320).

New records then take offsets that were read already, and aiokafka would pass over them. Each batch
names the epoch of the leader that wrote it. So the leader is asked where the epoch that we read
last ends in its own log. If that is before our position, the logs part there.
"""

import time
from collections.abc import Awaitable, Callable, Iterator
from struct import Struct
from typing import Any

from aiokafka.errors import OffsetOutOfRangeError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Int16, Int32, Int64, Schema, String

from disa_client.eras import Era
from disa_client.wall_clock import now_ms

Place = tuple[str, int]
"""A topic and a partition."""

_HEADER = Struct(">qii7xi")
"""Of a batch: its first offset, its length from the epoch on, the epoch, and its last offset."""
_BEFORE_THE_EPOCH = 12
_ASK_EVERY_S = 5.0
_STALE_LEADER_S = 20.0
"""A node that wakes from a freeze may answer as the leader for so long, and not know our epoch."""
_KEPT_ERAS = 8
_TEXT = String("utf-8")


class _Ends(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 23, 3
    _PARTITION = ("error_code", Int16), ("partition", Int32), ("epoch", Int32), ("end", Int64)
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("topics", Array(("topic", _TEXT), ("partitions", Array(*_PARTITION)))),
    )


class _Struct(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 23, 3, _Ends
    _PARTITION = ("partition", Int32), ("current_epoch", Int32), ("epoch", Int32)
    SCHEMA = Schema(
        ("replica", Int32), ("topics", Array(("topic", _TEXT), ("partitions", Array(*_PARTITION))))
    )


class _EndsOfEpochs(Request[_Struct]):  # type: ignore[misc]
    """OffsetForLeaderEpoch, which aiokafka lacks."""

    API_KEY = 23

    def __init__(self, epochs: dict[Place, int]) -> None:
        self._topics: dict[str, list[tuple[int, int, int]]] = {}
        for (topic, partition), epoch in epochs.items():
            self._topics.setdefault(topic, []).append((partition, -1, epoch))

    def build(self, struct: Any) -> Any:
        return struct(-1, list(self._topics.items()))


class _Log:
    """What has been fetched of one partition, with no gap."""

    def __init__(self, eras: list[Era], end: int) -> None:
        self.eras, self.end = eras, end
        self.ask_at = 0.0
        self.doubted_since: float | None = None

    def epoch_before(self, offset: int) -> int | None:
        earlier = [era.epoch for era in self.eras if era.start < offset <= self.end]
        return earlier[-1] if earlier and earlier[-1] >= 0 else None

    def extend(self, records: bytes) -> None:
        for epoch, first, end in _batches(records):
            if end > self.end:
                if not self.eras or self.eras[-1].epoch != epoch:
                    self.eras = [*self.eras[1 - _KEPT_ERAS :], Era(epoch, max(first, self.end))]
                self.end = end


def _batches(records: bytes) -> Iterator[tuple[int, int, int]]:
    """The epoch, first offset and end of each that is whole."""
    at, size = 0, len(records)
    while at + _HEADER.size <= size:
        first, length, epoch, last = _HEADER.unpack_from(records, at)
        if length <= 0 or (at := at + _BEFORE_THE_EPOCH + length) > size:
            return
        yield epoch, first, first + last + 1


class LogWatch:
    """One client's. A partition in `cuts` gives no records until its owner has taken it out."""

    def __init__(self) -> None:
        self.cuts: dict[Place, int] = {}
        self.is_read_at: Callable[[Place, int], bool] = lambda _place, _offset: True
        """Whether the owner still stands at an offset. A fetch may be from before a seek."""
        self._logs: dict[Place, _Log] = {}
        self._can_ask = True

    def eras(self, place: Place) -> list[Era]:
        return self._logs[place].eras if place in self._logs else []

    def epoch_before(self, place: Place, offset: int) -> int:
        """To store with that offset, for `resume`. It is -1 if it is not known."""
        epoch = self._logs[place].epoch_before(offset) if place in self._logs else None
        return -1 if epoch is None else epoch

    def resume(self, place: Place, offset: int, epoch: int = -1) -> None:
        self.cuts.pop(place, None)
        self._logs[place] = _Log([Era(epoch, offset - 1)] if epoch >= 0 else [], offset)

    def cut_back(self, place: Place, offset: int, epoch: int = -1) -> None:
        kept = [era for era in self.eras(place) if era.start < offset and era.epoch <= epoch]
        self._logs[place] = _Log([*kept, Era(epoch, offset, now_ms())], offset)
        self.cuts[place] = offset

    async def check(self, fetch: Any, response: Any, send: Callable[[Any], Awaitable[Any]]) -> bool:
        """Takes out of a fetch's response whatever may not follow on from what was read.

        Says whether the node could answer every question, as only a partition's leader can.
        """
        offsets = {(topic, p): at for topic, some in fetch.topics for p, at, _ in some}
        answers = {(topic, a[0]): a for topic, some in response.topics for a in some}
        # A fetch from beyond a cut must not erase its era, before or after the owner has gone back.
        stale = {p for p in answers if p in self.cuts or not self.is_read_at(p, offsets[p])}
        doubts = {}
        for place in answers.keys() - stale:
            offset, log, answer = offsets[place], self._logs.get(place), answers[place]
            if log is None or not (log.eras[0].start if log.eras else log.end) <= offset <= log.end:
                self._logs[place] = _Log([], offset)
            elif (epoch := self._in_doubt(log, offset, answer)) is not None:
                doubts[place] = epoch
        checked = dict(self._logs)
        unsure = await self._ask(doubts, offsets, send) if doubts and self._can_ask else set()
        # One that was resumed while we asked has not been checked against its stored epoch.
        resumed = {place for place in answers if self._logs.get(place) is not checked.get(place)}
        withheld = stale | unsure | resumed | self.cuts.keys()
        for place in answers.keys() - withheld:
            self._logs[place].extend(answers[place][-1] or b"")
        if withheld:
            response.topics = [
                (topic, [answer for answer in some if (topic, answer[0]) not in withheld])
                for topic, some in response.topics
            ]
        return not unsure

    def _in_doubt(self, log: _Log, offset: int, answer: Any) -> int | None:
        """The epoch whose end must be asked for, if any."""
        error, now = answer[1], time.monotonic()
        if (ours := log.epoch_before(offset)) is None or error not in (
            0,
            OffsetOutOfRangeError.errno,
        ):
            return None
        theirs = next(_batches(answer[-1] or b""), (None,))[0]
        if log.doubted_since is not None and now > log.doubted_since + _STALE_LEADER_S:
            # The log is older than ours, as from a backup. All of its newest epoch may be new.
            log.eras, log.doubted_since = [], None
            return None if theirs is None else max(theirs - 1, 0)
        return ours if error or theirs not in (None, ours) or now >= log.ask_at else None

    async def _ask(
        self, epochs: dict[Place, int], offsets: dict[Place, int], send: Callable[[Any], Any]
    ) -> set[Place]:
        """Returns the partitions of which the node could not tell."""
        try:
            reply = await send(_EndsOfEpochs(epochs))
        except NotImplementedError:
            self._can_ask = False
            return set()
        unsure, now = set(), time.monotonic()
        for topic, partitions in reply.topics:
            for error, partition, epoch, end in partitions:
                place, log = (topic, partition), self._logs[topic, partition]
                if error or end < 0:
                    log.doubted_since = log.doubted_since or now
                    unsure.add(place)
                    continue
                log.doubted_since, log.ask_at = None, now + _ASK_EVERY_S
                parting = min([end, *(era.start for era in log.eras[1:] if era.epoch > epoch)])
                if parting < offsets[place]:
                    self.cut_back(place, parting, epoch)
        return unsure
