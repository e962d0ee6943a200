"""The demo's side of Kafka. It knows the product only through its topics and its client."""

import time
from collections.abc import Callable, Hashable

import orjson

from disa_client.control import ControlState
from disa_client.kafka.reader import Message, Reader
from disa_client.wall_clock import now_ms
from streams.client import ActionCache
from streams.errors import DisaError
from streams.kafka.topics import input_roles
from streams.kafka.writer import Writer
from streams.messages.inputs import TOPIC_ROLES
from streams.messages.status import LearnerStatus, WorkerStatus, read_status
from streams.models.live import LiveState
from streams.settings import to_ms

FOLLOWED = ("actions", "rewards", "control", "status")
_PATIENCE_S = 1_800
"""Only for a process that hangs. One that ends is noticed at once."""


class AdSystem:
    def __init__(
        self, live: LiveState, reader: Reader, writer: Writer, check: Callable[[], None]
    ) -> None:
        """`reader` has `FOLLOWED`. `check` raises if a process of the demo has ended."""
        self.cache = ActionCache()
        self._live, self._settings = live, live.settings
        self._reader = reader
        self._writer = writer
        self._check = check
        self._control = ControlState()
        self._unanswered: set[Hashable] = set()
        self._worker: WorkerStatus | None = None
        self._learner: LearnerStatus | None = None

    async def report(self, events: dict[str, list[bytes]]) -> None:
        """Waits for the answers, so that no page is served from a stale action."""
        for kinds in (("request", "impression"), ("click", "purchase")):
            stage = {kind: events[kind] for kind in kinds if kind in events}
            self._unanswered = {
                _answer(k, e) for k in stage.keys() - {"purchase"} for e in stage[k]
            }
            count = self._settings.partitions
            await self._writer.write(
                [
                    (self._settings.topic(TOPIC_ROLES[kind]), n, [(None, e) for e in own[n::count]])
                    for kind, own in stage.items()
                    for n in range(count)
                ]
            )
            await self._until(lambda: not self._unanswered, "the worker's answers")

    async def skip_to(self, ts_ms: int) -> None:
        """Dates an event on every input partition so late that all before it is sealed."""
        settings, ad = self._settings, {"category_id": "clock"}
        event = {"id": ts_ms, "ts": ts_ms, "user_id": "clock", "scenario": "home", **ad}
        tick = [(None, orjson.dumps(event | {"candidates": [ad], "price": 0, "cost": 0}))]
        topics = map(settings.topic, input_roles(settings))
        await self._writer.write([(t, n, tick) for t in topics for n in range(settings.partitions)])

        def sealed() -> bool:
            partitions = self._worker.partitions if self._worker else []
            there = [p for p in partitions if (p.watermark or 0) >= ts_ms - settings.grace_ms]
            open_keys = sum(p.totals.get("keys", 0) for p in there)
            return len(there) == settings.partitions and open_keys <= 1

        await self._until(sealed, "the worker to seal the trajectories")
        self.cache.expire(ts_ms)

    async def await_round(self) -> None:
        """Returns once the learner has seen all that is sealed by now."""
        due_ms = now_ms() + to_ms(self._settings.learn_every_s)

        def learned() -> bool:
            return bool(
                self._learner and self._learner.ts > due_ms and self._learner.state == "waiting"
            )

        await self._until(learned, "the learner")

    async def await_deal(self) -> None:
        """Returns once the cache and the learner know what the live model's deal is."""
        await self._live.catch_up()
        serving = self._live.serving
        experiment = serving.dealing.deal.experiment

        def announced() -> bool:
            stages = self._control.get("stages")
            staged = stages[-1].experiment == experiment if stages else not experiment.share
            return self._control.deal == serving.published_deal() and (
                staged or not experiment.ramp
            )

        await self._until(announced, "the worker's deal")

    async def _until(self, done: Callable[[], bool], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE_S
        while not done():
            self._check()
            if time.monotonic() > deadline:
                raise DisaError(f"waited {_PATIENCE_S} s for {what}")
            for message in await self._reader.poll(0.5):
                self._take(message)

    def _take(self, message: Message) -> None:
        topic = self._settings.topic
        if message.topic == topic("control"):
            self.cache.put_control(message.key, message.value)
            self._control.take(message.key, message.value)
        elif message.value is None:
            return
        elif message.topic == topic("actions"):
            self.cache.put_action(message.key, message.value)
            action = orjson.loads(message.value)
            self._unanswered.discard((action["user_id"], action["category_id"], action["ts"]))
        elif message.topic == topic("rewards"):
            reward = orjson.loads(message.value)
            self._unanswered.discard((reward["user_id"], reward["id"]))
        elif isinstance(status := read_status(message.value), WorkerStatus):
            self._worker = status
        elif isinstance(status, LearnerStatus):
            self._learner = status


def _answer(kind: str, value: bytes) -> Hashable:
    """Names the action or the reward that an event brings back."""
    event = orjson.loads(value)
    if kind == "click":
        return event["user_id"], f"click:{event['id']}"
    category = event.get("candidates", [event])[0]["category_id"]
    return event["user_id"], str(category), event["ts"]
