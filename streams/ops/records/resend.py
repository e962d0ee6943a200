"""`disa resend`: mended dead letters go back to the input topics.

Every letter is checked as a worker would check it before any is sent. Sending one twice does no
harm, since the second is a duplicate.
"""

from base64 import b64decode
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import MsgspecError, Raw, Struct, json

from streams.errors import DisaError
from streams.kafka.topics import partition_counts
from streams.kafka.writer import Writer
from streams.messages.inputs import KINDS, TOPIC_ROLES, Refusal
from streams.ops.health.report import Report
from streams.ops.records.entries import as_object
from streams.serde.events import parse
from streams.settings import Settings

_TEXT_BYTES = 1024


class _Letter(Struct):
    reason: str
    kind: str | None = None
    text: str | None = None
    bytes: str | None = None
    truncated: bool = False
    event: Raw = Raw()


class Mended(NamedTuple):
    kind: str
    value: bytes


def check_letters(
    lines: Iterable[bytes], settings: Settings, report: Report
) -> tuple[list[Mended], list[str]]:
    """The events that a worker would accept now, and what is wrong with each other line."""
    marks = [row.watermark for row in report.partitions if row.watermark is not None]
    late_before_ms = min(marks) - settings.window_ms if marks else 0
    mended, faults = [], []
    for number, text in enumerate(lines, 1):
        if not text.strip():
            continue
        try:
            event = _mended(json.decode(text.removeprefix(BOM_UTF8), type=_Letter))
            if parse(event.kind, event.value, report.ts).ts < late_before_ms:
                raise Refusal("late", "ts is over a window behind the watermark")
            mended.append(event)
        except Refusal as refusal:
            faults.append(f"line {number}: would be refused as {refusal}")
        except DisaError as error:
            faults.append(f"line {number}: {error}")
        except (MsgspecError, ValueError, RecursionError) as error:
            faults.append(f"line {number}: not a dead letter: {error}")
    return mended, faults


def _mended(letter: _Letter) -> Mended:
    """`event` wins over an edited `text`, which wins over the original `bytes`."""
    original = b64decode(letter.bytes or "", validate=True)
    if letter.event and bytes(letter.event) != b"null":
        value = bytes(letter.event)
    elif letter.text not in (None, original[:_TEXT_BYTES].decode(errors="replace")):
        value = (letter.text or "").encode()
    elif letter.truncated:
        raise DisaError("the record was cut off at 256 KiB: give the mended one as `event`")
    else:
        value = original
    kind = letter.kind or (as_object(value) or {}).get("type")
    if kind not in KINDS:
        raise DisaError(f"set `kind` to one of {', '.join(KINDS)}")
    return Mended(str(kind), value)


async def send(events: list[Mended], settings: Settings) -> None:
    by_role: dict[str, list[tuple[None, bytes]]] = defaultdict(list)
    for event in events:
        by_role[TOPIC_ROLES[event.kind]].append((None, event.value))
    await partition_counts(settings, by_role)
    async with Writer(settings) as writer:
        await writer.write([(settings.topic(role), 0, values) for role, values in by_role.items()])
