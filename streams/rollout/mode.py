"""`disa mode`. It never reads the models, so that a bad model cannot stand in its way."""

from collections import Counter
from collections.abc import AsyncIterator

from streams.errors import DisaError
from streams.kafka.control import read_control, send_control
from streams.rollout.witnesses import confirmation, running, workers
from streams.settings import Settings
from streams.terminal import utc


async def set_mode(
    settings: Settings, mode: str | None, ramp: float | None, reason: str
) -> AsyncIterator[str]:
    # On the way up the ramp goes first, and on the way down the mode, so that no reader
    # passes through a state that treats more users than the old one or the new.
    steps = [("ramp", ramp), ("mode", mode)][:: 1 if mode == "live" else -1]
    values = {name: value for name, value in steps if value is not None}
    await send_control(settings, values, reason)
    stored = " and ".join(f"{name} {_word(value)}" for name, value in sorted(values.items()))
    yield f"Stored {stored}."
    try:
        yield await confirmation(
            settings, lambda worker: all(getattr(worker, n) == v for n, v in values.items())
        )
        async for line in _worker_lines(settings):
            yield line
    except DisaError as error:
        yield f"It is in force, but the workers could not be asked: {error}"


async def show_mode(settings: Settings) -> AsyncIterator[str]:
    overrides = (await read_control(settings)).in_force
    for name in ("mode", "ramp"):
        if (order := overrides.get(name)) is None:
            yield f"{name}: as in each worker's settings (here, {_word(getattr(settings, name))})"
        else:
            why = f": {order.reason}" if order.reason else ""
            yield f"{name}: {_word(order.value)}, since {utc(order.ts)}{why}"
    async for line in _worker_lines(settings):
        yield line


async def _worker_lines(settings: Settings) -> AsyncIterator[str]:
    states = Counter((worker.mode, worker.ramp) for worker in workers(await running(settings)))
    for (mode, ramp), count in sorted(states.items()):
        yield f"Workers in {mode} with ramp {_word(ramp)}: {count}"


def _word(value: object) -> str:
    return value if isinstance(value, str) else f"{value:g}%"
