"""Steady traffic on a fast clock, with disorder within the grace, repeats and bad records."""

import heapq
import json
import threading
from contextlib import contextmanager
from itertools import count

from confluent_kafka.admin import NewPartitions

from tests.support.logs import T0, event, impression, market_log

WINDOW_MS, GRACE_MS = 20_000, 2_000
INPUTS = {"requests": 2, "impressions": 6, "clicks": 3, "purchases": 1}
LAST_USER = "the end"
_TICK_S, _TICK_MS = 0.1, 1_000
_VISITS = 10


class Traffic:
    def __init__(self, deployment, rng):
        self.events, self.repeats, self.bad = [], 0, 0
        self._deployment, self._rng = deployment, rng
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._waiting, self._serial = [], count()
        self._partitions, self._stalled, self._held = dict(INPUTS), None, []
        self._murmur = deployment.make_producer(
            partitioner="murmur2", **{"compression.type": "zstd"}
        )
        self._crc = deployment.make_producer(partitioner="consistent")
        deployment.create(**INPUTS)
        self._thread.start()

    @property
    def records(self):
        return len(self.events) + self.repeats + self.bad

    @contextmanager
    def stalled(self, role):
        """Meanwhile a topic's records are held back. Then they follow, in their order."""
        self._stalled = role
        yield
        self._stalled = None

    def add_partition(self, role):
        """Returns its number. The producers find it by themselves."""
        self._partitions[role] += 1
        grown = NewPartitions(self._deployment.settings.topic(role), self._partitions[role])
        for added in self._deployment.admin.create_partitions([grown]).values():
            added.result()
        return self._partitions[role] - 1

    def _run(self):
        for tick in count():
            self._plan(tick)
            self._send_until(T0 + (tick - 10) * _TICK_MS)
            if self._stopping.wait(_TICK_S):
                return

    def _plan(self, tick):
        rng = self._rng
        for one in market_log(rng, _VISITS, requests=True, window_ms=WINDOW_MS, grace_ms=GRACE_MS):
            one["ts"] += tick * _TICK_MS
            if one["user_id"] in (None, "NULL"):
                one["id"] += f"-{tick}"
            else:
                one["user_id"] = f"{tick}{one['user_id']}"
            self.events.append(one)
            copies = 1 + (rng.random() < 0.03)
            self.repeats += copies - 1
            for _ in range(copies):
                due = one["ts"] + rng.randrange(GRACE_MS)
                heapq.heappush(self._waiting, (due, next(self._serial), one))
        if tick % 10 == 0 and self._stalled != "clicks":
            self.bad += 1
            self._crc.produce(self._deployment.settings.topic("clicks"), b"not json")

    def _send_until(self, ts):
        due, self._held, stalled = self._held, [], self._stalled
        while self._waiting and self._waiting[0][0] <= ts:
            due.append(heapq.heappop(self._waiting)[2])
        for one in due:
            if one["type"] + "s" == stalled:
                self._held.append(one)
                continue
            producer = self._murmur if one["type"] == "impression" else self._crc
            key = None if one["type"] == "purchase" else one["user_id"]
            topic = self._deployment.settings.topic(one["type"] + "s")
            producer.produce(topic, json.dumps(one), key)
            producer.poll(0)

    def stop(self):
        self._stopping.set()
        self._thread.join()

    def finish(self):
        """Sends the rest, then an event on each partition that takes the watermark past it all.

        Returns how many of those there are.
        """
        self.stop()
        self._send_until(2**62)
        assert self._murmur.flush(120) == self._crc.flush(120) == 0
        end = max(one["ts"] for one in self.events) - T0 + 3 * WINDOW_MS
        for role, partitions in self._partitions.items():
            for partition in range(partitions):
                name, kind = f"end{partition}", role.removesuffix("s")
                last = event(kind, name, end, LAST_USER, impression_id="none")
                last = impression(name, end, LAST_USER) if kind == "impression" else last
                self._deployment.send(last, partition=partition)
        return sum(self._partitions.values())
