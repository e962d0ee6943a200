"""The `[[source]]` tables of the settings (docs/sources.md).

Everything that can be known without a record is checked here, so that it fails at start-up.
"""

import difflib
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from streams.fields import AD_FIELDS, KIND_FIELDS, ORDER_TOTAL, FieldType, field_type

_OPTIONS: dict[str, FieldType] = {
    "unit": "time",
    "format": "time",
    "timezone": "time",
    "scale": "money",
}

_BEYOND_THE_EVENT = {"purchase": (ORDER_TOTAL,), "refund": (ORDER_TOTAL,), "request": AD_FIELDS}

Node = Mapping[str, Any]
"""A node of a JMESPath syntax tree."""


def syntax_tree(expression: str) -> Node:
    """Raises `ValueError` for bad grammar, an unknown function or a wrong number of arguments."""
    import jmespath

    try:
        tree: Node = jmespath.compile(expression).parsed
    except ValueError as error:
        cause = str(error).splitlines()[0].removesuffix(" for expression:").rstrip(":,")
        quoting = "text goes in 'single quotes', a number in `backticks`"
        raise ValueError(f"{expression!r} is not JMESPath ({cause}); {quoting}") from None
    for node in _nodes(tree):
        if node["type"] == "function_expression":
            _check_call(node["value"], len(node["children"]))
    return tree


def _nodes(tree: Node) -> Iterator[Node]:
    yield tree
    for child in tree["children"]:
        if isinstance(child, dict):  # a slice's children are numbers
            yield from _nodes(child)


def _check_call(name: str, arguments: int) -> None:
    """JMESPath itself would only object at the first record that reaches the call."""
    from streams.jmespath_functions import Functions

    known: Mapping[str, Any] = Functions.FUNCTION_TABLE
    if name not in known:
        raise ValueError(f"JMESPath has no function {name}(){_suggestion(name, list(known))}")
    signature = known[name]["signature"]
    if arguments != len(signature) and not (
        arguments > len(signature) and signature[-1].get("variadic")
    ):
        raise ValueError(f"{name}() takes {len(signature)} argument(s), not {arguments}")


def _suggestion(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name, known, n=1)
    return f"; did you mean {close[0]}?" if close else ""


def _expression(text: str) -> str:
    syntax_tree(text)
    return text


Expression = Annotated[str, AfterValidator(_expression)]
_STRICT = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, serialize_by_alias=True)


class FieldRule(BaseModel):
    """Where a field comes from, and how it is written there."""

    model_config = _STRICT

    expression: Expression = Field(alias="from")
    unit: Literal["s", "ms", "us", "ns"] | None = None
    format: str | None = None
    timezone: str | None = None
    scale: Annotated[float, Field(gt=0, strict=True)] | None = None
    absent: tuple[str | int | float, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if not isinstance(value, str | dict | cls):
            raise ValueError('write an expression in quotes, such as "`1`" for the number 1')
        return {"from": value} if isinstance(value, str) else value

    @field_validator("format")
    @classmethod
    def _whole_date(cls, pattern: str | None) -> str | None:
        if pattern is None or reads_a_date(pattern):
            return pattern
        raise ValueError("must be a strptime pattern with a whole date, such as %Y%m%d%H%M%S")

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        try:
            return None if name is None else ZoneInfo(name).key
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{name!r} is unknown; use a name such as Asia/Shanghai") from None

    @model_validator(mode="after")
    def _one_reading(self) -> Self:
        if self.unit and self.format:
            raise ValueError("give unit for a number or format for text, not both")
        return self


def reads_a_date(pattern: str) -> bool:
    """Says whether `strptime` gets a whole date out of this pattern."""
    example = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        return datetime.strptime(example.strftime(pattern), pattern).date() == example.date()  # noqa: DTZ007
    except (ValueError, re.error):
        return False


class Source(BaseModel):
    """Where records of one kind come from, and how each becomes an event."""

    model_config = _STRICT

    topic: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")] | None = None
    files: Annotated[str, Field(min_length=1)] | None = None
    kind: str
    format: Literal["json", "avro", "protobuf"] = "json"
    where: Expression | None = None
    explode: Expression | None = None
    fields: dict[str, FieldRule] = {}

    @model_validator(mode="after")
    def _coherent(self) -> Self:
        if self.topic is None and self.files is None:
            raise ValueError("give topic, files or both")
        if "/" in (self.files or ""):
            raise ValueError("files: the glob is matched against a file's name; leave out folders")
        if self.kind not in KIND_FIELDS:
            raise ValueError(f"kind: {self.kind!r} is not one of {', '.join(KIND_FIELDS)}")
        known = (*KIND_FIELDS[self.kind], *_BEYOND_THE_EVENT.get(self.kind, ()))
        if ORDER_TOTAL in self.fields and self.explode is None:
            raise ValueError(
                f"fields.{ORDER_TOTAL} scales the lines of explode; without, use price"
            )
        for name, rule in self.fields.items():
            if name not in known:
                hint = _suggestion(name, list(known)) or f"; it has {', '.join(known)}"
                raise ValueError(f"fields.{name}: the kind {self.kind} has no such field{hint}")
            for option, needed in _OPTIONS.items():
                if getattr(rule, option) is not None and field_type(name) != needed:
                    raise ValueError(f"fields.{name}: {option} applies only to {needed}")
        return self

    def takes_file(self, path: str | PurePath) -> bool:
        return self.files is not None and fnmatchcase(PurePath(path).name, self.files)


def source_name(number: int, kind: object, place: object) -> str:
    """What messages call a source. They are numbered from 1, as the settings list them."""
    return f"source {number} ({kind or 'no kind'} from {place or 'nowhere'})"


def _sources(tables: object) -> tuple[Source, ...]:
    if not isinstance(tables, list | tuple):
        raise ValueError("write each as [[source]], with two brackets")
    sources = tuple(_source(number, table) for number, table in enumerate(tables, 1))
    formats: dict[str, str] = {}
    for number, source in enumerate(sources, 1):
        name = source_name(number, source.kind, source.topic or source.files)
        if source in sources[: number - 1]:
            raise ValueError(f"{name} repeats an earlier one, so its events would count twice")
        if source.topic and formats.setdefault(source.topic, source.format) != source.format:
            raise ValueError(f"{name}: format: an earlier source reads {formats[source.topic]}")
    return sources


def _source(number: int, table: object) -> Source:
    try:
        return Source.model_validate(table)
    except ValidationError as error:
        given = table if isinstance(table, dict) else {}
        name = source_name(number, given.get("kind"), given.get("topic") or given.get("files"))
        raise ValueError(f"{name}: {'; '.join(map(_cause, error.errors()))}") from None


def _cause(error: Mapping[str, Any]) -> str:
    place, text = ".".join(map(str, error["loc"])), error["msg"].removeprefix("Value error, ")
    if error["type"] == "value_error":
        place = place.removesuffix(".from")
    elif error["type"] == "extra_forbidden":
        text = "unknown key; settings go above the first [[source]], and fields under `fields`"
    return f"{place}: {text}" if place else text


def _registry_url(url: str) -> str:
    if "@" in url:  # not repeated, as it holds a password
        raise ValueError("give credentials as schema_registry_username and its password")
    if not all(re.fullmatch(r"https?://[^\s/]+\S*", part.strip()) for part in url.split(",")):
        raise ValueError("write http://HOST:PORT or https://, or several with commas between")
    return url


Sources = Annotated[tuple[Source, ...], BeforeValidator(_sources)]
RegistryUrl = Annotated[str, AfterValidator(_registry_url)]
