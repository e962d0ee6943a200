"""`disa sources check`: a sample of each source's records, beside what they become.

It only reads, and joins no consumer group.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from pathlib import Path

from disa_client.kafka.reader import Message, Reader
from disa_client.wall_clock import now_ms
from streams.core.categories import fill_category
from streams.errors import DisaError
from streams.kafka.topics import source_partitions
from streams.logs import LogFormat
from streams.logs.mapped import open_mapped
from streams.messages.inputs import (
    IMPRESSION,
    NO_CATEGORY,
    NO_USER,
    PURCHASE,
    WHOLE_RECORD,
    Event,
    Part,
    Refusal,
)
from streams.messages.money_warnings import (
    BUYERS,
    CONFLICT,
    PRICE_TAKEN,
    UNKNOWN_AD,
    UNREADABLE_FIELD,
    UNSEEN_BUYERS,
    WITHOUT_USER,
    id_warnings,
    money_warnings,
)
from streams.serde.decoder import Decoded, Decoder, topic_position
from streams.serde.events import parse_screened
from streams.serde.framing import framed_value
from streams.settings import Settings
from streams.source_settings import source_name
from streams.terminal import printable

_SHOWN_CHARACTERS = 1_000
_SHOWN_EVENTS = 5
_SHOWN_CAUSES = 10


@dataclass
class SourceCheck:
    """What one source made of the sample of one topic or file."""

    title: str
    records: Counter[str] = field(default_factory=Counter)
    """Taken, skipped and refused. One with any refused part is refused."""
    events: int = 0
    examples: list[tuple[str, list[bytes]]] = field(default_factory=list)
    refusals: dict[str, tuple[int, str, str]] = field(default_factory=dict)
    """By field: how many, and the first one's detail and record."""
    money: Counter[str] = field(default_factory=Counter)
    sample: list[Event] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return bool(self.events) and not self.refusals

    def lines(self) -> Iterator[str]:
        total = self.records.total()
        shares = ", ".join(
            f"{self.records[way]:,} {way} ({self.records[way] / (total or 1):.1%})"
            for way in ("taken", "skipped", "refused")
        )
        yield self.title
        yield f"  {total:,} records: {shares}; {self.events:,} events"
        for record, events in self.examples:
            yield f"  record   {record}"
            yield from (f"    event  {event.decode()}" for event in events[:_SHOWN_EVENTS])
            if len(events) > _SHOWN_EVENTS:
                yield f"    and {len(events) - _SHOWN_EVENTS:,} more"
        for count, detail, record in sorted(self.refusals.values(), reverse=True)[:_SHOWN_CAUSES]:
            yield f"  refused  {count:,} like this: {detail}"
            yield f"    record {record}"
        yield from (f"  warning: {text}" for text in money_warnings(self.money))
        if flawed := next((e for e in self.sample if UNREADABLE_FIELD in e.doubts), None):
            yield f"    event  {(flawed.raw or b'').decode()[:_SHOWN_CHARACTERS]}"
        if not self.events and not self.refusals:
            yield "  It takes no record: check where and explode." if total else "  It is empty."


