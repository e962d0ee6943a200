"""Writes and reads the control topic."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress

from disa_client.control import ControlState, control_record
from disa_client.kafka.admin import is_hidden, partition_counts
from disa_client.kafka.reader import Reader
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.kafka.writer import Writer
from streams.messages.forgotten import Forgotten
from streams.settings import Settings


async def send_control(settings: Settings, values: Mapping[str, object], reason: str) -> None:
    await partition_counts(settings, ["control"])
    async with Writer(settings) as writer:
        await write_control(writer, settings, values, reason)


async def write_control(
    writer: Writer, settings: Settings, values: Mapping[str, object], reason: str
) -> None:
    """Readers take them in this order. No transaction, so that nothing can hold them up."""
    records = [control_record(name, value, now_ms(), reason) for name, value in values.items()]
    await writer.write([(settings.topic("control"), 0, records)])


async def erasure_topics(settings: Settings, *others: str) -> dict[str, int]:
    """As `partition_counts`. Only a deployment that is being upgraded lacks the erasures topic."""
    counts = await partition_counts(settings, ["control", *others], ["erasures"])
    if "erasures" not in counts and await is_hidden(settings, topic := settings.topic("erasures")):
        raise DisaError(f"this user may not read {topic}; `disa acls` lists what each role needs")
    return counts


@asynccontextmanager
async def follow_forgotten(settings: Settings) -> AsyncIterator[Callable[[], Awaitable[Forgotten]]]:
    """Gives a function that catches up with the requests to forget."""
    forgotten = Forgotten()
    async with Reader.of(settings, await erasure_topics(settings)) as reader:

        async def caught_up() -> Forgotten:
            async for messages in reader.read_to(await reader.ends()):
                for m in messages:
                    if m.topic == settings.topic("control"):
                        forgotten.take_control(m.key, m.value, m.offset)
                    else:
                        forgotten.take(m.key, m.value, m.offset, m.timestamp)
            return forgotten

        yield caught_up


async def read_control(settings: Settings) -> ControlState:
    control = ControlState()
    async with Reader.of(settings, await partition_counts(settings, ["control"])) as reader:
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                with suppress(DisaError):  # workers pass over it too, and log it
                    control.take(message.key, message.value)
    return control
