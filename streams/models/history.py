"""The models topic as a list of versions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from disa.model import Model
from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from streams.errors import DisaError
from streams.models.files import read_published, settings_of_log
from streams.settings import Settings


class Published(NamedTuple):
    """A record of the topic. `problem` says why workers refuse it."""

    offset: int
    ts_ms: int
    model: Model | None
    problem: str | None


@dataclass(frozen=True)
class ModelHistory:
    settings: Settings
    records: list[tuple[int, int, bytes]]
    """Offset, time and value, oldest first. A value is parsed only when it is asked for."""

    def newest_first(self) -> Iterator[Published]:
        for offset, ts_ms, value in reversed(self.records):
            yield Published(offset, ts_ms, *read_published(value, self.settings))

    def usable(self) -> Iterator[Model]:
        """The live model, then those before it."""
        return (each.model for each in self.newest_first() if each.model and not each.problem)

    def find(self, version: int | None) -> Model:
        """That version, or the live model."""
        for model in self.usable():
            if version in (None, model.version):
                return model
        topic = self.settings.topic("models")
        if version is None:
            raise DisaError(f"{topic} holds no model yet")
        raise DisaError(f"{topic} holds no usable model {version}: see `disa models list`")

    def previous(self) -> Model:
        """The model before the live one. Rolling back twice goes further back, never forward."""
        first = self.find(None).origin
        for model in self.usable():
            if model.version < first:
                return model
        raise DisaError(f"there is no model before {first}; `disa mode shadow` stops serving it")


async def read_history(settings: Settings) -> ModelHistory:
    """If no model fits, the newest fills in the settings that the operator did not choose."""
    async with Reader.of(settings, await partition_counts(settings, ["models"])) as reader:
        records = [
            (message.offset, message.timestamp, message.value)
            async for messages in reader.read_to(await reader.ends())
            for message in messages
            if message.value is not None
        ]
    history = ModelHistory(settings, records)
    if next(history.usable(), None) is None:
        for newest in filter(None, (each.model for each in history.newest_first())):
            return ModelHistory(settings_of_log(newest, settings), records)
    return history
