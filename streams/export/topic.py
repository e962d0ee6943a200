"""Exports the trajectory topic. Offsets are committed with the files, in the manifest."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from disa.method_table import method_of
from disa.model import Model
from disa.records import is_crowds
from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Message, Offsets, Reader
from streams.errors import DisaError
from streams.export.exporter import Exporter
from streams.kafka.control import follow_forgotten
from streams.messages.forgotten import Forgotten
from streams.models.files import misfit
from streams.models.history import read_history
from streams.process.lifecycle import stop_signal
from streams.settings import Settings
from streams.trajectories.manifest import Manifest, Shaping
from streams.trajectories.sources import message_place, parse_record

log = logging.getLogger(__name__)

_POLL_S = 0.25


async def newest_model(settings: Settings) -> Model | None:
    """The model that workers serve."""
    return next((await read_history(settings)).usable(), None)


async def export_topic(
    exporter: Exporter,
    settings: Settings,
    every_s: float | None,
    committed: Callable[[Manifest], None],
) -> None:
    """Up to the topic's present end or, given `every_s`, until SIGTERM or SIGINT."""
    async with (
        Reader.of(settings, await partition_counts(settings, ["trajectories"])) as reader,
        follow_forgotten(settings) as forgotten,
    ):
        run = _Run(reader, exporter, settings, committed, forgotten)
        await run.resume()
        if every_s is None:
            async for messages in reader.read_to(await reader.ends()):
                await run.take(messages)
        else:
            await run.follow(every_s, stop_signal())
        await run.commit()


@dataclass
class _Run:
    _reader: Reader
    _exporter: Exporter
    _settings: Settings
    _committed: Callable[[Manifest], None]
    _forgotten: Callable[[], Awaitable[Forgotten]]
    _saved: Offsets = field(default_factory=dict)
    _saved_parts: int | None = None

    async def resume(self) -> None:
        topic, offsets = self._settings.topic("trajectories"), self._exporter.manifest.offsets or {}
        saved = {(topic, partition): offset for partition, offset in offsets.items()}
        self._saved = await self._reader.beginnings() | saved
        await self._require_unbroken()
        epochs = self._exporter.manifest.epochs or {}
        self._reader.resume(self._saved, {(topic, at): epoch for at, epoch in epochs.items()})

    async def take(self, messages: list[Message]) -> None:
        if not messages:
            return
        forgotten = await self._forgotten()
        for message in messages:
            place = message_place(message)
            try:
                record = parse_record(message.value, place)
            except DisaError as error:
                self._exporter.refuse(str(error))
                continue
            if forgotten.covers_trajectory(record) or is_crowds(record):
                self._exporter.manifest.counts.filtered_out += 1
            else:
                self._exporter.add(record, place)

    async def follow(self, every_s: float, stop: asyncio.Event) -> None:
        """Commits when it has caught up, whenever a part is full, and every `every_s`."""
        manifest, due_s = self._exporter.manifest, time.monotonic() + every_s
        backlog: Offsets | None = await self._reader.ends()
        while not stop.is_set():
            parts = manifest.parts
            await self.take(await self._reader.poll(min(_POLL_S, every_s)))
            at = await self._reader.positions()
            if backlog and all(at[partition] >= end for partition, end in backlog.items()):
                backlog, due_s = None, 0
            if manifest.parts > parts or time.monotonic() >= due_s:
                await self._look_for_first_model()
                await self.commit()
                due_s = time.monotonic() + every_s

    async def commit(self) -> None:
        """Call it between polls: the reader's positions are then just after what was taken."""
        await self._require_unbroken()
        self._exporter.flush()
        manifest, positions = self._exporter.manifest, await self._reader.positions()
        if (positions, manifest.parts) != (self._saved, self._saved_parts):
            manifest.offsets = {partition: at for (_, partition), at in sorted(positions.items())}
            manifest.epochs = {at[1]: e for at, e in sorted(self._reader.epochs(positions).items())}
            self._exporter.commit()
            self._saved, self._saved_parts = positions, manifest.parts
            self._committed(manifest)

    async def _look_for_first_model(self) -> None:
        if self._exporter.model is None and (model := await newest_model(self._settings)):
            shaping = self._exporter.manifest.settings
            if problem := misfit(model, self._settings) or _other_rewards(model, shaping):
                log.warning("%s, so the export goes on without a model", problem)
            else:
                self._exporter.adopt(model)

    async def _require_unbroken(self) -> None:
        """The reader would jump over a gap in silence."""
        firsts, ends = await self._reader.beginnings(), await self._reader.ends()
        for partition, offset in self._saved.items():
            if offset > ends.get(partition, -1) and not self._reader.cuts:
                cause = "is past its end: the topic was made anew, or this is another Kafka"
            elif offset < firsts[partition]:
                cause = f"is gone: the records before {firsts[partition]} have been deleted"
            else:
                continue
            raise DisaError(
                f"the export's offset {offset} in {partition[0]} partition {partition[1]} {cause}. "
                "What was exported is kept; go on with a new --out"
            )


def _other_rewards(model: Model, shaping: Shaping) -> str | None:
    """The rows so far and those to come must have their rewards in the same unit."""
    if model.features.rules.per_price == method_of(shaping.recipe).recipe.per_price:
        return None
    return f"model {model.version} has recipe = {model.recipe!r}, not {shaping.recipe!r}"
