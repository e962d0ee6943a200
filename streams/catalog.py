"""The catalogue: each item's category, from a file or a compacted topic (docs/sources.md)."""

import asyncio
import logging
from pathlib import Path
from typing import Any, Self

from disa_client.kafka.reader import Message, Reader
from streams.errors import DisaError
from streams.kafka.topics import source_partitions
from streams.messages.inputs import MAX_TEXT_BYTES, Refusal
from streams.serde.decoder import json_record
from streams.serde.values import BadValue, Locale, converter
from streams.settings import Settings

log = logging.getLogger(__name__)

_FIELDS = ("item_id", "category_id")


class Catalog:
    """Entering the context reads all of it. `categories` stays one and the same object."""

    def __init__(self, settings: Settings) -> None:
        self.categories: dict[str, str] = {}
        self._settings = settings
        self._reader: Reader | None = None
        self._items: dict[bytes | None, str] = {}
        """By the record's key, which is all that a tombstone has."""

    async def __aenter__(self) -> Self:
        if (topic := self._settings.catalog_topic) is not None:
            await self._read_topic(topic)
        else:
            self.categories |= read_catalog(self._settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._reader is not None:
            await self._reader.__aexit__()

    async def follow(self) -> None:
        """Takes up a topic's changes until it is cancelled."""
        while self._reader is not None:
            self._take(await self._reader.poll(60))
        await asyncio.Event().wait()

    async def _read_topic(self, topic: str) -> None:
        count = (await source_partitions(self._settings, [topic]))[topic]
        reader = Reader(self._settings, [(topic, partition) for partition in range(count)])
        self._reader = await reader.__aenter__()
        async for messages in reader.read_to(await reader.ends()):
            self._take(messages)

    def _take(self, messages: list[Message]) -> None:
        """A topic cannot be mended, so a bad record is logged and passed over."""
        faults = []
        for message in messages:
            if message.value is None:
                self.categories.pop(self._items.pop(message.key, ""), None)
                continue
            try:
                item, category = _entry(json_record(message.value), Locale())
            except (Refusal, BadValue) as fault:
                faults.append(f"{message.topic}[{message.partition}]@{message.offset}: {fault}")
            else:
                self._items[message.key] = item
                self.categories[item] = category
        if faults:
            log.warning("passed over %d record(s) of the catalog, as %r", len(faults), faults[0])


def read_catalog(settings: Settings) -> dict[str, str]:
    """As it is now. For a topic it runs an event loop of its own."""

    async def read() -> dict[str, str]:
        async with Catalog(settings) as catalog:
            return catalog.categories

    if settings.catalog_topic is not None:
        return asyncio.run(read())
    return {} if settings.catalog is None else _read_file(Path(settings.catalog))


def _read_file(path: Path) -> dict[str, str]:
    from streams.logs import LogFormat
    from streams.logs.records import open_records

    categories: dict[str, str] = {}
    with open_records(path, set(_FIELDS), LogFormat()) as records:
        for row in records.rows:
            try:
                if row.fault:
                    raise BadValue(row.fault.detail)
                record = json_record(row.text.encode(errors="surrogateescape"))
                item, category = _entry(record, records.locale)
                if categories.setdefault(item, category) != category:
                    raise BadValue(f"item {item!r} is in {categories[item]!r} too; keep one")
            except (Refusal, BadValue) as fault:
                raise DisaError(f"the catalog {path}, line {row.line}: {fault}") from None
    return categories


def _entry(record: dict[str, Any], locale: Locale) -> tuple[str, str]:
    texts = []
    for field in _FIELDS:
        value = record.get(field)
        if value in (None, "") or (value := converter(field, None, locale)(value)) is None:
            raise BadValue(f"{field} is missing")
        if len(str(value).encode()) > MAX_TEXT_BYTES:
            raise BadValue(f"{field} is over 256 bytes")
        texts.append(str(value))
    return texts[0], texts[1]
