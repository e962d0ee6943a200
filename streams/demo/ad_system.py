"""A simulated ad system. It knows the product only through its topics and its client."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson

from disa.model import Model
from disa.study.world import Requests, World
from disa_client.kafka.reader import Message, Reader
from streams.client import ActionCache
from streams.demo.shoppers import Shoppers
from streams.errors import DisaError
from streams.kafka.writer import Writer
from streams.settings import Settings

Fields = dict[str, Any]


class AdSystem:
    def __init__(
        self,
        world: World,
        settings: Settings,
        reader: Reader,
        writer: Writer,
        check: Callable[[], None],
    ) -> None:
        """`check` raises if a process that the system waits for has ended."""
        self.events = 0
        self.model: int | None = None
        self.policy_model: int | None = None
        """The first version that had a policy."""
        self.serving_policy = False
        self.measured = 0
        """The shoppers who arrived once a policy was served."""
        self._world = world
        self._settings = settings
        self._reader = reader
        self._writer = writer
        self._check = check
        self._cache = ActionCache()
        self._unanswered: set[str] = set()
        self._turn = 0

    async def play_round(self, shoppers: Shoppers, newcomers: int) -> None:
        """Each stage waits for its answers, so that no request is served from a stale action."""
        if self.serving_policy:
            self.measured += newcomers
        waiting, times = shoppers.next_round(newcomers)
        requests = self._rank(waiting, times.tolist())
        deltas = np.array([request["candidates"][0]["delta"] for request in requests])
        outcomes = shoppers.respond(waiting, times, deltas)
        if self._settings.requests:
            await self._send({"requests": requests}, {request["user_id"] for request in requests})
        impressions = [_impression(requests[i]) for i in np.flatnonzero(outcomes.shown)]
        await self._send({"impressions": impressions}, {shown["user_id"] for shown in impressions})
        clicks = [_feedback(requests[i], 300) for i in np.flatnonzero(outcomes.click)]
        purchases = [_feedback(requests[i], 600) for i in np.flatnonzero(outcomes.purchase)]
        answers = {f"click:{click['id']}" for click in clicks} | {c["user_id"] for c in clicks}
        answers |= {f"purchase:{purchase['id']}" for purchase in purchases}
        await self._send({"clicks": clicks, "purchases": purchases}, answers)
        self._cache.expire(shoppers.now_ms - self._settings.grace_ms)

    def _rank(self, waiting: Requests, times: list[int]) -> list[Fields]:
        columns = (waiting.episode, waiting.scenario, waiting.category, waiting.bid, waiting.price)
        requests = []
        for ts, *row in zip(times, *[column.tolist() for column in columns], strict=True):
            user, scenario = f"u{row[0]}", self._world.scenarios[row[1]]
            ad = {"category_id": f"c{row[2]}", "bid": row[3], "price": row[4]}
            request = {"id": f"{user}-{ts}", "ts": ts, "user_id": user, "scenario": scenario}
            requests.append(request | {"candidates": self._cache.rank(user, [ad], scenario, ts)})
        return requests

    async def _send(self, events: dict[str, list[Fields]], answers: set[str]) -> None:
        """`answers` holds the users whose action, and the ids whose reward, must come back."""
        settings = self._settings
        self._turn += 1
        record_batches = []
        for role, batch in events.items():
            self.events += len(batch)
            for share in range(settings.partitions):
                values = [(None, orjson.dumps(e)) for e in batch[share :: settings.partitions]]
                partition = (share + self._turn) % settings.partitions
                record_batches.append((settings.topic(role), partition, values))
        self._unanswered = answers
        await self._writer.write(record_batches)
        deadline = time.monotonic() + settings.stall_s
        while self._unanswered:
            self._check()
            if time.monotonic() > deadline:
                raise DisaError(f"the worker left {len(self._unanswered)} events unanswered")
            for message in await self._reader.poll(0.5):
                self._take(message)

    def _take(self, message: Message) -> None:
        topic = self._settings.topic
        if message.topic == topic("control"):
            self._cache.put_control(message.key, message.value)
        elif message.value is None:
            return
        elif message.topic == topic("actions"):
            self._cache.put_action(message.key, message.value)
            self._take_action(orjson.loads(message.value))
        elif message.topic == topic("rewards"):
            self._unanswered.discard(orjson.loads(message.value)["id"])
        elif self.policy_model is None and (model := Model.loads(message.value)).policy:
            self.policy_model = model.version

    def _take_action(self, action: Fields) -> None:
        self._unanswered.discard(action["user_id"])
        self.model = action["model"]
        if self.model and self.policy_model and self.model >= self.policy_model:
            self.serving_policy = True


def _impression(request: Fields) -> Fields:
    shown: Fields = request["candidates"][0] | {"request_id": request["id"]}
    names = ("id", "user_id", "scenario")
    return shown | {name: request[name] for name in names} | {"ts": request["ts"] + 100}


def _feedback(request: Fields, after_ms: int) -> Fields:
    return {
        "id": request["id"],
        "ts": request["ts"] + after_ms,
        "user_id": request["user_id"],
        "category_id": request["candidates"][0]["category_id"],
        "impression_id": request["id"],
    }
