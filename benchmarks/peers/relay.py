"""A stateless relay in aiokafka: inputs → events topic → action topic, by whole batches.

Given a count it is the floor for cost. Given "transactional", each hop commits its records and
its offsets together, and it is the yardstick for latency.
"""

import asyncio
import sys
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks.peers import say
from streams.settings import load

settings = load()
KEY = b"any"  # a compacted topic needs one
transactional = sys.argv[1] == "transactional"


async def forward(producer: AIOKafkaProducer, topic: str, fetched: dict[Any, list[Any]]) -> None:
    sent = []
    for source, messages in fetched.items():
        batch = producer.create_batch()
        for message in messages:
            if batch.append(timestamp=message.timestamp, key=KEY, value=message.value) is None:
                sent.append(await producer.send_batch(batch, topic, partition=source.partition))
                batch = producer.create_batch()
                batch.append(timestamp=message.timestamp, key=KEY, value=message.value)
        sent.append(await producer.send_batch(batch, topic, partition=source.partition))
    await asyncio.gather(*sent)


async def hop(sources: list[str], destination: str) -> None:
    group, count = f"{settings.group_id}-{destination}", 0
    consumer = AIOKafkaConsumer(
        *map(settings.topic, sources),
        bootstrap_servers=settings.broker,
        group_id=group,
        auto_offset_reset="earliest",
        enable_auto_commit=not transactional,
        isolation_level="read_committed",
    )
    producer = AIOKafkaProducer(
        bootstrap_servers=settings.broker,
        enable_idempotence=True,
        transactional_id=group if transactional else None,
        max_batch_size=900_000,
        retry_backoff_ms=5,
    )
    async with consumer, producer:
        say(f"ready-{destination}")
        while True:
            if not (fetched := await consumer.getmany(timeout_ms=1_000)):
                continue
            if transactional:
                async with producer.transaction():
                    await forward(producer, settings.topic(destination), fetched)
                    ends = {source: messages[-1].offset + 1 for source, messages in fetched.items()}
                    await producer.send_offsets_to_transaction(ends, group)
                continue
            await forward(producer, settings.topic(destination), fetched)
            count += sum(map(len, fetched.values()))
            if count == int(sys.argv[1]):
                say(f"done-{destination}")


async def main() -> None:
    await asyncio.gather(
        hop(["impressions", "clicks", "purchases"], "events"), hop(["events"], "actions")
    )


asyncio.run(main())
