"""Publishes models. A model goes out only if the one that it was made from is still live."""

from dataclasses import replace

from disa.model import Model, ModelError
from disa_client.kafka.reader import Reader
from streams.errors import DisaError
from streams.kafka.writer import ExpiredError, RecordBatch, Writer
from streams.models.live import LiveState

KEPT_VERSIONS = 500


class OvertakenError(DisaError):
    """Another model, or a pin, came first. The writer's transaction is aborted."""


async def publish(
    writer: Writer,
    live: LiveState,
    model: Model,
    parent: Model | None,
    *,
    unless_pinned: bool = False,
) -> Model:
    """Returns the model as published, under the next version. `writer` must be transactional."""
    model = replace(model, version=max(live.highest_version, parent.version if parent else 0) + 1)
    topic = live.settings.topic("models")
    records: list[tuple[bytes, bytes | None]] = [(b"%d" % model.version, _servable(model))]
    if model.version > KEPT_VERSIONS:
        records.append((b"%d" % (model.version - KEPT_VERSIONS), None))
    try:
        end = await _write(writer, live, (topic, 0, records), model, parent, unless_pinned)
    except ExpiredError:
        await writer.renew()
        end = await _write(writer, live, (topic, 0, records), model, parent, unless_pinned)
    await live.read_models_before(end)
    return model


async def _write(
    writer: Writer,
    live: LiveState,
    batch: RecordBatch,
    model: Model,
    parent: Model | None,
    unless_pinned: bool,
) -> int:
    async with writer.transaction():
        (offsets,) = (await writer.write([batch])).values()
        # Our record has its place in the log now, and nobody can read it yet.
        await live.read_models_before(offsets.start)
        await live.catch_up()
        if live.model is not parent or live.highest_version >= model.version:
            await writer.abort()
            raise OvertakenError("another model was published meanwhile")
        if unless_pinned and live.pinned:
            await writer.abort()
            raise OvertakenError("the live model was pinned meanwhile")
    return offsets.stop


def _servable(model: Model) -> bytes:
    value = model.dumps()
    try:
        Model.loads(value)
    except ModelError as error:
        raise DisaError(f"workers would refuse model {model.version}: {error}") from None
    return value


async def settle(live: LiveState) -> None:
    """Waits out any model that is written but not yet committed, and catches up.

    A publisher writes and then looks for a pin; whoever pins writes and then calls this. So one
    of the two always sees the other.
    """
    models = (live.settings.topic("models"), 0)
    async with Reader(live.settings, [models], committed=False) as reader:
        await live.read_models_before((await reader.ends())[models])
    await live.catch_up()
