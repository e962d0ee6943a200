"""JSON Lines: one event a line, with its `type`."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from streams.fields import DISPENSABLE, ID_FIELDS, KIND_FIELDS
from streams.logs.errors import BadRow, LogError
from streams.logs.options import LogFormat, fold_kind
from streams.logs.rows import Draft, Row, RowSource, positional_id
from streams.logs.tabular.cells import read_id
from streams.logs.tabular.lines import Line
from streams.logs.tabular.times import TimeReader
from streams.serde.flawed_json import without_flaws
from streams.serde.times import as_event_ts

# Values stay as they were written, so that no digit of an id passes through a float.
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_EPOCH_TIMES = TimeReader(LogFormat())
_FLOAT = re.compile(rb"-?[0-9]+[.eE]")
_EXPONENT = re.compile("[eE]")
_DIGITS_OF_A_DATE = len("20130606000104")


def is_json(sample: Sequence[Line]) -> bool:
    """Tell JSON Lines from a table. One JSON document spread over a file is neither."""
    texts = [text for line in sample if (text := line.text.strip())]
    objects = sum(text.startswith("{") for text in texts)
    if texts[0] == "[" or texts[0] == "{" or (texts[0].startswith("[{") and not objects):
        raise LogError(
            "this is a JSON document, not JSON Lines. Write one event on each line, "
            "as `jq -c '.[]'` does for an array."
        )
    return texts[0].startswith('{"') or 2 * objects >= len(texts) or _has_event(texts)


def _has_event(texts: Sequence[str]) -> bool:
    return any(text.startswith("{") and text.endswith("}") and '"type"' in text for text in texts)


def json_source(lines: Iterator[Line], log_format: LogFormat, requests: bool) -> RowSource:
    """Return the rows of a JSON Lines file."""
    times = TimeReader(log_format)

    def read(row: Row, position: int) -> list[Draft]:
        values, flaws = _values(row.text.strip())
        word = fold_kind(_text(values, "type") or "")
        if not word:
            raise BadRow("type is missing")
        kind = log_format.kinds.get(word)
        if kind is None or log_format.skips(kind, requests):
            return [Draft(kind or word)]
        for name in KIND_FIELDS[kind] if flaws else ():
            if (flaw := flaws.get(f"$.{name}")) and name not in DISPENSABLE[kind]:
                raise BadRow(f"{name} {flaw}" + "; see --encoding" * ("UTF-8" in flaw))
        return [Draft(kind, _fields(values, times, position, bool(log_format.date_format)))]

    rows = (line.as_row() for line in lines if line.too_long or line.text.strip())
    return RowSource(rows, read, ("columns", "decimal"))


def _values(text: str) -> tuple[dict[str, msgspec.Raw], dict[str, str]]:
    """Return the fields, and by path the flaws, which matter only in a field that is used."""
    try:
        return _decode_object(text), {}
    except (UnicodeError, msgspec.DecodeError, RecursionError) as error:
        cleaned = without_flaws(text.encode(errors="surrogateescape"))
        if cleaned is not None and cleaned[0].startswith(b"{"):
            return _decode_object(cleaned[0]), cleaned[1]
        if isinstance(error, UnicodeError):
            raise BadRow("the row is not UTF-8; see --encoding") from error
        raise BadRow(f"not a JSON object: {error}") from error


def _fields(
    values: dict[str, msgspec.Raw], times: TimeReader, position: int, has_date_format: bool
) -> dict[str, object]:
    fields: dict[str, object] = {name: value for name, value in values.items() if name != "type"}
    for name in ID_FIELDS:
        if name in values and _FLOAT.match(values[name]):
            text = bytes(values[name]).decode()
            if (whole := read_id(name, text)) != text:
                fields[name] = whole
    time = _text(values, "ts")
    if time is None:
        raise BadRow("ts is missing")
    is_string = bytes(values["ts"]).startswith(b'"')
    has_id = bytes(values.get("id", b"null")) != b"null"
    as_written = is_string or (has_date_format and not _EXPONENT.search(time))
    as_written = as_written or (len(time) >= _DIGITS_OF_A_DATE and time.isdecimal())
    if as_written or not has_id:
        ts_ms = (
            times.read_ms(time.strip()) if as_written else _EPOCH_TIMES.read_ms(repr(float(time)))
        )
        fields["ts"] = as_event_ts(ts_ms)
        if not has_id:
            fields["id"] = positional_id(position, ts_ms)
    return fields


def _text(values: dict[str, msgspec.Raw], name: str) -> str | None:
    """Return a string's content, or a number as it was written."""
    written = bytes(values.get(name, b"null"))
    if written == b"null":
        return None
    if written[:1] in b"-0123456789":
        return written.decode()
    try:
        return msgspec.json.decode(written, type=str)
    except msgspec.DecodeError as error:
        raise BadRow(f"{name} is neither a string nor a number") from error
