"""Records in Confluent's framing: a schema's id, and then what that schema wrote.

Reading never touches the network. A record of a schema not yet fetched raises `UnknownSchema`, so
that the caller chooses where to wait for `fetch`.
"""

import json
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from streams.messages.inputs import Refusal
from streams.serde.flawed_json import json_value
from streams.serde.framing import RegistryUnavailable, SchemaId, UnknownSchema, unframe
from streams.serde.registry_client import NotFoundError, RegistryClient, Schema
from streams.settings import Settings

Reader = Callable[[bytes], Any]

_GREATEST_ID = 2**31 - 1
PAUSES_S = (0.1, 0.2, 0.7, 1, 2, 2, 2, 2)
"""Between asking for a schema that is not found, since a replica may lag."""
_PAUSES_AFTER_A_MISS = 2
"""So that a run of records with made-up ids does not hold its partition for hours."""
_ASK_AGAIN_S = 60


class _Unusable(NamedTuple):
    detail: str | None
    """None for JSON, which can be read without its schema."""
    until: float


class RegistryFormat:
    def __init__(self, settings: Settings, format: str, topic: str | None, read: set[str]) -> None:
        """`read` has the name of every field that the mappings read, at any depth."""
        self._format, self._read = format, read
        self._subject = topic and f"{topic}-value"
        self._url = settings.schema_registry_url
        self._client = RegistryClient(settings)
        self._readers: dict[SchemaId, Reader] = {}
        self._unusable: dict[SchemaId, _Unusable] = {}

    def read(self, raw: bytes) -> Any:
        schema_id, payload = unframe(raw)
        if schema_id is None:
            cure = "write it with Confluent's serialiser"
            raise Refusal("malformed", f"the record does not start with a schema's id; {cure}")
        reader = self._readers.get(schema_id) or self._without_schema(schema_id)
        try:
            return reader(payload)
        except Refusal:
            raise
        except Exception as error:  # on damaged bytes, the parsers raise errors of many types
            detail = f"the record is not {self._format} of schema {schema_id}: {error!r}"
            raise Refusal("malformed", detail) from None

    def _without_schema(self, schema_id: SchemaId) -> Reader:
        if isinstance(schema_id, int) and schema_id > _GREATEST_ID:
            raise Refusal("malformed", f"no schema can have the id {schema_id}")
        unusable = self._unusable.get(schema_id)
        if unusable is None or unusable.until < time.monotonic():
            raise UnknownSchema(schema_id)
        if unusable.detail is not None:
            raise Refusal("malformed", unusable.detail)
        return json_value

    def fetch(self, schema_id: SchemaId) -> None:
        """Blocks. Only the registry's own word that it has no such schema condemns a record."""
        try:
            self._take(schema_id)
        except Exception as error:  # whatever it is, the records may be sound, so they wait
            if self._format == "json":
                return self._condemn(schema_id, None)
            cause = str(error)[:200] or type(error).__name__
            raise RegistryUnavailable(
                f"cannot get schema {schema_id} from the registry at {self._url}: {cause}"
            ) from None

    def _take(self, schema_id: SchemaId) -> None:
        if (schema := self._find(schema_id)) is None:
            cause = "is not in the registry; check schema_registry_url"
            return self._condemn(schema_id, None if self._format == "json" else cause)
        if (written := (schema.schema_type or "AVRO").lower()) != self._format:
            return self._condemn(schema_id, f'is not {self._format}; set format = "{written}"')
        references = self._client.referred_to(schema, serialized=self._format == "protobuf")
        reader, tags = _reader(self._format, schema, {n: s.schema for n, s in references.items()})
        for each in (schema, *references.values()):
            for path, more in ((each.metadata and each.metadata.tags) or {}).items():
                tags.setdefault(path.rpartition(".")[2], set()).update(more)
        if encrypted := self._encryption(schema, tags):
            return self._condemn(schema_id, encrypted)
        self._readers[schema_id] = reader
        return None

    def _find(self, schema_id: SchemaId) -> Schema | None:
        """Only the last try leaves out the subject, which a topic need not go by."""
        now, serialized = time.monotonic(), self._format == "protobuf"
        lately = any(unusable.until > now for unusable in list(self._unusable.values()))
        pauses = PAUSES_S[:_PAUSES_AFTER_A_MISS] if lately or self._format == "json" else PAUSES_S
        for pause_s in (*pauses, 0):
            try:
                subject = self._subject if pause_s else None
                return self._client.schema(schema_id, subject, serialized=serialized)
            except NotFoundError:
                time.sleep(pause_s)
        return None

    def _encryption(self, schema: Schema, tags: dict[str, set[str]]) -> str | None:
        """We would take the ciphertext for the value."""
        for rule in schema.encrypting:
            wanted = set(rule.tags or ())
            tagged = {name for name, own in tags.items() if own & wanted}
            whole = not wanted or any("*" in name for name in tagged)
            if hit := sorted(self._read & tagged) or ["every field"] * whole:
                cure = "map fields that are not, or a topic that holds them in the clear"
                return f"has the rule {rule.name!r}, which encrypts {', '.join(hit)}; {cure}"
        return None

    def _condemn(self, schema_id: SchemaId, cause: str | None) -> None:
        now = time.monotonic()
        kept = {n: unusable for n, unusable in list(self._unusable.items()) if unusable.until > now}
        kept[schema_id] = _Unusable(cause and f"schema {schema_id} {cause}", now + _ASK_AGAIN_S)
        self._unusable = kept


def _reader(
    format: str, schema: Schema, references: dict[str, str]
) -> tuple[Reader, dict[str, set[str]]]:
    """Also the tags that the schema itself gives its fields."""
    if format == "avro":
        from streams.serde.avro import AvroReader

        return (avro := AvroReader(schema.schema, references)), avro.tags
    if format == "protobuf":
        from streams.serde.protobuf import ProtobufReader

        return (protobuf := ProtobufReader(schema.schema, references)), protobuf.tags
    tags: dict[str, set[str]] = {}

    def note_tags(node: dict[str, Any]) -> dict[str, Any]:
        for name, field in node.items():
            if isinstance(field, dict) and isinstance(field.get("confluent:tags"), list):
                tags.setdefault(name, set()).update(field["confluent:tags"])
        return node

    for text in (schema.schema, *references.values()):
        json.loads(text, object_hook=note_tags)
    return json_value, tags
