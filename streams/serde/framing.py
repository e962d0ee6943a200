"""Confluent's framing, and the two ways in which a framed record may have to wait."""

from streams.errors import DisaError

HEADER_BYTES = 5
"""A zero, and the schema's id in four bytes."""


class UnknownSchema(Exception):
    """The record can be read once this schema has been fetched."""

    def __init__(self, schema_id: int) -> None:
        super().__init__(schema_id)
        self.schema_id = schema_id


class RegistryUnavailable(DisaError):
    """The registry gave no usable answer. That is no fault of the record."""


def is_framed(raw: bytes) -> bool:
    return len(raw) >= HEADER_BYTES and raw[0] == 0
