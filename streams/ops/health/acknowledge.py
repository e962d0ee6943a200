"""`disa acknowledge`: the operator knows of the records that were lost so far."""

from collections import Counter

from streams.errors import DisaError
from streams.kafka.control import read_control, send_control
from streams.kafka.reader import Reader
from streams.kafka.topics import partition_counts
from streams.ops.health.cluster import SILENT_MS, Cluster
from streams.settings import Settings
from streams.wall_clock import now_ms


async def acknowledge_losses(settings: Settings, reason: str) -> str:
    cluster = Cluster()
    async with Reader.of(settings, await partition_counts(settings, ["status"])) as reader:
        reader.seek(await reader.offsets_at(now_ms() - SILENT_MS))
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                cluster.take(message.value)
    if not cluster.workers(now_ms()):
        raise DisaError("no worker reports, so it is not known what was lost")
    lost, known = cluster.lost(now_ms()), (await read_control(settings)).get("acknowledged") or {}
    await send_control(settings, {"acknowledged": known | dict(lost)}, reason)
    return f"Acknowledged the loss of {(lost - Counter(known)).total():,} offsets."
