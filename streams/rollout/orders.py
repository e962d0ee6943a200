"""Writes and reads the control topic."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import json

from streams.control import Control, apply_control, control_record
from streams.errors import DisaError
from streams.runtime.reader import Reader
from streams.runtime.topics import ensure_topics
from streams.runtime.writer import Writer
from streams.settings import Settings
from streams.wall_clock import now_ms


async def give_orders(settings: Settings, values: Mapping[str, object], reason: str) -> None:
    """Readers take them in this order. No transaction, so that nothing can hold them up."""
    records = [control_record(name, value, now_ms(), reason) for name, value in values.items()]
    await ensure_topics(settings, ["control"])
    async with Writer(settings) as writer:
        await writer.write([(settings.topic("control"), 0, records)])


async def read_overrides(settings: Settings) -> dict[str, Control]:
    """The messages that are in force for `mode` and `ramp`."""
    overrides: dict[str, Control] = {}
    async with Reader.of(settings, await ensure_topics(settings, ["control"])) as reader:
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                with suppress(DisaError):  # workers pass over it too, and log it
                    _take(overrides, message.key, message.value)
    return overrides


def _take(overrides: dict[str, Control], key: bytes | None, value: bytes | None) -> None:
    if value is None:
        apply_control(overrides, key, None)
        return
    accepted: dict[str, object] = {}
    apply_control(accepted, key, value)
    for setting in accepted:
        overrides[setting] = json.decode(value, type=Control)
