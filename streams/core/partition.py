"""One partition of the events topic: bundles in, one all-or-nothing result out.

The offset, the clock and the totals are a row of the table, written with the rows that they
explain. That is what makes reading a bundle twice harmless.
"""

from collections import Counter, deque
from dataclasses import dataclass

from msgspec import Struct, msgpack

from streams.core.engine import Arrival, Engine, Result
from streams.core.repartition.bundles import (
    Bundle,
    Mapped,
    decode_bundle,
    flat_kind,
    input_topics,
    keep_only,
    source_of,
)
from streams.core.repartition.mapped import unpack_mapped
from streams.core.repartition.router import SLICE_EVENTS, slice_ms
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK, WatermarkTracker
from streams.core.state.rows import STATE_FORMAT
from streams.core.state.store import META, KeyValueStore
from streams.errors import NEW_DEPLOYMENT, DisaError
from streams.messages.inputs import TOPIC_ROLES, Refusal
from streams.serde.events import parse_screened
from streams.settings import Settings

FIXED_SETTINGS = (
    "partitions",
    "recipe",
    "states",
    "requests",
    *(f"topic_{role}" for role in TOPIC_ROLES.values()),
)
_SOURCE_TOPICS = "source topics"
"""Fixed too, and stored only where there are some."""
BATCH_KEYS = 3_000
"""On a backlog a larger batch writes a key less often, but holds up the other partitions."""
CHECKPOINT_MS = 30_000


class Checkpoint(Struct, gc=False):
    format: int
    lineage: str
    """Random, drawn once: tells this table from that of another deployment."""
    settings: dict[str, int | str | bool]
    offset: int
    clock: WatermarkTracker
    totals: dict[str, int]


class _Version(Struct):
    format: int


def read_checkpoint(row: bytes) -> Checkpoint:
    found = msgpack.decode(row, type=_Version).format
    if found > STATE_FORMAT:
        raise DisaError(f"the stored state has format {found}, from a newer release: upgrade")
    return msgpack.decode(row, type=Checkpoint)


def changed_setting(name: str, stored: object, wanted: object) -> DisaError:
    return DisaError(
        f"the stored state was made with {name} = {stored!r}, but the setting is {wanted!r}. "
        f"Set {name} back, or {NEW_DEPLOYMENT}"
    )


@dataclass
class BatchResult(Result):
    offset: int = 0
    produced_ms: int = END_OF_TIME


class Partition:
    def __init__(self, settings: Settings, store: KeyValueStore, new_lineage: str) -> None:
        fixed = {name: getattr(settings, name) for name in FIXED_SETTINGS}
        if named := sorted({source.topic for source in settings.source if source.topic}):
            fixed[_SOURCE_TOPICS] = ", ".join(named)
        (row,) = store.get_many([META])
        fresh = Checkpoint(STATE_FORMAT, new_lineage, fixed, 0, WatermarkTracker(), {})
        self.state = fresh if row is None else read_checkpoint(row)
        for name, stored in ({_SOURCE_TOPICS: ""} | self.state.settings).items():
            if fixed.get(name, "") != stored:
                raise changed_setting(name, stored, fixed.get(name, ""))
        self.engine = Engine(settings, store, self.state.clock.watermark)
        self._settings = settings
        self._topics = input_topics(settings)
        self._slice_ms = slice_ms(settings)
        self._saved_ms = NO_WATERMARK if row is None else self.state.clock.wall_ms

    def process(self, inbox: deque[tuple[int, bytes | None]]) -> BatchResult:
        """Takes a batch of (offset, bundle) off the inbox. Without changes, nothing is to do."""
        state, clock, batch = self.state, self.state.clock, BatchResult()
        arrivals: list[Arrival] = []
        keys = 0
        # What is due comes first: new events must not meet a key that should have been sealed.
        while inbox and not self.engine.unfinished and keys < BATCH_KEYS:
            offset, value = inbox.popleft()
            if offset >= state.offset:
                state.offset = offset + 1
                keys += self._unpack(decode_bundle(value), arrivals, batch)
                if keys >= SLICE_EVENTS and self._watermark_jumped():
                    break
        self.engine.process(arrivals, clock.watermark, batch)
        batch.offset = state.offset
        # Markers alone need no transaction: after a crash they are read again.
        overdue = abs(clock.wall_ms - self._saved_ms) >= CHECKPOINT_MS
        if arrivals or batch.changes or any(batch.counts.values()) or overdue:
            totals = Counter(state.totals)
            totals.update(batch.counts)
            state.totals = {name: count for name, count in totals.items() if count}
            batch.changes[META] = msgpack.encode(state)
            self._saved_ms = clock.wall_ms
        return batch

    def _watermark_jumped(self) -> bool:
        return self.state.clock.watermark - self.engine.watermark >= self._slice_ms

    def _unpack(self, bundle: Bundle, arrivals: list[Arrival], batch: BatchResult) -> int:
        """Returns how many keys' worth of work the bundle adds."""
        clock, keys = self.state.clock, 0
        if bundle.topics != self._topics:
            keep_only(bundle, self._topics)
            if not (bundle.entries or bundle.markers):
                return 0
        clock.admit(bundle.partition_counts, bundle.topics)
        for source, offset, raw, verdict in bundle.entries:
            seen = clock.sources[source]
            if offset < seen.offset:
                continue
            seen.offset = offset + 1
            if isinstance(raw, Mapped):
                keys += unpack_mapped(self._settings, (source, offset), raw, arrivals, batch)
                continue
            kind = flat_kind(source)
            try:
                if verdict is not None:
                    raise Refusal(*verdict)
                event = parse_screened(kind, raw)
            except Refusal as refusal:
                batch.refuse(refusal, kind, source_of(self._settings, source, offset), raw)
                keys += 1 + len(raw or b"") // 1_000
                continue
            arrivals.append((event, raw, (source, offset)))
            keys += len(event.ads) or 1
        if keys:
            batch.produced_ms = min(batch.produced_ms, bundle.produced_ms)
        clock.observe(bundle, self._settings.grace_ms)
        return keys
