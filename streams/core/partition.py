"""One partition of the events topic: bundles in, one all-or-nothing result out.

The offset, the clock and the totals are a row of the table, written with the rows that they
explain. That is what makes reading a bundle twice harmless.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice

from msgspec import MsgspecError, Struct, msgpack

from disa.model import Model
from streams.core.engine import Engine
from streams.core.repartition.bundles import (
    Bundle,
    Mapped,
    decode_bundle,
    flat_kind,
    input_topics,
    keep_only,
    named_topics,
    source_of,
)
from streams.core.repartition.mapped import unpack_mapped
from streams.core.repartition.renewals import follow_renewals
from streams.core.repartition.router import SLICE_EVENTS, slice_ms
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK, WatermarkTracker
from streams.core.result import Result
from streams.core.state.rows import STATE_FORMAT
from streams.core.state.store import KEY_STATE, META, KeyValueStore
from streams.errors import NEW_DEPLOYMENT, DisaError
from streams.messages.control import SpendControl
from streams.messages.forgotten import user_hash
from streams.messages.inputs import FLAT_KINDS, TOPIC_ROLES, Event, Refusal
from streams.serde.events import parse_screened
from streams.settings import Settings

FIXED_SETTINGS = (
    "partitions",
    "requests",
    "recipe",
    "states",
    *(f"topic_{role}" for role in map(TOPIC_ROLES.get, FLAT_KINDS)),
)
_SOURCE_TOPICS = "the topics of sources and refunds"
"""Fixed too, and stored only where there are some."""
_SWITCHED = ("recipe", "states")
BATCH_KEYS = 16_000
"""On a backlog a larger batch reads and writes a key less often, but holds up the others."""
_BATCH_SLICES = 2
"""Nothing is sealed within a batch, so one that spanned days would overflow its busy keys."""
CHECKPOINT_MS = 30_000


class Checkpoint(Struct, omit_defaults=True, gc=False):
    format: int
    lineage: str
    """Random, drawn once: tells this table from that of another deployment."""
    settings: dict[str, int | str | bool]
    offset: int
    clock: WatermarkTracker
    totals: dict[str, int]
    order: str = ""
    """The last of the operator's orders that withdraw the published actions."""
    reissue_from: bytes | None = None
    """While the actions are issued anew for that order: the next row."""
    topic_ids: dict[str, list[int]] = {}
    erased_before: int = 0
    """The offset in the control topic up to which requests to forget have been carried out."""


class _Version(Struct):
    format: int


@contextmanager
def _reading_rows() -> Iterator[None]:
    try:
        yield
    except (MsgspecError, UnicodeDecodeError) as error:
        raise DisaError(
            f"the table holds a row that no worker wrote: {error}. Delete this worker's data "
            f"folder. If the changelog has the row too, {NEW_DEPLOYMENT}"
        ) from error


@_reading_rows()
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


def _fixed(settings: Settings) -> dict[str, int | str | bool]:
    fixed = {name: getattr(settings, name) for name in FIXED_SETTINGS}
    named = [topic.removeprefix(settings.topic_prefix) for topic in named_topics(settings)]
    return fixed | ({_SOURCE_TOPICS: ", ".join(named)} if named else {})


@dataclass
class BatchResult(Result):
    offset: int = 0
    produced_ms: int = END_OF_TIME
    withdrawn: list[bytes] = field(default_factory=list)
    """Keys whose actions must be deleted."""


