"""The options of commands that read logs. Each is an argument of `LogFormat.from_options`."""

from typing import Annotated

import typer

_PANEL = "Reading logs"


def _option(name: str, metavar: str, text: str) -> object:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=_PANEL)


Columns = Annotated[
    str | None,
    _option(
        "--columns",
        "FIELD=COLUMN,...",
        "Where a table keeps each field, by header name or position from 1: user_id=1,ts=time.",
    ),
]
Kinds = Annotated[
    str | None,
    _option(
        "--kinds",
        "WORD=KIND,...",
        "The log's words for the kinds: pv=impression,buy=purchase. Other rows are skipped.",
    ),
]
Timezone = Annotated[
    str | None,
    _option("--timezone", "NAME", "The zone of times that have none (UTC if not given)."),
]
FormatOption = Annotated[
    str | None,
    _option("--format", "NAME", "disa-paper, for the layout of the DISA paper's own log."),
]
Decimal = Annotated[
    str | None,
    _option("--decimal", "MARK", "point or comma, where a file's numbers leave it open."),
]
DateFormat = Annotated[
    str | None,
    _option(
        "--date-format",
        "FORM",
        "day-first, month-first, epoch, spreadsheet or a strptime pattern.",
    ),
]
Encoding = Annotated[
    str | None,
    _option("--encoding", "NAME", "The encoding of text files (UTF-8 if not given)."),
]
