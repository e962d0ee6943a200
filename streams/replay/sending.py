"""Publishes a sorted log to the input topics."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

from rich.progress import Progress

from disa_client.kafka.admin import partition_counts
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.kafka.inputs import require_flat
from streams.kafka.topics import input_roles
from streams.kafka.writer import Writer
from streams.logs import SortedLog
from streams.messages.inputs import TOPIC_ROLES
from streams.messages.refused_rows import refused_rows_record
from streams.settings import Settings

logger = logging.getLogger(__name__)

_CHUNK_EVENTS = 2_000
_CHUNK_S = 0.05


@dataclass(frozen=True)
class Pace:
    """Events a second, or a multiple of the log's own speed, or neither: as fast as it goes."""

    rate: float | None = None
    speed: float | None = None

    def due_s(self, number: int, elapsed_ms: int) -> float:
        if self.rate is not None:
            return number / self.rate
        return 0.0 if self.speed is None else elapsed_ms / 1000 / self.speed


async def send_log(
    log: SortedLog, settings: Settings, pace: Pace, bars: Progress, *, refusals: bool = True
) -> None:
    """Each topic's events go round its partitions, so that all of them move on in event time."""
    require_flat(settings, sorted(TOPIC_ROLES[kind] for kind in log.kinds))
    counts = await partition_counts(settings, [*input_roles(settings), "dead-letters"])
    turns = {role: count() for role in counts}
    bar, loop = bars.add_task("Sending", total=len(log)), asyncio.get_running_loop()
    async with Writer(settings) as writer:
        if refusals and log.refused:
            await _send_refusals(log, settings, writer)
        started = loop.time()
        for due_s, chunk in _chunks(log, pace):
            await asyncio.sleep(started + due_s - loop.time())
            routed: dict[tuple[str, int], list[tuple[None, bytes]]] = {}
            for kind, raw in chunk:
                role = TOPIC_ROLES[kind]
                routed.setdefault((role, next(turns[role]) % counts[role]), []).append((None, raw))
            await writer.write([(settings.topic(r), p, v) for (r, p), v in routed.items()])
            bars.advance(bar, len(chunk))


async def _send_refusals(log: SortedLog, settings: Settings, writer: Writer) -> None:
    letters, reasons = log.dead_letters(), Counter[str]()
    while some := list(islice(letters, 100)):
        await writer.write([(settings.topic("dead-letters"), 0, [letter for _, letter in some])])
        reasons.update(reason for reason, _ in some)
    try:
        await partition_counts(settings, ["control"])
        tally = refused_rows_record(secrets.token_hex(8), reasons, now_ms())
        async with Writer(settings) as own:
            await own.write([(settings.topic("control"), 0, [tally])])
    except DisaError as error:  # a producer's role need not have the control topic
        logger.warning("`disa status` will not count these dead letters: %s", error)


def _chunks(log: SortedLog, pace: Pace) -> Iterator[tuple[float, list[tuple[str, bytes]]]]:
    """Events that are due together, and when."""
    chunk: list[tuple[str, bytes]] = []
    chunk_due_s, first_ts = 0.0, None
    rows = (row for batch in log.batches(_CHUNK_EVENTS) for row in batch)
    for number, (kind, ts_ms, raw, _, _) in enumerate(rows):
        first_ts = ts_ms if first_ts is None else first_ts
        due_s = pace.due_s(number, ts_ms - first_ts)
        if chunk and (len(chunk) >= _CHUNK_EVENTS or due_s - chunk_due_s > _CHUNK_S):
            yield chunk_due_s, chunk
            chunk = []
        if not chunk:
            chunk_due_s = due_s
        chunk.append((kind, raw))
    if chunk:
        yield chunk_due_s, chunk
