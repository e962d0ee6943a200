"""A file that sources name, read through their mappings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from streams.logs.options import LogFormat
from streams.logs.records import open_records
from streams.messages.inputs import WHOLE_RECORD, Part, Refusal
from streams.serde.decoder import Decoded, Decoder
from streams.settings import Settings


class MappedFile(NamedTuple):
    decoder: Decoder
    records: Iterator[Decoded]
    """A record's offset is its line."""
    ignores: tuple[str, ...]


@contextmanager
def open_mapped(
    settings: Settings, name: str, log_format: LogFormat, now_ms: int
) -> Iterator[MappedFile]:
    plain = Decoder.of_file(settings, name)
    framed = plain.format != "json"
    with open_records(
        Path(name), plain.names_read, log_format, plain.fields_read, framed=framed
    ) as file:
        decoder = Decoder.of_file(settings, name, file.locale)

        def records() -> Iterator[Decoded]:
            for row in file.rows:
                raw = row.text.encode(errors="surrogateescape")
                if row.fault is None:
                    parts = decoder.decode_row(raw, name, row.line, now_ms)
                else:
                    large = row.fault.reason == "too_large"
                    refusal = Refusal("too_large" if large else "malformed", row.fault.detail)
                    parts = [Part(None, WHOLE_RECORD, refusal=refusal)]
                yield Decoded(row.line, raw, parts)

        yield MappedFile(decoder, records(), file.ignores)
