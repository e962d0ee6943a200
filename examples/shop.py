"""An invented shop and its ad server, for docs/tutorial.md. Nothing about it is real.

    python examples/shop.py log shop.jsonl    writes two weeks of its ordinary traffic
    python examples/shop.py serve             serves shoppers under DISA, until Ctrl-C

`show_page` is the part to copy into an ad server of your own.
"""

import json
import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import typer
from confluent_kafka import Producer

from streams.client import ActionCache, Client, click_prices

Fields = dict[str, Any]
Publish = Callable[[str, Fields], None]

PERSUASION = {"tents": 0.25, "lamps": 0.15, "boots": 0.05, "books": 0, "games": 0, "soap": 0}
"""By category: what a click adds to the chance of buying."""
DAY_MS = 86_400_000

app = typer.Typer(add_completion=False, help=__doc__)


def show_page(
    client: ActionCache, publish: Publish, user_id: str, candidates: list[Fields], now_ms: int
) -> tuple[Fields, float]:
    """Holds one auction, and reports its winner. Returns the impression and its click's price."""
    ranked = client.rank(user_id, candidates, "home", now_ms)  # each gains delta and action_id
    impression = ranked[0] | {
        "id": uuid4().hex,
        "ts": now_ms,
        "user_id": user_id,
        "scenario": "home",
    }
    publish("impression", impression)
    return impression, click_prices(ranked)[0] or 0.0


def visit(
    client: ActionCache, publish: Publish, user_id: str, now_ms: int, rng: random.Random
) -> None:
    """A shopper sees a few pages, may click, and may buy with or without an ad."""
    chances = dict.fromkeys(rng.sample(sorted(PERSUASION), 3), 0.015)
    for page in range(rng.randint(1, 4)):
        ads = [
            {"category_id": name, "bid": rng.uniform(0.5, 1.5), "price": 40, "pctr": 0.08}
            for name in chances
        ]
        shown, price = show_page(client, publish, user_id, ads, now_ms + page)
        if rng.random() < shown["pctr"]:
            same = {name: shown[name] for name in ("id", "ts", "user_id", "category_id")}
            publish("click", same | {"impression_id": shown["id"], "cost": price})
            chances[shown["category_id"]] += PERSUASION[shown["category_id"]]
    for category, chance in chances.items():
        if rng.random() < chance:
            order = {"id": uuid4().hex, "ts": now_ms + 5, "user_id": user_id}
            publish("purchase", order | {"category_id": category, "price": rng.randint(20, 60)})


@app.command()
def log(file: Path, shoppers: int = 20_000) -> None:
    """Write two weeks of traffic, in which DISA plays no part."""
    rng, untouched, now_ms = random.Random(0), ActionCache(), int(time.time() * 1000)
    with file.open("x") as lines:

        def publish(kind: str, event: Fields) -> None:
            print(json.dumps({"type": kind, **event}), file=lines)

        for number in range(shoppers):
            visit(untouched, publish, f"old{number}", now_ms - rng.randrange(14 * DAY_MS), rng)
    print(f"Wrote {file}.")


@app.command()
def serve(
    broker: str = typer.Option("127.0.0.1:9092", envvar="DISA_BROKER"), rate: int = 200
) -> None:
    """Serve this many new shoppers a second: u1, u2 and so on."""
    producer = Producer({"bootstrap.servers": broker, "enable.idempotence": True})

    def publish(kind: str, event: Fields) -> None:
        producer.produce(f"ads.{kind}s", json.dumps(event))
        producer.poll(0)

    rng = random.Random()
    with Client(broker=broker) as client, suppress(KeyboardInterrupt):
        print("Serving shoppers. Ctrl-C stops.", flush=True)
        for number in _paced(rate):
            visit(client, publish, f"u{number}", int(time.time() * 1000), rng)
    producer.flush(5)


def _paced(rate: int) -> Iterator[int]:
    started = time.monotonic()
    for number in count(1):
        time.sleep(max(0, started + number / rate - time.monotonic()))
        yield number


if __name__ == "__main__":
    app()
