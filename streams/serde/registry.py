"""Records in Confluent's framing: a zero byte, a schema's id, and what that schema wrote.

Reading never touches the network. A record of a schema not yet fetched raises `UnknownSchema`, so
that the caller chooses where to wait for `fetch`.
"""

import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from streams.errors import DisaError
from streams.messages.inputs import Refusal
from streams.serde.framing import HEADER_BYTES, RegistryUnavailable, UnknownSchema, is_framed
from streams.settings import Settings

with warnings.catch_warnings(record=True):  # Authlib, which it imports, warns on every start
    from confluent_kafka.schema_registry import SchemaRegistryClient, SchemaRegistryError

Reader = Callable[[bytes], Any]

_TIMEOUT_S = 5
_SCHEMA_NOT_FOUND = 40403
_ASK_AGAIN_S = 60


class _Unusable(NamedTuple):
    detail: str
    until: float


class RegistryFormat:
    def __init__(self, settings: Settings, format: str) -> None:
        self._format = format
        self._url = settings.schema_registry_url
        self._client = _client(settings)
        self._readers: dict[int, Reader] = {}
        self._unusable: dict[int, _Unusable] = {}

    def read(self, raw: bytes) -> Any:
        if not is_framed(raw):
            cure = "write it with Confluent's serialiser"
            raise Refusal("malformed", f"the record does not start with a schema's id; {cure}")
        schema_id = int.from_bytes(raw[1:HEADER_BYTES])
        if (reader := self._readers.get(schema_id)) is None:
            unusable = self._unusable.get(schema_id)
            if unusable is None or unusable.until < time.monotonic():
                raise UnknownSchema(schema_id)
            raise Refusal("malformed", unusable.detail)
        try:
            return reader(raw[HEADER_BYTES:])
        except Exception as error:  # on damaged bytes, the parsers raise errors of many types
            detail = f"the record is not {self._format} of schema {schema_id}: {error!r}"
            raise Refusal("malformed", detail) from None

    def fetch(self, schema_id: int) -> None:
        """Blocks. Only the registry's own word that it has no such schema condemns a record."""
        try:
            schema, references = self._download(schema_id)
        except SchemaRegistryError as error:
            if error.error_code != _SCHEMA_NOT_FOUND:
                raise self._unavailable(schema_id, error) from None
            self._condemn(schema_id, "is not in the registry; check schema_registry_url")
            return
        except Exception as error:  # its HTTP library, and so its errors, differ between releases
            raise self._unavailable(schema_id, error) from None
        if (written := (schema.schema_type or "AVRO").lower()) != self._format:
            self._condemn(schema_id, f'is not {self._format}; set format = "{written}"')
            return
        try:
            self._readers[schema_id] = self._reader(schema.schema_str, references)
        except Exception as error:  # as in `read`; the records are sound, so they wait
            raise self._unavailable(schema_id, error) from None

    def _download(self, schema_id: int) -> tuple[Any, dict[str, str]]:
        """The schema, and by name those that it refers to, each after its own references."""
        form = "serialized" if self._format == "protobuf" else None
        references: dict[str, str] = {}

        def follow(schema: Any) -> None:
            for ref in schema.references or ():
                if ref.name not in references:
                    named = self._client.get_version(ref.subject, ref.version, True, form).schema
                    follow(named)
                    references[ref.name] = named.schema_str

        schema = self._client.get_schema(schema_id, fmt=form)
        if not schema.schema_str:
            raise ValueError("its answer holds no schema")
        follow(schema)
        return schema, references

    def _reader(self, schema: str, references: dict[str, str]) -> Reader:
        if self._format == "avro":
            from streams.serde.avro import avro_reader

            return avro_reader(schema, references)
        from streams.serde.protobuf import ProtobufReader

        return ProtobufReader(schema, references)

    def _condemn(self, schema_id: int, cause: str) -> None:
        now = time.monotonic()
        kept = {n: unusable for n, unusable in list(self._unusable.items()) if unusable.until > now}
        kept[schema_id] = _Unusable(f"schema {schema_id} {cause}", now + _ASK_AGAIN_S)
        self._unusable = kept

    def _unavailable(self, schema_id: int, error: Exception) -> RegistryUnavailable:
        cause = str(error)[:200] or type(error).__name__
        return RegistryUnavailable(
            f"cannot get schema {schema_id} from the registry at {self._url}: {cause}"
        )


def _client(settings: Settings) -> Any:
    if settings.schema_registry_url is None:
        raise DisaError("Avro and Protobuf sources need the setting schema_registry_url")
    options: dict[str, Any] = {
        "url": settings.schema_registry_url,
        "timeout": _TIMEOUT_S,
        "max.retries": 0,
    }
    files = {
        "ssl.ca.location": settings.schema_registry_ca_file,
        "ssl.certificate.location": settings.schema_registry_cert_file,
        "ssl.key.location": settings.schema_registry_key_file,
    }
    options |= {option: str(path) for option, path in files.items() if path is not None}
    username, password = settings.schema_registry_username, settings.schema_registry_password
    if (username is None) != (password is None):
        raise DisaError("schema_registry_username and DISA_SCHEMA_REGISTRY_PASSWORD go together")
    if password is not None:
        options["basic.auth.user.info"] = f"{username}:{password.get_secret_value()}"
    try:
        return SchemaRegistryClient(options)
    except (OSError, ValueError) as error:
        names = "schema_registry_ca_file, schema_registry_cert_file and schema_registry_key_file"
        raise DisaError(f"cannot set up TLS for the registry: {error}; check {names}") from None
