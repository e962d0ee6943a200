"""How a row's key names a user: as the start of a JSON pair of the user and a category."""

from msgspec import json

from streams.messages.outputs import encode

KeyName = tuple[str, str]
"""A user and a category."""

key_name = json.Decoder(KeyName).decode


def user_prefix(user_id: str) -> bytes:
    """What the keys of this user begin with, and those of no other."""
    return b"[%b," % encode(user_id)
