"""`disa mode`. It never reads the models, so that a bad model cannot stand in its way."""

from collections import Counter
from collections.abc import AsyncIterator

from streams.errors import DisaError
from streams.kafka.control import read_control, send_control
from streams.rollout.witnesses import confirmation, running, workers
from streams.settings import Settings
from streams.terminal import utc
from streams.treatment import FIRST_RAMP, Treatment


async def set_mode(
    settings: Settings, mode: str | None, ramp: float | None, reason: str
) -> AsyncIterator[str]:
    first = mode == "live" and ramp is None and settings.ramp is None
    first = first and "ramp" not in (await read_control(settings)).in_force
    ramp = FIRST_RAMP if first else ramp
    # On the way up the ramp goes first, and on the way down the mode, so that no reader
    # passes through a state that treats more users than the old one or the new.
    steps = [("ramp", ramp), ("mode", mode)][:: 1 if mode == "live" else -1]
    values = {name: value for name, value in steps if value is not None}
    await send_control(settings, values, reason)
    stored = " and ".join(f"{name} {_word(value)}" for name, value in sorted(values.items()))
    yield f"Stored {stored}."
    if first:
        yield f"No ramp was set, so {FIRST_RAMP:g}% of users are treated. --ramp treats more."
    try:
        yield await confirmation(
            settings, lambda worker: all(getattr(worker, n) == v for n, v in values.items())
        )
        async for line in _worker_lines(settings):
            yield line
    except DisaError as error:
        yield f"It is in force, but the workers could not be asked: {error}"


async def show_mode(settings: Settings) -> AsyncIterator[str]:
    control = await read_control(settings)
    overrides, own = control.in_force, Treatment.of(settings, control)
    for name in ("mode", "ramp"):
        if (order := overrides.get(name)) is None:
            yield f"{name}: as in each worker's settings (here, {_word(getattr(own, name))})"
        else:
            why = f": {order.reason}" if order.reason else ""
            yield f"{name}: {_word(order.value)}, since {utc(order.ts)}{why}"
    async for line in _worker_lines(settings):
        yield line


async def _worker_lines(settings: Settings) -> AsyncIterator[str]:
    heard = workers(await running(settings))
    states = Counter((worker.mode, worker.ramp) for worker in heard)
    for (mode, ramp), count in sorted(states.items()):
        yield f"Workers in {mode} with ramp {_word(ramp)}: {count}"
    for obstacle in sorted({worker.obstacle for worker in heard if worker.obstacle}):
        yield f"They serve δ = 1 all the same: {obstacle}."


def _word(value: object) -> str:
    return value if isinstance(value, str) else f"{value:g}%"
