"""The options that say how to read a log."""

import codecs
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from typing import Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from streams import fields
from streams.logs.errors import LogError
from streams.messages.inputs import KINDS
from streams.source_settings import reads_a_date

FIELDS = ("type", *fields.FIELDS)
_PAPER_FORMAT = "disa-paper"
_DECIMAL_MARKS = {".": ".", ",": ",", "point": ".", "comma": ","}
_LEAVE_OUT = "-"


@dataclass(frozen=True)
class LogFormat:
    """How to read a log. A column is a header name, a position from 1, or None to leave it out."""

    columns: Mapping[str, str | int | None] = field(default_factory=dict)
    kinds: Mapping[str, str | None] = field(default_factory=lambda: _kinds(None))
    zone: tzinfo = UTC
    paper: bool = False
    decimal: str | None = None
    date_format: str | None = None
    encoding: str = "utf-8"
    refunds: bool = True
    """False skips them."""

    def skips(self, kind: str, requests: bool) -> bool:
        return (kind == "request" and not requests) or (kind == "refund" and not self.refunds)

    @property
    def given(self) -> list[str]:
        """The options that some sort of file has no use for, as far as they were given."""
        given = {
            "columns": self.columns,
            "kinds": self.kinds != _kinds(None),
            "format": self.paper,
            "decimal": self.decimal,
            "date_format": self.date_format,
            "encoding": codecs.lookup(self.encoding).name != "utf-8",
        }
        return [name for name, value in given.items() if value]

    @classmethod
    def from_options(
        cls,
        columns: str | None = None,
        kinds: str | None = None,
        timezone: str | None = None,
        format: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
    ) -> Self:
        """Check the command line's options, and raise LogError for one that is wrong."""
        if format not in (None, _PAPER_FORMAT):
            raise LogError(
                f"--format {format!r} is unknown: the only one is {_PAPER_FORMAT}. "
                "JSON Lines, CSV, TSV and Parquet are recognised without it."
            )
        if format and (columns or kinds):
            raise LogError(f"--format {format} fixes the layout: leave out --columns and --kinds.")
        if decimal is not None and decimal not in _DECIMAL_MARKS:
            raise LogError(f"--decimal {decimal!r} is unknown: use point or comma.")
        return cls(
            columns=_columns(columns),
            kinds=_kinds(kinds),
            zone=_zone(timezone),
            paper=format is not None,
            decimal=_DECIMAL_MARKS[decimal] if decimal else None,
            date_format=_date_format(date_format),
            encoding=_encoding(encoding or "utf-8"),
        )


def fold_kind(text: str) -> str:
    """Return a kind without the letter case, width and spaces that do not matter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def fold_name(text: str) -> str:
    """Return a header name such that `User ID`, `userId` and `user_id` are the same."""
    return re.sub(r"[\W_]", "", fold_kind(text))


def _pairs(option: str, text: str | None, example: str) -> Iterator[tuple[str, str]]:
    seen = set()
    for pair in filter(str.strip, (text or "").split(",")):
        left, _, right = pair.partition("=")
        left, right = fold_kind(left), right.strip()
        if not left or not right:
            raise LogError(f"{option} takes pairs such as {example}, not {pair!r}.")
        if left in seen:
            raise LogError(f"{option} gives {left!r} twice. Keep one.")
        seen.add(left)
        yield left, right


def _columns(text: str | None) -> dict[str, str | int | None]:
    columns: dict[str, str | int | None] = {}
    for name, column in _pairs("--columns", text, "user_id=1,ts=event_time"):
        if name not in FIELDS:
            raise LogError(
                f"--columns: {name!r} is not a field. Write FIELD=COLUMN, "
                f"where FIELD is one of {', '.join(FIELDS)}."
            )
        if not re.fullmatch(r"-?[0-9]{1,9}", column):
            columns[name] = None if column == _LEAVE_OUT else column
        elif int(column) < 1:
            raise LogError(f"--columns: {name}={column} is no column. Positions start at 1.")
        else:
            columns[name] = int(column)
    return columns


def _kinds(text: str | None) -> dict[str, str | None]:
    kinds: dict[str, str | None] = {kind: kind for kind in KINDS}
    for word, kind in _pairs("--kinds", text, "pv=impression,buy=purchase"):
        if kind != _LEAVE_OUT and fold_kind(kind) not in KINDS:
            raise LogError(
                f"--kinds: {kind!r} is not a kind. Write WORD=KIND, "
                f"where KIND is one of {', '.join(KINDS)}."
            )
        kinds[word] = None if kind == _LEAVE_OUT else fold_kind(kind)
    return kinds


def _zone(name: str | None) -> tzinfo:
    try:
        return UTC if name is None else ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise LogError(
            f"--timezone {name!r} is unknown. Use a name such as UTC or Asia/Shanghai."
        ) from error


def _date_format(pattern: str | None) -> str | None:
    if pattern is None or pattern in ("day-first", "month-first", "epoch", "spreadsheet"):
        return pattern
    if reads_a_date(pattern):
        return pattern
    raise LogError(
        f"--date-format {pattern!r} is unknown. Use day-first, month-first, epoch, spreadsheet, "
        "or a strptime pattern with a whole date, such as %Y%m%d%H%M%S."
    )


def _encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise LogError(
            f"--encoding {name!r} is unknown. Use a name such as utf-16, cp1252 or gb18030."
        ) from error
    return name
