"""Stock Faust rebuilds a RocksDB table from our changelog."""

import sys
from typing import Any

import faust

from benchmarks.peers import FAUST_LOG_LEVEL, say
from streams.settings import load

settings = load()
app = faust.App(
    f"{settings.group_id}-stock",
    broker=f"kafka://{settings.broker}",
    store="rocksdb://",
    datadir=sys.argv[1],
    topic_partitions=settings.partitions,
    stream_recovery_delay=0,
    web_enabled=False,
)
changelog = app.topic(
    settings.topic("changelog"), key_serializer="raw", value_serializer="raw", allow_empty=True
)
table = app.Table("beliefs", key_type=bytes, value_type=bytes, changelog_topic=changelog)


@app.agent(app.topic(settings.topic("purchases"), value_type=bytes))
async def idle(stream: faust.StreamT[bytes]) -> None:
    """Faust assigns a table's partitions along with those of an agent."""
    async for _ in stream:
        pass


@app.on_partitions_assigned.connect
async def assigned(*_: Any, **__: Any) -> None:
    say("assigned")


@table.on_recover
async def recovered() -> None:
    say("recovered")


app.finalize()
faust.Worker(app, loglevel=FAUST_LOG_LEVEL, redirect_stdouts=False).execute_from_commandline()
