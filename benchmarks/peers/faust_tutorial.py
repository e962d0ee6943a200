"""The job as Faust's tutorial has it: Records, `group_by`, a RocksDB table, and `send`."""

import sys

import faust

from benchmarks.peers import FAUST_LOG_LEVEL
from benchmarks.peers.job import OUTPUTS, ROLES, Job
from streams.settings import load

settings = load()
data_dir, model, events, keys = sys.argv[1:]
job = Job(settings, model, int(events), int(keys))
app = faust.App(
    settings.group_id,
    broker=f"kafka://{settings.broker}",
    store="rocksdb://",
    datadir=data_dir,
    topic_partitions=settings.partitions,
    web_enabled=False,
)


class Event(faust.Record):
    user_id: str
    category_id: str
    id: str = None
    ts: int = None
    scenario: str = None
    item_id: str = None
    bid: float = None
    price: float = None
    pctr: float = None
    delta: float = None
    action_id: str = None
    impression_id: str = None
    closing: bool = False


table = app.Table("beliefs", key_type=bytes, value_type=bytes)
outputs = {
    role: app.topic(settings.topic(role), key_type=bytes, value_type=bytes) for role in OUTPUTS
}


def add_agent(role: str) -> None:
    @app.agent(app.topic(settings.topic(role), value_type=Event), name=role)
    async def believe(stream: faust.StreamT[Event]) -> None:
        async for event in stream.group_by(Event.user_id):
            changes, records = job.handle(role.removesuffix("s"), event.asdict(), table.get)
            for key, row in changes.items():
                if row is None:
                    table.pop(key, None)
                else:
                    table[key] = row
            for output, (key, value) in records:
                await outputs[output].send(key=key, value=value)


for input_role in ROLES:
    add_agent(input_role)
app.finalize()
faust.Worker(app, loglevel=FAUST_LOG_LEVEL, redirect_stdouts=False).execute_from_commandline()
