"""The engine on a table in memory, for `Driver` and for a replay in process."""

from collections.abc import Callable, Mapping

from streams.core.arrivals import Arrival
from streams.core.engine import Engine, Result
from streams.core.state.store import MemoryStore
from streams.settings import Settings


class LocalEngine(Engine):
    def __init__(
        self,
        settings: Settings,
        publish: Callable[[Result], None],
        catalog: Mapping[str, str] | None = None,
    ) -> None:
        self.store = MemoryStore()
        self._publish = publish
        super().__init__(settings, self.store, catalog=catalog)

    def run(self, arrivals: list[Arrival], watermark: int, result: Result) -> None:
        """Processes a batch, then everything that the watermark makes due."""
        while True:
            self.process(arrivals, watermark, result)
            self.store.write(result.changes)
            self._publish(result)
            if not self.unfinished:
                return
            arrivals, result = [], Result()
