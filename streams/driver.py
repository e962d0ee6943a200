"""The worker's processing with no broker, for tests and back-tests."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from streams.core.engine import Arrival, Result
from streams.core.local import LocalEngine
from streams.core.repartition.watermark import END_OF_TIME
from streams.messages.control import control_record
from streams.messages.inputs import KINDS, TOPIC_ROLES, Refusal
from streams.messages.outputs import OUTPUTS, TopicSource
from streams.models.files import read_model, settings_for
from streams.serde.events import parse
from streams.settings import load
from streams.wall_clock import now_ms


class Driver:
    """Events go in by `send`, time moves by `advance`, and messages come out by `read`."""

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        model: str | os.PathLike[str] | None = None,
    ) -> None:
        served = None if model is None else read_model(model)
        settings = load(config)
        self._settings = settings if served is None else settings_for(served, settings)
        self._engine = LocalEngine(self._settings, self._keep)
        self._engine.serve(self._settings, served)
        self._unread: dict[str, list[bytes]] = {output: [] for output in OUTPUTS}
        self._offsets: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()

    def send(self, kind: str, events: Iterable[Mapping[str, Any] | bytes | None]) -> None:
        """Processes events of one kind as one batch. Bad ones go to dead letters."""
        if kind not in KINDS:
            raise ValueError(f"unknown kind {kind!r}: use one of {', '.join(KINDS)}")
        if kind == "request" and not self._settings.requests:
            raise ValueError("requests are off: set requests = true in the config")
        if isinstance(events, Mapping | bytes | str):
            raise TypeError("events must be a list of events, not one event")
        raws = [e if e is None or isinstance(e, bytes) else json.dumps(e).encode() for e in events]
        topic, now = self._settings.topic(TOPIC_ROLES[kind]), now_ms()
        arrivals: list[Arrival] = []
        result = Result()
        for raw in raws:
            source = TopicSource(topic, 0, self._offsets[kind])
            self._offsets[kind] += 1
            try:
                arrivals.append((parse(kind, raw, now), raw, source))
            except Refusal as refusal:
                result.refuse(refusal, kind, source, raw)
        self._engine.run(arrivals, self._engine.watermark, result)

    def advance(self, ts_ms: int) -> None:
        """Moves the watermark to `ts_ms`. It never goes back."""
        self._engine.run([], min(int(ts_ms), END_OF_TIME), Result())

    def read(self, output: str) -> list[dict[str, Any]]:
        """The unread messages of "actions", "rewards", "trajectories" or "dead-letters"."""
        if output not in OUTPUTS:
            raise ValueError(f"unknown output {output!r}: use one of {', '.join(OUTPUTS)}")
        unread, self._unread[output] = self._unread[output], []
        return [orjson.loads(value) for value in unread]

    @property
    def default_plan(self) -> tuple[bytes, bytes]:
        """The control topic's record of the default plan, for `ActionCache.put_control`."""
        return control_record("default_plan", self._engine.serving.default_plan, 0, "")

    @property
    def counts(self) -> Counter[str]:
        """The totals so far, such as "accepted", "duplicate" and "behind"."""
        return +self._counts

    def _keep(self, result: Result) -> None:
        self._counts.update(result.counts)
        for output, records in result.records.items():
            self._unread[output] += [value for _, value in records]
