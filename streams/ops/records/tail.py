"""`disa tail`: readable lines on a terminal, JSON Lines in a pipe."""

import asyncio
import shutil
import sys
from collections.abc import AsyncIterator, Iterator
from operator import attrgetter

from msgspec import Raw, json

from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Message, Reader
from streams.messages.inputs import TOPIC_ROLES
from streams.messages.outputs import OUTPUTS, encode
from streams.ops.records.entries import Filter, TailEntry, TailTotals, as_object, line
from streams.process.lifecycle import stop_signal, until_first
from streams.settings import Settings

_INPUTS = list(TOPIC_ROLES.values())
_SORTED_ENTRIES = 20_000
_CLEAR_LINE = "\r\x1b[K"


class _Printer:
    """A terminal has the totals as its last line; beside a pipe they go to standard error."""

    def __init__(self, roles: list[str], scenario: str | None) -> None:
        self.totals = TailTotals(roles)
        self._scenario = scenario
        self._mixed = len(roles) > 1
        self._terminal = sys.stdout.isatty()

    def show(self, entries: list[TailEntry]) -> None:
        for entry in entries:
            self.totals.add(entry)
        if self._terminal:
            lines = "".join(line(entry, self._scenario) + "\n" for entry in entries)
            footer = str(self.totals)[: shutil.get_terminal_size().columns - 1]
            sys.stdout.write(_CLEAR_LINE + lines + footer)
        else:
            sys.stdout.buffer.writelines(self._json(entry) + b"\n" for entry in entries)
        sys.stdout.flush()

    def _json(self, entry: TailEntry) -> bytes:
        message = json.format(entry.value, indent=-1)  # one line, and every digit as it came
        if not self._mixed:
            return message
        return encode({"topic": entry.role, "written": entry.written_ms, "message": Raw(message)})

    def close(self) -> None:
        if self._terminal:
            print(f"{_CLEAR_LINE}{self.totals}")
        else:
            print(self.totals, file=sys.stderr)


class Tail:
    def __init__(self, settings: Settings, role: str | None, wanted: Filter) -> None:
        """With no role it reads the outputs, and those inputs that it may."""
        self._settings = settings
        self._needed, self._optional = ([role], []) if role else (list(OUTPUTS), _INPUTS)
        self._wanted = wanted
        self._printer = _Printer([*self._optional, *self._needed], wanted.scenario)
        self._roles = {settings.topic(r): r for r in [*self._optional, *self._needed]}

    async def run(self, since_ms: int, *, follow: bool) -> None:
        """Until the end of the topics, or if it follows, until SIGINT or SIGTERM."""
        await until_first(stop_signal().wait(), self._print(since_ms, follow=follow))
        self._printer.close()

    async def _print(self, since_ms: int, *, follow: bool) -> None:
        counts = await partition_counts(self._settings, self._needed, self._optional)
        async with Reader.of(self._settings, counts) as reader:
            reader.seek(await reader.offsets_at(since_ms))
            async for entries in self._backlog(reader):
                self._show(entries)
            while follow:
                self._show(list(self._entries(await reader.poll(60))))
                await asyncio.sleep(0)

    async def _backlog(self, reader: Reader) -> AsyncIterator[list[TailEntry]]:
        """Gathered, so that the topics and partitions can be put in order of time."""
        held: list[TailEntry] = []
        size = 0
        async for messages in reader.read_to(await reader.ends()):
            for entry in self._entries(messages):
                held.append(entry)
                size += 1 + len(entry.value) // 1_000
            if size >= _SORTED_ENTRIES:
                yield held
                held, size = [], 0
            await asyncio.sleep(0)
        yield held

    def _show(self, entries: list[TailEntry]) -> None:
        self._printer.show(sorted(entries, key=attrgetter("written_ms")))

    def _entries(self, messages: list[Message]) -> Iterator[TailEntry]:
        for message in messages:
            role, fields = self._roles[message.topic], as_object(message.value)
            if fields is None or message.value is None:
                # A broken input comes back as a dead letter.
                self._printer.totals.unreadable += role in OUTPUTS and message.value is not None
                continue
            entry = TailEntry(role, message.timestamp, message.value, fields)
            if self._wanted.passes(entry):
                yield entry
