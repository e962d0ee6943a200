"""Keeps the ledger up with the reward and trajectory topics, and safe on a compacted topic.

The ledger is stored with the offsets that it has read to, in one transaction. So a learner that is
killed goes on from a whole ledger, and counts nothing twice.
"""

from typing import Self
from zipfile import BadZipFile

from disa.causal.ledger import Ledger
from disa_client.kafka.reader import Offsets, Reader
from disa_client.lookup import deal_under
from streams.errors import DisaError
from streams.kafka.writer import ExpiredError, Writer
from streams.learner.bookkeeper import Bookkeeper
from streams.models.live import LiveState
from streams.settings import Settings
from streams.stages import Stages

_PART_BYTES = 900_000


class LedgerTopic:
    def __init__(self, settings: Settings, parts: dict[bytes, bytes]) -> None:
        self._topic, self._parts = settings.topic("ledger"), len(parts)
        self._rewards = settings.topic("rewards")
        try:
            data = b"".join(parts[b"%d" % number] for number in range(len(parts)))
            self.books = Bookkeeper(Ledger.loads(data) if data else None)
        except (ValueError, KeyError, BadZipFile) as error:
            raise DisaError(
                f"{self._topic} holds no ledger that can be read: {error}. "
                "Deleting the topic has the learner count the rewards that are left anew"
            ) from None
        self._saved, self._resumed = self._mark(), False

    @classmethod
    async def open(cls, settings: Settings) -> Self:
        """Fence the earlier learner first."""
        parts: dict[bytes, bytes] = {}
        async with Reader.of(settings, {"ledger": 1}) as reader:
            async for messages in reader.read_to(await reader.ends()):
                parts |= {message.key or b"": message.value or b"" for message in messages}
        return cls(settings, {key: part for key, part in parts.items() if part})

    async def catch_up(self, reader: Reader, live: LiveState) -> None:
        """`reader` has the reward and trajectory topics."""
        books, ends = self.books, await reader.ends()
        await live.catch_up()
        stages = Stages(live.control.get("stages") or ())
        if not stages:
            reader.seek(ends)
        elif not self._resumed:
            await self._resume(reader)
        self._resumed = True
        async for messages in reader.read_to(ends):
            books.take_rewards([m.value for m in messages if m.topic == self._rewards], stages)
            books.take_trajectories([m.value for m in messages if m.topic != self._rewards], stages)
        positions = await reader.positions()
        for name, values in (("offsets", positions), ("epochs", reader.epochs(positions))):
            books.ledger.notes[name] = {"{}[{}]".format(*at): n for at, n in values.items()}
        books.ledger.notes["topic_ids"] = await _topic_ids(reader, ends)
        books.settle()
        books.follow(live.model)
        books.follow_limits(deal_under(live.control, live.settings.idle_deal))

    async def _resume(self, reader: Reader) -> None:
        """A topic that has been made again since is read from its start."""
        notes, firsts = self.books.ledger.notes, await reader.beginnings()
        ids, starts, epochs = await _topic_ids(reader, firsts), dict(firsts), {}
        for at, first in firsts.items():
            name, same = "{}[{}]".format(*at), notes.get("topic_ids", ids).get(at[0]) == ids[at[0]]
            if same and (offset := notes.get("offsets", {}).get(name, 0)) >= first:
                starts[at], epochs[at] = offset, notes.get("epochs", {}).get(name, -1)
        reader.resume(starts, epochs)

    async def save(self, writer: Writer) -> None:
        """`writer` must be transactional."""
        if (mark := self._mark()) == self._saved:
            return
        data = self.books.ledger.dumps()
        parts = [data[at : at + _PART_BYTES] for at in range(0, len(data), _PART_BYTES)]
        values = [*parts, *[None] * (self._parts - len(parts))]
        records = [(b"%d" % number, value) for number, value in enumerate(values)]
        try:
            await self._write(writer, records)
        except ExpiredError:
            await writer.renew()
            await self._write(writer, records)
        self._parts, self._saved = len(parts), mark

    async def _write(self, writer: Writer, records: list[tuple[bytes, bytes | None]]) -> None:
        async with writer.transaction():
            await writer.write([(self._topic, 0, records)])

    def _mark(self) -> str:
        ledger = self.books.ledger
        decided = ledger.changes, ledger.restrained, ledger.proven, list(ledger.recent)
        return f"{ledger.notes} {decided}"


async def _topic_ids(reader: Reader, places: Offsets) -> dict[str, int]:
    topics = sorted({topic for topic, _ in places})
    while (states := await reader.topic_states(topics)) is None:
        await reader.ends()  # which fails if Kafka stays away
    return {topic: states[topic].id if topic in states else 0 for topic in topics}
