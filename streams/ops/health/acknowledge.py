"""`disa acknowledge`: the operator knows of what was lost so far."""

from collections import Counter

from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.kafka.control import read_control, send_control
from streams.messages.money_warnings import FOREIGN
from streams.messages.remade import remade_sentence
from streams.ops.health.cluster import HISTORY_MS, Cluster
from streams.settings import Settings


async def acknowledge_losses(settings: Settings, reason: str) -> str:
    cluster = Cluster()
    async with Reader.of(settings, await partition_counts(settings, ["status"])) as reader:
        reader.seek(await reader.offsets_at(now_ms() - HISTORY_MS))
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                cluster.take(message.value)
    remade = cluster.remade()
    if "changelog" in remade:
        raise DisaError(remade_sentence("changelog", settings.topic("changelog")))
    if not cluster.workers(now_ms()) and not remade:
        raise DisaError("no worker reports, so it is not known what was lost")
    control, lost = await read_control(settings), cluster.lost(now_ms())
    known, known_ids = (control.get(name) or {} for name in ("acknowledged", "acknowledged_topics"))
    values = {"acknowledged": known | dict(lost + Counter({FOREIGN: cluster.totals()[FOREIGN]}))}
    values |= {"acknowledged_topics": known_ids | remade} if remade else {}
    await send_control(settings, values, reason)
    topics = [settings.topic(role) for role, new in remade.items() if known_ids.get(role) != new]
    offsets = f"Acknowledged the loss of {(lost - Counter(known)).total():,} offsets"
    return offsets + "".join(f", and that {topic} was made again" for topic in topics) + "."
