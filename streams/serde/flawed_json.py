"""JSON whose flaws are confined to single values, so that they matter only where they are read.

Producers cut text in the middle of a character, and write NaN. The quick parser refuses such a
record whole, even for a value that it was going to pass over. The standard library's does not.
"""

import json
import re
from contextlib import suppress
from typing import Any

import msgspec

from streams.messages.inputs import Refusal
from streams.serde.limits import check_json

_SURROGATE = re.compile("[\ud800-\udfff]")
_QUICK_ERRORS = (msgspec.DecodeError, UnicodeError)


def read_json(raw: bytes) -> Any:
    """Flawed text comes back with surrogates. Raises `ValueError` or `RecursionError`."""
    try:
        return msgspec.json.decode(raw)
    except _QUICK_ERRORS:
        return json.loads(raw.decode("utf-8-sig", "surrogateescape"), strict=False)


def json_value(raw: bytes) -> Any:
    """As `read_json`, within the limits. Raises `Refusal`."""
    check_json(raw)
    try:
        return read_json(raw)
    except ValueError as error:
        raise Refusal("malformed", f"the record is not JSON ({error})") from None


def without_flaws(raw: bytes) -> tuple[bytes, dict[str, str]] | None:
    """The record with `{}` for each flawed value, and by path what was wrong with them.

    No field of an event takes an object, so a flaw in one that is used is still refused. Numbers
    keep their digits. Gives None for what is not JSON at all.
    """
    flaws: dict[str, str] = {}

    def clean(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            keys = [key for key in value if not _SURROGATE.search(key)]
            return {key: clean(value[key], f"{path}.{key}") for key in keys}
        if isinstance(value, list):
            return [clean(item, f"{path}[{index}]") for index, item in enumerate(value)]
        if isinstance(value, float):
            flaws[path] = "is not a finite number"
        elif isinstance(value, str) and _SURROGATE.search(value):
            flaws[path] = "is not valid UTF-8"
        else:
            return value
        return {}

    try:
        text = raw.decode(errors="surrogateescape")
        parsed = json.loads(text, parse_float=msgspec.Raw, parse_int=msgspec.Raw, strict=False)
        return msgspec.json.encode(clean(parsed, "$")), flaws
    except (ValueError, RecursionError):
        return None


def with_json_read(value: Any) -> Any:
    """A list or object that a table keeps as text in a cell. Any other value stays as it is."""
    if type(value) is str and value.lstrip()[:1] in ("[", "{"):
        with suppress(Refusal):
            return json_value(value.encode(errors="surrogateescape"))
    return value
