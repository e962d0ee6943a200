"""The sink beside the worker, the delay to Redis, look-ups, and the client's memory.

python -m benchmarks.serving
"""

import argparse
import gc
import signal
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
from confluent_kafka import Consumer

from benchmarks.redis_server import RedisServer
from benchmarks.rig import Contender, Rig
from benchmarks.workloads import SCENARIOS, Workload, model_file
from disa_client.redis_format import Keys
from disa_client.wall_clock import now_ms
from streams.broker import LocalBroker
from streams.client import ActionCache, RedisClient

BACKLOG = Workload(users=40_000, steps=3)
STEADY_S, WARM_S = 15, 3
LOOKUPS = 10_000
_ASKED_AT_ONCE = 2_000


class Delays(NamedTuple):
    topic: list[float]
    redis: list[float]


def show(name: str, figure: str) -> None:
    print(f"{name:<52}{figure}", flush=True)


def percentiles(values: list[float], unit: str) -> str:
    return ", ".join(f"p{rank} {np.percentile(values, rank):.0f} {unit}" for rank in (50, 99))


def load_backlog(rig: Rig, model: Path) -> int:
    """Moved to end about now, or Redis would expire each action as it came."""
    events = [(role, key, orjson.loads(value)) for role, key, value in BACKLOG.rows(model)]
    shift = now_ms() - max(event["ts"] for *_, event in events)
    return rig.load(
        (role, key, orjson.dumps(event | {"ts": event["ts"] + shift}))
        for role, key, event in events
    )


def total(rig: Rig, worker: Contender, name: str) -> int:
    return sum(p["totals"].get(name, 0) for p in rig.status(worker).get("partitions", []))


def backlog(rig: Rig, redis: RedisServer, model: Path) -> tuple[Contender, Contender]:
    """One after the other. Each is counted from when it has joined, so imports are left out."""
    events, worker = load_backlog(rig, model), rig.worker("worker", model)
    rig.until(lambda: "assigned" in worker.log.read_text())
    before_s = worker.cpu_s()
    rig.until(lambda: total(rig, worker, "in") == events)
    worker_us = (worker.cpu_s() - before_s) / events * 1e6
    actions, empty = total(rig, worker, "actions"), redis.client.info()

    sink = rig.start("streams", "sink", "--redis", redis.url)
    rig.until(lambda: redis.client.exists(Keys(rig.settings.topic_prefix).sink))
    before_s = sink.cpu_s()
    rig.until(lambda: rig.status(sink).get("written", 0) >= actions)
    sink_us, full = (sink.cpu_s() - before_s) / actions * 1e6, redis.client.info()
    grown = {name: full[name] - empty[name] for name in full if name.startswith("used_cpu_")}
    redis_us = (grown["used_cpu_sys"] + grown["used_cpu_user"]) / actions * 1e6
    key_bytes = (full["used_memory"] - empty["used_memory"]) / BACKLOG.users
    show(f"Backlog of {events:,} events: worker", f"{worker_us:.1f} µs an event")
    show(f"  sink, on its {actions:,} actions", f"{sink_us:.1f} µs an action")
    show("  sink over worker", f"{sink_us / worker_us:.2f}")
    show("  Redis", f"{redis_us:.1f} µs an action, {key_bytes:.0f} bytes a key")
    return worker, sink


def delays(rig: Rig, redis: RedisServer, actions: Consumer, seconds: float, rate: int) -> Delays:
    """From when each impression was due until its action is seen, in milliseconds."""
    producer = rig.producer(**{"linger.ms": 2, "sticky.partitioning.linger.ms": 0})
    keys, topic = Keys(rig.settings.topic_prefix), rig.settings.topic("impressions")
    count, sent, started = round(seconds * rate), 0, time.time()
    awaited: dict[str, float] = {}
    found = Delays([], [])
    while min(map(len, found)) < count:
        if time.time() > started + seconds + 60:
            raise TimeoutError("actions are missing")
        while sent < min(count, (time.time() - started) * rate):
            user, due = f"{started}-{sent}", started + sent / rate
            event = {"id": "1", "ts": round(due * 1000), "user_id": user, "category_id": "7"}
            ad = {"scenario": SCENARIOS[1], "bid": 2.0, "price": 100.0}
            producer.produce(topic, orjson.dumps(event | ad))
            awaited[keys.action(user, "7")] = due
            sent += 1
        producer.poll(0)
        records = [record for record in actions.consume(10_000, 0.005) if not record.error()]
        found.topic.extend(now_ms() - orjson.loads(record.value())["ts"] for record in records)
        asked = list(islice(awaited, _ASKED_AT_ONCE)) or [keys.action("nobody", "7")]
        values, now = redis.client.mget(asked), time.time()
        seen = [key for key, value in zip(asked, values, strict=True) if value]
        found.redis.extend(1000 * (now - awaited.pop(key)) for key in seen)
    return found


