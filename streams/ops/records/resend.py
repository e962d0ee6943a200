"""`disa resend`: mended dead letters go back to the input topics.

Every letter is checked as a worker would check it before any is sent. Sending one twice does no
harm, since the second is a duplicate. What a mapping refused goes through the mapping as it is
now, and only the part that was refused is sent, in the flat form.
"""

from base64 import b64decode
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial
from typing import NamedTuple

from msgspec import MsgspecError, Raw, Struct, field, json

from disa_client.kafka.admin import partition_counts
from streams.core.categories import fill_category
from streams.errors import DisaError
from streams.fields import MONEY_KINDS
from streams.kafka.inputs import require_flat
from streams.kafka.writer import Writer
from streams.messages.inputs import KINDS, NO_CATEGORY, TOPIC_ROLES, WHOLE_RECORD, Part, Refusal
from streams.ops.health.report import Report
from streams.ops.records.entries import as_object
from streams.serde.decoder import Decoder, topic_position
from streams.serde.events import parse
from streams.settings import Settings

_TEXT_BYTES = 1024


class _Source(Struct):
    topic: str | None = None
    partition: int = 0
    offset: int = 0
    file: str = ""
    line: int = 0
    part: str | None = None


class _Letter(Struct):
    reason: str
    source: _Source = field(default_factory=_Source)
    kind: str | None = None
    text: str | None = None
    bytes: str | None = None
    truncated: bool = False
    event: Raw = Raw()


class Mended(NamedTuple):
    kind: str
    value: bytes


class _Remapper:
    def __init__(self, settings: Settings, now_ms: int) -> None:
        self._of_topic = cache(partial(Decoder.of_topic, settings))
        self._of_file = cache(partial(Decoder.of_file, settings))
        self._now_ms = now_ms

    def events(self, source: _Source, raw: bytes) -> list[Mended]:
        """Of the part that the letter names: one element, one source's events, or all."""
        parts = [
            part
            for part in self._parts(source, raw)
            if WHOLE_RECORD in (source.part, part.name)
            or source.part in (part.name, part.name.partition("[")[0])
            or part.name == (source.part or "").partition("[")[0]
        ]
        if not parts:
            raise DisaError(f"no source gives {source.part} for this record now")
        for part in parts:
            if part.refusal is not None:
                raise part.refusal
        return [Mended(part.kind or "", part.event) for part in parts]

    def _parts(self, source: _Source, raw: bytes) -> list[Part]:
        if source.topic is None:
            return self._of_file(source.file).decode_row(
                raw, source.file, source.line, self._now_ms
            )
        decoder = self._of_topic(source.topic)
        if decoder.reads_envelope and "_kafka" not in (as_object(raw) or {}):
            raise DisaError(
                "its mapping reads _kafka, which a letter lacks: add that to the record in `text`, "
                "or give the mended one as `event`"
            )
        position = topic_position(source.topic, source.partition, source.offset)
        return decoder.decode_blocking(raw, position, self._now_ms)


def check_letters(
    lines: Iterable[bytes],
    settings: Settings,
    report: Report,
    catalog: Mapping[str, str] | None = None,
) -> tuple[list[Mended], list[str]]:
    """The events that a worker would accept now, and what is wrong with each other line."""
    marks = [row.watermark for row in report.partitions if row.watermark is not None]
    watermark = min(marks, default=0)
    mended, faults, remapper = [], [], _Remapper(settings, report.ts)
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            events = _mended(json.decode(text.removeprefix(BOM_UTF8), type=_Letter), remapper)
            for event in events:
                parsed = parse(event.kind, event.value, report.ts)
                if event.kind in MONEY_KINDS and parsed.ts < watermark - settings.money_memory_ms:
                    raise Refusal("late", "ts is over money_memory_s behind the watermark")
                if event.kind not in MONEY_KINDS and parsed.ts < watermark - settings.window_ms:
                    raise Refusal("late", "ts is over a window behind the watermark")
                if parsed.category_id == NO_CATEGORY:
                    fill_category(parsed, catalog or {})
                if not settings.reads(event.kind):
                    raise DisaError(f"this deployment does not read {TOPIC_ROLES[event.kind]}")
            mended += events
        except Refusal as refusal:
            faults.append(f"line {number}: would be refused as {refusal}")
        except DisaError as error:
            faults.append(f"line {number}: {error}")
        except (MsgspecError, ValueError, RecursionError) as error:
            faults.append(f"line {number}: not a dead letter: {error}")
    return mended, faults


def _mended(letter: _Letter, remapper: _Remapper) -> list[Mended]:
    """`event` wins over an edited `text`, which wins over the original `bytes`."""
    original = b64decode(letter.bytes or "", validate=True)
    if flat := bool(letter.event) and bytes(letter.event) != b"null":
        value = bytes(letter.event)
    elif letter.text not in (None, original[:_TEXT_BYTES].decode(errors="replace")):
        value = (letter.text or "").encode()
    elif letter.truncated:
        raise DisaError("the record was cut off at 256 KiB: give the mended one as `event`")
    else:
        value = original
    if letter.source.part is not None and not flat:
        return remapper.events(letter.source, value)
    kind = letter.kind or (as_object(value) or {}).get("type")
    if kind not in KINDS:
        raise DisaError(f"set `kind` to one of {', '.join(KINDS)}")
    return [Mended(str(kind), value)]


async def send(events: list[Mended], settings: Settings) -> None:
    by_role: dict[str, list[tuple[None, bytes]]] = defaultdict(list)
    for event in events:
        by_role[TOPIC_ROLES[event.kind]].append((None, event.value))
    require_flat(settings, by_role)
    await partition_counts(settings, by_role)
    async with Writer(settings) as writer:
        await writer.write([(settings.topic(role), 0, values) for role, values in by_role.items()])
