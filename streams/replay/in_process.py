"""A replay on a table in memory. It holds one window of the log at a time."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Protocol

from rich.progress import Progress

from disa.model import Model
from streams.core.local import LocalEngine
from streams.core.repartition.router import SLICE_EVENTS, slice_ms
from streams.core.repartition.watermark import END_OF_TIME
from streams.core.result import Result
from streams.logs import SortedLog
from streams.messages.inputs import Event
from streams.messages.outputs import FileSource
from streams.serde.events import parse
from streams.serving import resolve
from streams.settings import Settings

_BATCH_EVENTS = 2_000


class Outputs(Protocol):
    """Takes what a replay publishes."""

    counts: Counter[str]

    @property
    def model(self) -> Model | None: ...

    def write(self, output: str, values: list[bytes]) -> None: ...

    def learn(self) -> bool:
        """Says whether there is a new model."""


def replay_in_process(
    log: SortedLog, settings: Settings, catalog: Mapping[str, str], results: Outputs, bars: Progress
) -> None:
    def publish(result: Result) -> None:
        results.counts.update(result.counts)
        for output, records in result.records.items():
            results.write(output, [value for _, value in records])

    bar = bars.add_task("Replaying", total=len(log))
    fixed = results.model is not None
    engine = LocalEngine(settings, results.model, publish, catalog)
    for batch in _batches(log, slice_ms(settings)):
        bars.advance(bar, len(batch))
        engine.run(batch, batch[-1].ts - settings.grace_ms, Result())
        if results.learn():
            engine.serve(resolve(settings, results.model, fixed=fixed, offline=True))
    engine.run([], END_OF_TIME, Result())


def _batches(log: SortedLog, span_ms: int) -> Iterator[list[Event]]:
    """Short in event time too, so that a busy key is sealed as it would be live."""
    batch: list[Event] = []
    for rows in log.batches(_BATCH_EVENTS):
        for kind, ts_ms, raw, file, line in rows:
            batch.append(parse(kind, raw, END_OF_TIME, FileSource(file, line)))
            long = len(batch) >= SLICE_EVENTS and ts_ms - batch[0].ts >= span_ms
            if long or len(batch) >= _BATCH_EVENTS:
                yield batch
                batch = []
    if batch:
        yield batch
