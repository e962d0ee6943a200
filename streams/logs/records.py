"""A file's rows as records for a mapping: each row's text is what a topic would hold."""

import binascii
import io
import tempfile
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from streams.logs.errors import BadRow, LogError
from streams.logs.files import Text, open_file
from streams.logs.jsonl import is_json
from streams.logs.options import LogFormat
from streams.logs.parquet_values import as_json, paths_to, pruned, read_values
from streams.logs.rows import Row
from streams.logs.tabular.cells import ABSENT, read_id
from streams.logs.tabular.delimited import named_rows
from streams.logs.tabular.lines import Line
from streams.messages.inputs import MAX_SOURCE_BYTES, Refusal
from streams.serde.expressions import EVERY_FIELD
from streams.serde.values import BadValue, Locale

_FLAT_OPTIONS = ("columns", "kinds", "format", "date_format")


class Records(NamedTuple):
    rows: Iterator[Row]
    locale: Locale
    ignores: tuple[str, ...]


@contextmanager
def open_records(
    path: Path,
    names: set[str],
    log_format: LogFormat,
    fields: set[str] | None = None,
    *,
    framed: bool = False,
) -> Iterator[Records]:
    """`names` find a table's header. Of a binary file, only these `fields` are read.

    With `framed`, a line of text is a record in Base64.
    """
    fields = names | (fields or set())
    comma = log_format.decimal == ","
    # As on a topic, a time without a zone is refused, unless an option or a table's custom says.
    of_topic = Locale(None if log_format.zone is UTC else log_format.zone, comma)
    binary = (*_FLAT_OPTIONS, "encoding")
    with (
        tempfile.TemporaryDirectory(prefix="disa-") as folder,
        open_file(path, Path(folder), log_format.encoding, MAX_SOURCE_BYTES) as content,
    ):
        if isinstance(content, Path):
            values = read_values(
                content, paths_to(content, fields, whole_columns=EVERY_FIELD in fields)
            )
            rows = (Row(n, as_json(row)) for n, row in enumerate(values, 1))
            yield Records(rows, Locale(log_format.zone, comma), binary)
        elif not isinstance(content, Text):
            yield Records(_avro_rows(content, fields), of_topic, binary)
        elif not content.sample or is_json(content.sample):
            yield Records(_lines(chain(*content)), of_topic, _FLAT_OPTIONS)
        elif framed:
            yield Records(map(_from_base64, _lines(chain(*content))), of_topic, _FLAT_OPTIONS)
        else:
            locale = Locale(log_format.zone, comma, _read_id)
            yield Records(_table_rows(content, names), locale, _FLAT_OPTIONS)


def _lines(lines: Iterator[Line]) -> Iterator[Row]:
    return (line.as_row() for line in lines if line.too_long or line.text.strip())


def _from_base64(row: Row) -> Row:
    try:
        raw = b64decode(row.text.strip().encode(errors="replace"), validate=True)
    except binascii.Error:
        return row._replace(fault=row.fault or BadRow("the line is not a record in Base64"))
    return row._replace(text=raw.decode(errors="surrogateescape"))


def _avro_rows(stream: io.BufferedIOBase, fields: set[str]) -> Iterator[Row]:
    from streams.logs.avro_files import container_records

    number = 0
    try:
        for number, record in enumerate(container_records(stream), 1):
            yield Row(number, as_json(record if EVERY_FIELD in fields else pruned(record, fields)))
    except Refusal as refusal:
        raise LogError(f"after record {number}: {refusal.detail}.") from None
    except Exception as error:  # on damaged bytes, the parser raises errors of many types
        raise LogError(f"cannot be read as Avro ({error!r}).") from error


def _table_rows(text: Text, names: set[str]) -> Iterator[Row]:
    header, rows = named_rows(*text, names)
    for row in rows:
        cells = (None if (bare := cell.strip()) in ABSENT else bare for cell in row.cells)
        yield row if row.fault else Row(row.line, as_json(dict(zip(header, cells, strict=False))))


def _read_id(text: str) -> str | None:
    try:
        return read_id("", text)
    except BadRow as fault:
        raise BadValue(fault.detail.removeprefix(": ")) from None
