"""The two calls of a schema registry's REST API that a reader needs."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote
from uuid import UUID

import httpx
from msgspec import Struct, json

from disa_client.credentials import tls_context
from streams.errors import DisaError
from streams.serde.framing import SchemaId
from streams.settings import Settings

_TIMEOUT_S = 5
_NOT_FOUND = (40401, 40403)
"""The registry's own codes for a subject and a schema. A bare 404 may be a proxy's."""


class NotFoundError(Exception):
    """By the registry's own word."""


class Reference(Struct):
    name: str
    subject: str
    version: int


class Rule(Struct):
    name: str = ""
    type: str = ""
    tags: list[str] | None = None
    disabled: bool = False


class _Rules(Struct, rename="camel"):
    domain_rules: list[Rule] | None = None
    encoding_rules: list[Rule] | None = None


class _Metadata(Struct):
    tags: dict[str, list[str]] | None = None
    """By a field's path."""


class Schema(Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    subject: str | None = None
    references: list[Reference] | None = None
    rule_set: _Rules | None = None
    metadata: _Metadata | None = None

    @property
    def encrypting(self) -> list[Rule]:
        rules = self.rule_set or _Rules()
        every = [*(rules.domain_rules or ()), *(rules.encoding_rules or ())]
        return [rule for rule in every if rule.type.startswith("ENCRYPT") and not rule.disabled]


class _Error(Struct):
    error_code: int = 0
    message: str = ""


class RegistryClient:
    def __init__(self, settings: Settings) -> None:
        if settings.schema_registry_url is None:
            raise DisaError("Avro and Protobuf sources need the setting schema_registry_url")
        self._urls = [url.strip().rstrip("/") for url in settings.schema_registry_url.split(",")]
        username, password = settings.schema_registry_username, settings.schema_registry_password
        if (username is None) != (password is None):
            raise DisaError(
                "schema_registry_username and DISA_SCHEMA_REGISTRY_PASSWORD go together"
            )
        tls = tls_context(
            "schema_registry",
            settings.schema_registry_ca_file,
            settings.schema_registry_cert_file,
            settings.schema_registry_key_file,
        )
        login = (username, password.get_secret_value()) if username and password else None
        self._http = httpx.Client(auth=login, verify=tls, timeout=_TIMEOUT_S)

    def schema(self, schema_id: SchemaId, subject: str | None, *, serialized: bool) -> Schema:
        """Where ids repeat between contexts, the `subject` says which is meant."""
        path = f"/schemas/{'guids' if isinstance(schema_id, UUID) else 'ids'}/{schema_id}"
        return self._get(path, {"subject": subject} if subject else {}, serialized=serialized)

    def referred_to(self, schema: Schema, *, serialized: bool) -> dict[str, Schema]:
        """By name, each after its own references."""
        found: dict[str, Schema] = {}
        subject = schema.subject or ""
        context = subject[: subject.find(":", 1) + 1] if subject.startswith(":.") else ""

        def follow(references: list[Reference] | None) -> None:
            for each in references or ():
                if each.name not in found:
                    name = each.subject if each.subject.startswith(":.") else context + each.subject
                    path = f"/subjects/{quote(name, safe='')}/versions/{each.version}"
                    named = self._get(path, {"deleted": "true"}, serialized=serialized)
                    follow(named.references)
                    found[each.name] = named

        follow(schema.references)
        return found

    def _get(self, path: str, query: dict[str, Any], *, serialized: bool) -> Schema:
        """Asks each address in turn, until one has it."""
        query = query | ({"format": "serialized"} if serialized else {})
        for url in self._urls[:-1]:
            with suppress(httpx.HTTPError, NotFoundError, ValueError):
                return _schema_in(self._http.get(url + path, params=query))
        return _schema_in(self._http.get(self._urls[-1] + path, params=query))


def _schema_in(response: httpx.Response) -> Schema:
    if response.is_success:
        return json.decode(response.content, type=Schema)
    error = _error(response.content)
    if error.error_code in _NOT_FOUND:
        raise NotFoundError(error.message)
    raise ValueError(f"it answers {response.status_code} {error.message or response.reason_phrase}")


def _error(body: bytes) -> _Error:
    try:
        return json.decode(body, type=_Error)
    except ValueError:
        return _Error()
