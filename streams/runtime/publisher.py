"""Publishes models. A model goes out only if the one that it was made from is still live."""

from dataclasses import replace

from disa.model import Model
from streams.errors import DisaError
from streams.runtime.live import Live
from streams.runtime.writer import Writer

KEPT_VERSIONS = 500


class OvertakenError(DisaError):
    """Another model was published first. The writer's transaction is aborted."""


async def publish(writer: Writer, live: Live, model: Model, parent: Model | None) -> Model:
    """Returns the model as published, numbered after `parent`. `writer` must be transactional."""
    model = replace(model, version=parent.version + 1 if parent else 1)
    topic = live.settings.topic("models")
    records: list[tuple[bytes, bytes | None]] = [(b"%d" % model.version, model.dumps())]
    if model.version > KEPT_VERSIONS:
        records.append((b"%d" % (model.version - KEPT_VERSIONS), None))
    async with writer.transaction():
        last = await writer.write([(topic, 0, records)])
        # Our record has its place in the log now, and nobody can read it yet.
        await live.read_models_before(last + 1 - len(records))
        if live.model is not parent:
            await writer.abort()
            raise OvertakenError("another model was published meanwhile")
    await live.read_models_before(last + 1)
    return model
