"""The job in Quix Streams: `concat`, `group_by`, a stateful function, and exactly-once output."""

import sys
from typing import Any

from quixstreams import Application, State

from benchmarks.peers.job import OUTPUTS, ROLES, Job
from streams.settings import load

settings = load()
data_dir, model, events, keys = sys.argv[1:]
job = Job(settings, model, int(events), int(keys))
app = Application(
    broker_address=settings.broker,
    consumer_group=settings.group_id,
    auto_offset_reset="earliest",
    state_dir=data_dir,
    processing_guarantee="exactly-once",
    loglevel="WARNING",
)


class Keyed(bytes):
    """A value that knows its key, since `to_topic` takes the key from the value."""

    key: bytes

    def __new__(cls, key: bytes, value: bytes) -> "Keyed":
        keyed = super().__new__(cls, value)
        keyed.key = key
        return keyed


def believe(event: dict[str, Any], state: State) -> list[Any]:
    changes, records = job.handle(event["kind"], event, lambda key: state.get_bytes(key.hex()))
    for key, row in changes.items():
        if row is None:
            state.delete(key.hex())
        else:
            state.set_bytes(key.hex(), row)
    return records


def source(role: str) -> Any:
    kind = role.removesuffix("s")
    return app.dataframe(app.topic(settings.topic(role))).update(lambda e: e.update(kind=kind))


impressions, clicks, purchases = map(source, ROLES)
by_user = impressions.concat(clicks).concat(purchases).group_by("user_id")
published = by_user.apply(believe, stateful=True, expand=True)
for output in OUTPUTS:
    topic = app.topic(settings.topic(output), key_serializer="bytes", value_serializer="bytes")
    records = published.filter(lambda pair, output=output: pair[0] == output)
    keyed = records.apply(lambda pair: Keyed(*pair[1]))
    keyed.to_topic(topic, key=lambda value: value.key)
app.run()
