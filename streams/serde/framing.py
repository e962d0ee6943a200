"""Confluent's framing, and the two ways in which a framed record may have to wait."""

from collections.abc import Sequence
from typing import Protocol
from uuid import UUID

from streams.errors import DisaError

SchemaId = int | UUID
_HEADER = "__value_schema_id"
_FRAME_BYTES = {b"\0": 5, b"\1": 17}
"""A zero and the schema's id, or a one and its GUID."""


class UnknownSchema(Exception):
    """The record can be read once this schema has been fetched."""

    def __init__(self, schema_id: SchemaId) -> None:
        super().__init__(schema_id)
        self.schema_id = schema_id


class RegistryUnavailable(DisaError):
    """The registry gave no usable answer. That is no fault of the record."""


class _Message(Protocol):
    @property
    def value(self) -> bytes | None: ...

    @property
    def headers(self) -> Sequence[tuple[str, bytes | None]]: ...


def framed_value(message: _Message) -> bytes | None:
    """With the frame in front where it came as a header, so that a dead letter holds it too."""
    frames = [frame for name, frame in message.headers if name == _HEADER and frame]
    return frames[-1] + message.value if frames and message.value is not None else message.value


def unframe(raw: bytes) -> tuple[SchemaId | None, bytes]:
    """The schema's id, if the record starts with one, and the rest."""
    size = _FRAME_BYTES.get(raw[:1])
    if size is None or len(raw) < size:
        return None, raw
    return UUID(bytes=raw[1:size]) if raw[0] else int.from_bytes(raw[1:size]), raw[size:]
