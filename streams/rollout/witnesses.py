"""Asks the status topic whether the running workers have followed an order."""

import time
from collections.abc import Callable

from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Message, Reader
from disa_client.liveness import STATUS_EVERY_S
from disa_client.wall_clock import now_ms
from streams.messages.status import Status, WorkerStatus, read_status
from streams.settings import Settings

_RUNNING_WITHIN_MS = round(5_000 * STATUS_EVERY_S)
_PATIENCE_S = 15


async def running(
    settings: Settings, until: Callable[[WorkerStatus], bool] = lambda _: True
) -> list[Status]:
    """The processes that reported lately, once `until` holds of every worker or time is up."""
    latest: dict[str, Status] = {}
    deadline = time.monotonic() + _PATIENCE_S
    async with Reader.of(settings, await partition_counts(settings, ["status"])) as reader:
        reader.seek(await reader.offsets_at(now_ms() - _RUNNING_WITHIN_MS))
        async for messages in reader.read_to(await reader.ends()):
            _take(latest, messages)
        while not all(map(until, workers([*latest.values()]))) and time.monotonic() < deadline:
            _take(latest, await reader.poll(0.25))
    return list(latest.values())


def workers(statuses: list[Status]) -> list[WorkerStatus]:
    return [status for status in statuses if isinstance(status, WorkerStatus)]


def _take(latest: dict[str, Status], messages: list[Message]) -> None:
    for message in messages:
        if status := read_status(message.value):
            latest[status.name] = status
            if status.state == "stopped":
                del latest[status.name]


async def confirmation(settings: Settings, followed: Callable[[WorkerStatus], bool]) -> str:
    """A sentence for the operator."""
    heard = workers(await running(settings, followed))
    if not heard:
        return f"No worker reports on {settings.topic('status')}; any that starts will follow."
    behind = sorted(worker.name for worker in heard if not followed(worker))
    sentence = f"Workers that confirm it: {len(heard) - len(behind)} of {len(heard)}."
    return sentence + (f" Not yet: {', '.join(behind)}. See `disa status`." if behind else "")