class Partition:
    @_reading_rows()
    def __init__(
        self,
        settings: Settings,
        store: KeyValueStore,
        new_lineage: str,
        model: Model | None = None,
        catalog: Mapping[str, str] | None = None,
    ) -> None:
        (row,) = store.get_many([META])
        fresh = Checkpoint(1, new_lineage, {}, 0, WatermarkTracker(), {})
        self.state = fresh if row is None else read_checkpoint(row)
        resolved = self._resolved(settings, model)
        recipes = {self.state.settings.get("recipe"), resolved.recipe}
        switched = model is not None and recipes == {"funnel", "censored"}
        fixed = _fixed(resolved)
        for name, stored in ({_SOURCE_TOPICS: ""} | self.state.settings).items() if row else ():
            if fixed.get(name, "") != stored and not (switched and name in _SWITCHED):
                raise changed_setting(name, stored, fixed.get(name, ""))
        self.engine = Engine(resolved, store, self.state.clock.watermark, catalog)
        self.serve(settings, model)
        self._settings, self._store, self._hold_ms = settings, store, settings.stall_hold_ms
        self._topics = input_topics(settings)
        self._span_ms = _BATCH_SLICES * slice_ms(settings)
        self._saved_ms = NO_WATERMARK if row is None else self.state.clock.wall_ms

    def serve(
        self,
        settings: Settings,
        model: Model | None,
        control: SpendControl | None = None,
        order: str | None = None,
    ) -> None:
        """A model of the other recipe switches the partition to it. A new `order` reissues."""
        if order is not None and order != self.state.order:
            self.state.reissue_from = b"" if self.state.order else None
            self.state.order = order
        settings = self._resolved(settings, model)
        self.state.settings = _fixed(settings)
        if settings.recipe == "censored" or _SOURCE_TOPICS in self.state.settings:
            self.state.format = STATE_FORMAT
        self.engine.serve(settings, model, control)

    def _resolved(self, settings: Settings, model: Model | None) -> Settings:
        stored = self.state.settings.get("recipe")
        return settings.resolved(model.recipe if model else None if stored is None else str(stored))

    @property
    def unfinished(self) -> bool:
        """Is there work, even with an empty inbox?"""
        return self.engine.unfinished or self.state.reissue_from is not None

    @_reading_rows()
    def process(self, inbox: deque[tuple[int, bytes | None]]) -> BatchResult:
        """Takes a batch of (offset, bundle) off the inbox. Without changes, nothing is to do."""
        state, clock, batch = self.state, self.state.clock, BatchResult()
        if self.engine.forgotten.next_offset > state.erased_before:
            return self._erase()
        events: list[Event] = []
        keys = 0
        # What is due comes first: new events must not meet a key that should have been sealed.
        while inbox and not self.engine.unfinished and keys < BATCH_KEYS:
            offset, value = inbox.popleft()
            if offset >= state.offset:
                state.offset = offset + 1
                try:
                    keys += self._unpack(decode_bundle(value), events, batch)
                except (LookupError, ValueError, OverflowError, StopIteration, Refusal) as error:
                    what = f"a record that no worker wrote, at offset {offset}"
                    raise DisaError(f"the events topic holds {what}: {error!r}") from error
                if keys >= SLICE_EVENTS and self._watermark_jumped():
                    break
        self.engine.process(events, clock.watermark, batch, self._to_reissue())
        batch.offset = state.offset
        # Markers alone need no transaction: after a crash they are read again.
        overdue = abs(clock.wall_ms - self._saved_ms) >= CHECKPOINT_MS
        if events or batch.changes or any(batch.counts.values()) or overdue:
            self._checkpoint(batch)
        return batch

    def _to_reissue(self) -> list[bytes]:
        """The next keys whose cached actions must be replaced."""
        if (start := self.state.reissue_from) is None:
            return []
        rows = islice(self._store.scan(KEY_STATE, start), BATCH_KEYS + 1)
        keys = [row.removeprefix(KEY_STATE) for row, _ in rows]
        self.state.reissue_from = keys.pop() if len(keys) > BATCH_KEYS else None
        return keys

    def _erase(self) -> BatchResult:
        """A batch of its own, since the engine reads only what has been written."""
        state, forgotten = self.state, self.engine.forgotten
        batch, hashes = BatchResult(offset=state.offset), forgotten.since(state.erased_before)
        batch.withdrawn = self.engine.erase(lambda user: user_hash(user) in hashes, batch.changes)
        batch.counts |= {"keys": -len(batch.withdrawn), "erased": len(batch.withdrawn)}
        batch.format = STATE_FORMAT
        state.erased_before = forgotten.next_offset
        self._checkpoint(batch)
        return batch

    def _checkpoint(self, batch: BatchResult) -> None:
        state, totals = self.state, Counter(self.state.totals)
        totals.update(batch.counts)
        state.totals = {name: count for name, count in totals.items() if count}
        state.format = max(state.format, batch.format)
        batch.changes[META] = msgpack.encode(state)
        self._saved_ms = state.clock.wall_ms

    def _watermark_jumped(self) -> bool:
        return self.state.clock.watermark - self.engine.watermark >= self._span_ms

    def _unpack(self, bundle: Bundle, events: list[Event], batch: BatchResult) -> int:
        """Returns how many keys' worth of work the bundle adds."""
        clock, keys = self.state.clock, 0
        if bundle.topics != self._topics:
            keep_only(bundle, self._topics)
            if not (bundle.entries or bundle.markers):
                return 0
        if renewed := follow_renewals(bundle, self.state.topic_ids, clock):
            batch.counts["renewed_topics"] += renewed
        clock.admit(bundle.partition_counts, bundle.topics)
        current = None
        for source, offset, raw, verdict in bundle.entries:
            if source != current:  # a source's entries come in runs
                current, seen, kind = source, clock.sources[source], flat_kind(source)
            if offset < seen.offset:
                continue
            seen.offset = offset + 1
            if type(raw) is not bytes and isinstance(raw, Mapped):
                keys += unpack_mapped(self._settings, (source, offset), raw, events, batch)
                continue
            try:
                if verdict is not None:
                    raise Refusal(*verdict)
                event = parse_screened(kind, raw, (source, offset))
            except Refusal as refusal:
                batch.refuse(refusal, kind, source_of(self._settings, source, offset), raw)
                keys += 1 + len(raw or b"") // 1_000
                continue
            events.append(event)
            keys += len(event.ads) or 1
        if keys:
            batch.produced_ms = min(batch.produced_ms, bundle.produced_ms)
        clock.observe(bundle, self._settings.grace_ms, self._hold_ms)
        return keys
