"""The decoder of a topic or file that sources read: a format, and then each source's mapping.

The worker, the driver, `replay`, `send`, `resend` and `sources check` all decode here, so each
predicts the others. What comes out is in the flat form, and the core never meets a shop's own
names or a schema registry. Flat topics and files do not pass through a decoder at all.
"""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Protocol, Self

from msgspec import Struct

from streams.errors import DisaError
from streams.messages.inputs import WHOLE_RECORD, Part, Refusal
from streams.serde.flawed_json import json_value, with_json_read
from streams.serde.framing import SchemaId, UnknownSchema, unframe
from streams.serde.limits import check_size
from streams.serde.values import Locale
from streams.settings import Settings
from streams.source_settings import Source

if TYPE_CHECKING:
    from streams.serde.registry import RegistryFormat

UNTAKEN = "untaken"
_KAFKA = "_kafka"


class Envelope(Protocol):
    """What Kafka holds of a record besides its value."""

    @property
    def key(self) -> bytes | None: ...

    @property
    def timestamp(self) -> int: ...

    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


class Decoded(Struct, gc=False):
    """A record of a source, and what it gave. Without parts, it is skipped."""

    offset: int
    raw: bytes | None
    parts: list[Part]

    @property
    def skipped(self) -> str | None:
        """Why, as the counts name it."""
        return None if self.parts else "tombstone" if self.raw is None else UNTAKEN


class Decoder:
    def __init__(
        self,
        settings: Settings,
        sources: Sequence[Source],
        locale: Locale | None = None,
        topic: str | None = None,
    ) -> None:
        from streams.serde.mapping import SourceMapping

        ranks: Counter[str] = Counter()
        self.mappings: list[SourceMapping] = []
        for source in sources:
            if source.kind == "request" and not settings.requests:
                place = source.topic or source.files
                raise DisaError(f"the source of requests from {place} needs requests = true")
            ranks[source.kind] += 1
            how = ranks[source.kind], locale or Locale(), settings.placeholders
            self.mappings.append(SourceMapping(source, *how))
        self.names_read = {name for mapping in self.mappings for name in mapping.names_read()}
        self._nested = {name for mapping in self.mappings for name in mapping.names_entered()}
        self.reads_envelope = _KAFKA in self.names_read
        self._settings = settings
        self.format = sources[0].format
        self.fields_read = {name for mapping in self.mappings for name in mapping.fields_read()}
        self._topic = topic
        self._registry_format: RegistryFormat | None = None

    @classmethod
    def of_topic(cls, settings: Settings, topic: str) -> Self:
        """`topic` is the full name. Raises if its format needs a registry, and none is set."""
        if topic not in settings.source_topics:
            raise DisaError(f"no [[source]] reads the topic {topic}")
        decoder = cls(settings, settings.source_topics[topic], topic=topic)
        if decoder.format != "json":
            decoder._registry()
        return decoder

    @classmethod
    def of_file(cls, settings: Settings, path: str, locale: Locale | None = None) -> Self:
        if not (sources := [source for source in settings.source if source.takes_file(path)]):
            raise DisaError(f"no [[source]] has files that match {PurePath(path).name}")
        return cls(settings, sources, locale)

    def decode(
        self, raw: bytes | None, position: str, now_ms: int, envelope: Envelope | None = None
    ) -> list[Part]:
        """`position` begins the id of an event that has none.

        After `UnknownSchema`, call `fetch` and then this again.
        """
        if raw is None:
            return []
        try:
            record = self.read(raw, envelope)
        except Refusal as refusal:
            return [Part(None, WHOLE_RECORD, refusal=refusal)]
        parts: list[Part] = []
        for mapping in self.mappings:
            parts += mapping.apply(record, position, now_ms)
        return parts

    def decode_blocking(
        self, raw: bytes | None, position: str, now_ms: int, envelope: Envelope | None = None
    ) -> list[Part]:
        """Fetches the record's schema if need be, and so may raise `RegistryUnavailable`."""
        try:
            return self.decode(raw, position, now_ms, envelope)
        except UnknownSchema as unknown:
            self.fetch(unknown.schema_id)
            return self.decode(raw, position, now_ms, envelope)

    def decode_row(self, raw: bytes, path: str, line: int, now_ms: int) -> list[Part]:
        """A file's record. It blocks as `decode_blocking` does."""
        name = PurePath(path).name[-40:].encode(errors="replace").decode()
        return self.decode_blocking(raw, f"{name}-{line:010}", now_ms)

    def read(self, raw: bytes, envelope: Envelope | None = None) -> dict[str, Any]:
        """A topic's record as the expressions see it."""
        check_size(raw)
        # No framed record starts with a brace. A file's row, a mended letter or a test's may.
        # Framed JSON needs its schema only to tell whether a field is encrypted.
        is_json = raw.startswith(b"{") or (
            self.format == "json" and not (self._settings.schema_registry_url and unframe(raw)[0])
        )
        record = json_record(raw) if is_json else _as_record(self._registry().read(raw))
        for name in self._nested:
            if type(record.get(name)) is str:
                record[name] = with_json_read(record[name])
        if self.reads_envelope and envelope is not None:
            record[_KAFKA] = {
                "key": _text(envelope.key),
                "timestamp": envelope.timestamp if envelope.timestamp >= 0 else None,
                "headers": {name: _text(value) for name, value in envelope.headers},
            }
        return record

    def fetch(self, schema_id: SchemaId) -> None:
        self._registry().fetch(schema_id)

    def _registry(self) -> "RegistryFormat":
        if self._registry_format is None:
            from streams.serde.registry import RegistryFormat

            self._registry_format = RegistryFormat(
                self._settings, self.format, self._topic, self.fields_read
            )
        return self._registry_format


def topic_position(topic: str, partition: int, offset: int) -> str:
    """Padded, so that events of the same time keep their order. The topic's end keeps it short."""
    return f"{topic[-160:]}-{partition}-{offset:012}"


def json_record(raw: bytes) -> dict[str, Any]:
    """JSON, plain or framed."""
    schema_id, payload = unframe(raw)
    try:
        return _as_record(json_value(payload))
    except Refusal as refusal:
        cure = '; it names a schema, so set format = "avro" or "protobuf"' * (schema_id is not None)
        raise Refusal(refusal.reason, refusal.detail + cure) from None


def _as_record(value: Any) -> dict[str, Any]:
    if type(value) is not dict:
        raise Refusal("malformed", "the record is not an object; write one object in each record")
    return value


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode(errors="surrogateescape")