def steady(rig: Rig, redis: RedisServer, worker: Contender, sink: Contender, rate: int) -> None:
    actions = rig.consumer("actions")
    places = actions.assignment()
    for place in places:
        place.offset = actions.get_watermark_offsets(place)[1]
    actions.assign(places)
    delays(rig, redis, actions, WARM_S, rate)
    before_s = [worker.cpu_s(), sink.cpu_s()]
    waits = delays(rig, redis, actions, STEADY_S, rate)
    spent_s = np.array([worker.cpu_s(), sink.cpu_s()]) - before_s
    worker_us, sink_us = spent_s / len(waits.redis) * 1e6
    show(f"At {rate:,} events a second: event to Redis", percentiles(waits.redis, "ms"))
    show("  event to a consumer of the action topic", percentiles(waits.topic, "ms"))
    show("  worker and sink", f"{worker_us:.0f} and {sink_us:.0f} µs an event")
    show("  sink over worker", f"{sink_us / worker_us:.2f}")


def lookups(rig: Rig, redis: RedisServer) -> None:
    """The two take turns, so that a busy moment falls on both."""
    keys, names = Keys(rig.settings.topic_prefix), list(BACKLOG.names())
    spans: dict[str, list[float]] = {"RedisClient.lookup": [], "a bare MGET by redis-py": []}

    def timed(name: str, call: Callable[..., object], *arguments: object) -> object:
        started = time.perf_counter()
        answer = call(*arguments)
        spans[name].append((time.perf_counter() - started) * 1e6)
        return answer

    with RedisClient(redis.url, topic_prefix=rig.settings.topic_prefix, timeout_s=5) as client:
        rig.until(lambda: client.connected)
        for number in range(LOOKUPS):
            asked = *names[2 * number], SCENARIOS[number % 9], now_ms()
            if timed("RedisClient.lookup", client.lookup, *asked).action_id is None:
                raise RuntimeError(f"no action was found for {asked}")
            pair = [keys.serving, keys.action(*names[2 * number + 1])]
            timed("a bare MGET by redis-py", redis.client.mget, pair)
    for name, values in spans.items():
        show(f"Look-up: {name}", percentiles(values, "µs"))


def memory(rig: Rig) -> None:
    """All that Python allocates for a cache of the worker's actions, shared plans included."""
    records, plans = [], set()
    for value in rig.read("actions"):
        action = orjson.loads(value)
        records.append((orjson.dumps([action["user_id"], action["category_id"]]), value))
        plans.add(orjson.dumps(action["plan"]))
    tracemalloc.start()
    cache = ActionCache()
    for key, value in records:
        cache.put_action(key, value)
    gc.collect()
    each = tracemalloc.get_traced_memory()[0] / len(cache)
    tracemalloc.stop()
    show(f"Client: {len(cache):,} keys, {len(plans):,} distinct plans", f"{each:.0f} bytes a key")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="serve this one, and train none")
    parser.add_argument("--rate", type=int, default=1_000, help="events a second, for the delay")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop the servers as after Ctrl-C
    with tempfile.TemporaryDirectory(prefix="disa-serving-") as folder:
        scratch = Path(folder)
        model = options.model or model_file(scratch, requests=False, plans=True)
        with (
            LocalBroker(scratch / "kafka") as broker,
            RedisServer(scratch / "redis") as redis,
            Rig(broker, scratch) as rig,
        ):
            worker, sink = backlog(rig, redis, model)
            steady(rig, redis, worker, sink, options.rate)
            memory(rig)
            lookups(rig, redis)


if __name__ == "__main__":
    main()