@dataclass(frozen=True)
class Checker:
    settings: Settings
    catalog: Mapping[str, str]
    sample: int
    show: int

    def topic(self, topic: str) -> Iterator[SourceCheck]:
        """The newest records, since they are the likest to those to come."""
        decoder, now = Decoder.of_topic(self.settings, topic), now_ms()
        records = []
        for m in asyncio.run(self._newest(topic)):
            position = topic_position(topic, m.partition, m.offset)
            raw = framed_value(m)
            records.append(Decoded(m.offset, raw, decoder.decode_blocking(raw, position, now, m)))
        return self._checks(decoder, topic, records)

    def file(self, path: Path, log_format: LogFormat) -> Iterator[SourceCheck]:
        with open_mapped(self.settings, str(path), log_format, now_ms()) as file:
            return self._checks(file.decoder, str(path), list(islice(file.records, self.sample)))

    async def _newest(self, topic: str) -> list[Message]:
        count = (await source_partitions(self.settings, [topic]))[topic]
        async with Reader(self.settings, [(topic, number) for number in range(count)]) as reader:
            firsts, ends = await reader.beginnings(), await reader.ends()
            reader.seek({at: max(firsts[at], end - self.sample) for at, end in ends.items()})
            messages = [m async for some in reader.read_to(ends) for m in some]
        return sorted(messages, key=lambda message: message.timestamp)[-self.sample :]

    def _checks(
        self, decoder: Decoder, place: str, records: list[Decoded]
    ) -> Iterator[SourceCheck]:
        for mapping in decoder.mappings:
            number = self.settings.source.index(mapping.source) + 1
            check = SourceCheck(source_name(number, mapping.source.kind, place))
            seen: dict[tuple[str, ...], object] = {}
            for record in records:
                own = (WHOLE_RECORD, mapping.name)
                parts = [part for part in record.parts if part.name.partition("[")[0] in own]
                faults = [f for part in parts if (f := self._fault(part, check, seen))]
                check.records["refused" if faults else "taken" if parts else "skipped"] += 1
                check.events += len(parts) - len(faults)
                if parts and not faults and len(check.examples) < self.show:
                    check.examples.append((_shown(decoder, record), [p.event for p in parts]))
                for detail in faults:
                    cause = detail.split()[0].rstrip(":")
                    known = check.refusals.get(cause) or (0, detail, _shown(decoder, record))
                    check.refusals[cause] = known[0] + 1, known[1], known[2]
            yield check

    def _fault(
        self, part: Part, check: SourceCheck, seen: dict[tuple[str, ...], object]
    ) -> str | None:
        """Why a worker would refuse it, whenever it came. It counts the warnings on the way."""
        if part.refusal is not None or part.kind is None:
            return part.refusal.detail if part.refusal else None
        event = parse_screened(part.kind, part.event)
        try:
            if event.category_id == NO_CATEGORY:
                fill_category(event, self.catalog)
        except Refusal as refusal:
            return f"{refusal.detail}; map fields.category_id, or list the item in the catalog"
        money = check.money
        money.update(event.doubts)
        if event.kind > IMPRESSION:
            identity = event.user_id, event.order, event.line
            money[CONFLICT] += seen.setdefault(identity, event.amount) != event.amount
            money[PRICE_TAKEN] += event.kind == PURCHASE and event.amount is None
            money[WITHOUT_USER] += event.user_id == NO_USER
        check.sample.append(event)
        return None


def files_to_check(settings: Settings, given: list[Path]) -> list[Path]:
    """Those given, or else each source's first match in the working folder."""
    if not settings.source:
        raise DisaError("the settings have no [[source]]: give --config (see docs/sources.md)")
    if given:
        return given
    here, found = sorted(path for path in Path().iterdir() if path.is_file()), []
    for source in settings.source:
        matches = [path for path in here if source.takes_file(path)]
        if not matches and source.topic is None:
            raise DisaError(f"no file in this folder matches {source.files}: name one to check")
        found += matches[:1]
    return list(dict.fromkeys(found))


def check_lines(checks: list[SourceCheck]) -> Iterator[str]:
    for check in checks:
        yield from map(printable, check.lines())
        yield ""
    counts = _overlap([event for check in checks for event in check.sample])
    yield from (f"warning: {text}" for text in id_warnings(counts))
    failed = sum(not check.passed for check in checks)
    yield f"{failed} of {len(checks)} refused records or gave no event." if failed else "All pass."


def _overlap(events: list[Event]) -> Counter[str]:
    """As a worker would count. Samples of two topics differ in span, so it keeps to the ads'."""
    shown = [event for event in events if event.kind == IMPRESSION]
    since = min((event.ts for event in shown), default=inf)
    orders = [e for e in events if e.kind == PURCHASE and e.user_id and e.ts >= since]
    viewers, ads = {e.user_id for e in shown}, {e.id for e in shown}
    own_ads, buyers = {(e.user_id, e.id) for e in shown}, {e.user_id for e in orders}
    strangers = sum(e.names in ads and (e.user_id, e.names) not in own_ads for e in orders)
    counts = {BUYERS: len(buyers), UNSEEN_BUYERS: len(buyers - viewers), UNKNOWN_AD: strangers}
    return Counter(counts | {"attributed:purchase": len(orders)})


def _shown(decoder: Decoder, record: Decoded) -> str:
    text = (record.raw or b"").decode(errors="replace")
    with suppress(Refusal):
        text = json.dumps(decoder.read(record.raw or b""), ensure_ascii=False, default=str)
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}…"
