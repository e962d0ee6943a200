"""Our core logic, one event at a time, on a peer's key-value state.

The peers are spared the watermark, the timers and the dead letters. Instead the rig sends one
closing message for each key once all events are in, and that seals the key.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import orjson

from benchmarks.peers import say
from disa_client.wall_clock import now_ms
from streams.core.engine import Engine
from streams.core.repartition.inputs import Inputs
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.core.result import Result
from streams.core.state.store import PLAN_LAYOUT, TIMER, Changes
from streams.core.state.users import KeyName
from streams.messages.outputs import Record
from streams.models.files import read_model
from streams.serde.events import parse
from streams.serving import resolve
from streams.settings import Settings

ROLES = ("impressions", "clicks", "purchases")
OUTPUTS = ("actions", "rewards", "trajectories")


class Job(Engine):
    def __init__(self, settings: Settings, model: str, events: int, keys: int) -> None:
        serving = resolve(settings, read_model(Path(model)), offline=True)
        super().__init__(serving, Inputs(settings), self)
        self._milestones = {events: "joined", events + keys: "sealed"}
        self._handled = 0
        self._core_s = 0.0
        self._closing: list[KeyName] = []
        self._get: Callable[[bytes], bytes | None] = lambda _: None

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        return [self._get(key) for key in keys]

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return iter(())

    def _due(self, changes: Changes) -> list[KeyName]:
        return self._closing

    def handle(
        self, kind: str, event: dict[str, Any], get: Callable[[bytes], bytes | None]
    ) -> tuple[Changes, list[tuple[str, Record]]]:
        """The rows to change, and the records to publish by output."""
        if not self._handled:
            say("ready")
        self._get, self.watermark, result = get, NO_WATERMARK, Result()
        started = time.thread_time()
        if event.get("closing"):
            self._closing = [(event["user_id"], event["category_id"])]
            self.process([], END_OF_TIME, result)
        else:
            self._closing, raw = [], orjson.dumps(event)
            self.process([parse(kind, raw, now_ms())], NO_WATERMARK, result)
        self._core_s += time.thread_time() - started
        self._handled += 1
        if self._handled in self._milestones:
            say(self._milestones[self._handled], self._core_s)
        changes = {k: v for k, v in result.changes.items() if k[:1] not in (TIMER, PLAN_LAYOUT)}
        return changes, [(output, r) for output in OUTPUTS for r in result.records[output]]
