"""JSON Lines: one event a line, with its `type`."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from streams.logs.errors import BadRow, LogError
from streams.logs.options import ID_FIELDS, LogFormat, fold_kind
from streams.logs.rows import Draft, Row, RowSource, positional_id
from streams.logs.tabular.cells import read_id
from streams.logs.tabular.lines import Line
from streams.logs.tabular.times import TimeReader, as_event_ts

# Values stay as they were written, so that no digit of an id passes through a float.
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_EPOCH_TIMES = TimeReader(LogFormat())
_FLOAT = re.compile(rb"-?[0-9]+[.eE]")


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
        try:
            values = _decode_object(row.text.strip())
        except UnicodeError as error:
            raise BadRow("the row is not UTF-8; see --encoding") from error
        except (msgspec.DecodeError, RecursionError) as error:
            raise BadRow(f"not a JSON object: {error}") from error
        word = fold_kind(_text(values, "type") or "")
        if not word:
            raise BadRow("type is missing")
        kind = log_format.kinds.get(word)
        if kind is None or (kind == "request" and not requests):
            return [Draft(kind or word)]
        return [Draft(kind, _fields(values, times, position))]

    return RowSource((line.as_row() for line in lines if line.too_long or line.text.strip()), read)


def _fields(values: dict[str, msgspec.Raw], times: TimeReader, position: int) -> dict[str, object]:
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
    if is_string or not has_id:
        ts_ms = (
            times.read_ms(time.strip()) if is_string else _EPOCH_TIMES.read_ms(repr(float(time)))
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
