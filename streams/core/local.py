"""The engine on a table in memory, for `Driver` and for a replay in process."""

from collections.abc import Callable, Mapping

from disa.model import Model
from streams.core.engine import Engine
from streams.core.repartition.inputs import Inputs
from streams.core.result import Result
from streams.core.state.store import MemoryStore
from streams.messages.inputs import Event
from streams.serving import resolve
from streams.settings import Settings


class LocalEngine(Engine):
    def __init__(
        self,
        settings: Settings,
        model: Model | None,
        publish: Callable[[Result], None],
        catalog: Mapping[str, str] | None = None,
    ) -> None:
        self.store = MemoryStore()
        self._publish = publish
        serving = resolve(settings, model, fixed=True, offline=True)
        super().__init__(serving, Inputs(settings), self.store, catalog=catalog)

    def run(self, events: list[Event], watermark: int, result: Result) -> None:
        """Processes a batch, then everything that the watermark makes due."""
        while True:
            self.process(events, watermark, result)
            self.store.write(result.changes)
            self._publish(result)
            if not self.unfinished:
                return
            events, result = [], Result()
