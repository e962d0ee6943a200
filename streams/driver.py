"""The worker's processing with no broker, for tests and back-tests."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import orjson

from disa.model import Model
from disa_client.control import control_record
from disa_client.wall_clock import now_ms
from streams.catalog import read_catalog
from streams.core.local import LocalEngine
from streams.core.repartition.watermark import END_OF_TIME
from streams.core.result import Result
from streams.learner.local import LocalLearner
from streams.messages.inputs import KINDS, TOPIC_ROLES, Event, Refusal
from streams.messages.outputs import OUTPUTS, TopicSource
from streams.models.files import read_model, settings_to_try
from streams.serde.decoder import Decoded, Decoder, topic_position
from streams.serde.events import parse, parse_screened
from streams.serving import resolve
from streams.settings import load


class Driver:
    """Events go in by `send`, time moves by `advance`, and messages come out by `read`."""

    def __init__(
        self,
        config: str | os.PathLike[str] | None = None,
        model: str | os.PathLike[str] | None = None,
    ) -> None:
        served = None if model is None else read_model(model)
        settings = load(config)
        self._settings = settings if served is None else settings_to_try(served, settings)
        self._engine = LocalEngine(self._settings, served, self._keep, read_catalog(settings))
        self._unread: dict[str, list[bytes]] = {output: [] for output in OUTPUTS}
        self._decoders = {t: Decoder.of_topic(settings, t) for t in settings.source_topics}
        self._offsets: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self._learner = LocalLearner(self._settings, served)
        self._learner.note(self._engine.serving, 0)

    def send(self, kind: str, events: Iterable[Mapping[str, Any] | bytes | None]) -> None:
        """Processes events of one kind as one batch. Bad ones go to dead letters.

        `kind` may be a source's `topic` instead, and the events are then that topic's records.
        """
        prefix = self._settings.topic_prefix
        if kind not in KINDS and prefix + kind not in self._decoders:
            known = [*KINDS, *(topic.removeprefix(prefix) for topic in self._decoders)]
            raise ValueError(f"unknown kind {kind!r}: use one of {', '.join(known)}")
        if kind == "request" and not self._settings.requests:
            raise ValueError("requests are off: set requests = true in the config")
        if isinstance(events, Mapping | bytes | str):
            raise TypeError("events must be a list of events, not one event")
        raws = [e if e is None or isinstance(e, bytes) else json.dumps(e).encode() for e in events]
        result = Result()
        if prefix + kind in self._decoders:
            arrivals = self._mapped(prefix + kind, raws, result)
        else:
            arrivals = self._flat(kind, raws, result)
        self._engine.run(arrivals, self._engine.watermark, result)

    def _mapped(self, topic: str, raws: list[bytes | None], result: Result) -> list[Event]:
        """If the registry does not answer, it raises, and nothing of the batch has been taken."""
        decode, now = self._decoders[topic].decode_blocking, now_ms()
        records = [
            Decoded(offset, raw, decode(raw, topic_position(topic, 0, offset), now))
            for offset, raw in enumerate(raws, self._offsets[topic])
        ]
        self._offsets[topic] += len(raws)
        arrivals: list[Event] = []
        for record in records:
            source = TopicSource(topic, 0, record.offset)
            if record.skipped:
                result.counts[f"skipped:{record.skipped}"] += 1
            for part in record.parts:
                if part.refusal is not None:
                    result.refuse(part.refusal, part.kind, source, record.raw, {"part": part.name})
                elif part.kind is not None:
                    arrivals.append(parse_screened(part.kind, part.event, source))
        return arrivals

    def _flat(self, kind: str, raws: list[bytes | None], result: Result) -> list[Event]:
        topic, now = self._settings.topic(TOPIC_ROLES[kind]), now_ms()
        arrivals: list[Event] = []
        for raw in raws:
            source = TopicSource(topic, 0, self._offsets[kind])
            self._offsets[kind] += 1
            try:
                arrivals.append(parse(kind, raw, now, source))
            except Refusal as refusal:
                result.refuse(refusal, kind, source, raw)
        return arrivals

    def advance(self, ts_ms: int) -> None:
        """Moves the watermark to `ts_ms`. It never goes back."""
        self._engine.run([], min(int(ts_ms), END_OF_TIME), Result())

    def read(self, output: str) -> list[dict[str, Any]]:
        """The unread messages of "actions", "rewards", "trajectories" or "dead-letters"."""
        if output not in OUTPUTS:
            raise ValueError(f"unknown output {output!r}: use one of {', '.join(OUTPUTS)}")
        unread, self._unread[output] = self._unread[output], []
        return [orjson.loads(value) for value in unread]

    def learn(self) -> dict[str, Any]:
        """Runs a round on all that was published, serves the result, and returns its report.

        The new deal holds from the watermark on, so `advance` to the present first.
        """
        report = self._learner.round()
        if (model := self.model) is not self._engine.serving.model:
            self._engine.serve(resolve(self._settings, model, offline=True))
            self._learner.note(self._engine.serving, max(self._engine.watermark + 1, 0))
        return report

    @property
    def model(self) -> Model | None:
        """The live one. Its `dumps()` is a model file."""
        return self._learner.model

    @property
    def control(self) -> list[tuple[bytes, bytes]]:
        """The control topic's records, for `ActionCache.put_control`. `learn` changes them."""
        return [self.default_plan]

    @property
    def default_plan(self) -> tuple[bytes, bytes]:
        """The one among them that gives keys with no action their δ."""
        deal = self._engine.serving.published_deal(self._engine.crowds)
        return control_record("deal", deal, 0, "")

    @property
    def counts(self) -> Counter[str]:
        """The totals so far, such as "accepted", "duplicate" and "behind"."""
        return +self._counts

    def _keep(self, result: Result) -> None:
        self._counts.update(result.counts)
        for output, records in result.records.items():
            self._unread[output] += [value for _, value in records]
        self._learner.take(result.records)
