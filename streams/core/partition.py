"""One partition of the events topic: bundles in, one all-or-nothing result out.

The offset, the clock and the totals are a row of the table, written with the rows that they
explain. That is what makes reading a bundle twice harmless.
"""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice
from zlib import crc32

from msgspec import msgpack

from streams.core.checkpoint import Checkpoint, changed_setting, fixed_settings
from streams.core.deaths import ALONE, IN_A_BATCH, Deaths, poison
from streams.core.engine import Engine
from streams.core.repartition.bundles import Bundle, Mapped, keep_only
from streams.core.repartition.cuts import CUT_BACK, follow_eras
from streams.core.repartition.inputs import Inputs
from streams.core.repartition.mapped import unpack_mapped
from streams.core.repartition.renewals import follow_renewals
from streams.core.repartition.router import SLICE_EVENTS
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK, WatermarkTracker
from streams.core.result import Result
from streams.core.state.rows import STATE_FORMAT, reading_rows
from streams.core.state.store import KEY_STATE, META, KeyValueStore
from streams.core.upgrade import read_bundle, read_checkpoint, upgrade_table
from streams.errors import DisaError
from streams.messages.forgotten import forget_record
from streams.messages.inputs import Event, Refusal, count_keys
from streams.messages.outputs import Record
from streams.serde.events import parse_screened
from streams.serving import Serving
from streams.settings import Settings

BATCH_KEYS = 16_000
"""On a backlog a larger batch reads and writes a key less often, but holds up the others."""
CHECKPOINT_MS = 30_000

Inbox = deque[tuple[int, bytes | None]]
"""Bundles, each with its offset."""


@dataclass
class BatchResult(Result):
    offset: int = 0
    produced_ms: int = END_OF_TIME
    withdrawn: list[bytes] = field(default_factory=list)
    """Keys whose actions must be deleted."""
    erasures: list[Record] = field(default_factory=list)
    """Requests to forget the devices of an erased account, which only this partition knew."""


class Partition:
    @reading_rows()
    def __init__(
        self,
        settings: Settings,
        serving: Serving,
        store: KeyValueStore,
        new_lineage: str,
        catalog: Mapping[str, str] | None = None,
        deaths: Deaths | None = None,
    ) -> None:
        """Of `settings` it reads which topics there are, and how long to wait for them."""
        (row,), fixed = store.get_many([META]), fixed_settings(settings)
        fresh = Checkpoint(STATE_FORMAT, new_lineage, fixed, 0, WatermarkTracker(), {})
        self.state = fresh if row is None else read_checkpoint(row)
        self._upgraded = upgrade_table(self.state, store, settings)
        for name, stored in self.state.settings.items():
            if fixed.get(name) != stored:
                raise changed_setting(name, stored, fixed.get(name))
        self.inputs = Inputs(settings)
        self.engine = Engine(serving, self.inputs, store, self.state.clock.watermark, catalog)
        self.engine.reload_waiting(self._upgraded or {})
        self.engine.receipts.kept_since_ms = self.state.receipts_since_ms
        self.engine.exchange.currency = settings.currency or self.state.currency
        self._deaths, self._table = deaths or Deaths(), crc32(self.state.lineage.encode())
        self._store, self._hold_ms = store, settings.stall_hold_ms
        self._span_ms = settings.window_ms
        """A batch ends soon after it spans this, since one watermark says which events are late."""
        self._saved_ms = NO_WATERMARK if row is None else self.state.clock.wall_ms

    def serve(self, serving: Serving, order: str | None = None) -> None:
        """A new `order` has every action issued anew."""
        if order is not None and order != self.state.order:
            self.state.reissue_from = b"" if self.state.order else None
            self.state.order = order
        self.engine.serve(serving)

    @property
    def unfinished(self) -> bool:
        """Is there work, even with an empty inbox?"""
        return self.engine.unfinished or self.state.reissue_from is not None

    def process(self, inbox: Inbox, most_keys: int = BATCH_KEYS) -> BatchResult:
        """Takes a batch off the inbox. Without changes, nothing is to do."""
        with self._deaths.watching(), reading_rows():
            return self._process(inbox, min(most_keys, BATCH_KEYS))

    def _process(self, inbox: Inbox, most_keys: int) -> BatchResult:
        state, clock, batch = self.state, self.state.clock, BatchResult()
        if self._upgraded is not None:
            batch.offset, batch.changes, self._upgraded = state.offset, self._upgraded, None
            self._checkpoint(batch)
            return batch
        if self.engine.forgotten.any_due(state.erased, state.erased_before):
            return self._erase()
        first, singly = state.offset, self._deaths.in_deadly_batch(self._table, state.offset)
        events = self._take_bundles(inbox, 1 if singly else most_keys, batch, singly=singly)
        if not singly:
            self._deaths.take_up(IN_A_BATCH, self._table, first, state.offset)
        elif events and self._deaths.take_up(ALONE, *events[0].origin):
            while events:
                self.engine.refuse(poison(), events.pop(0), batch)
        self.engine.attribution.read_until_ms = clock.backlog_floor(set(), CHECKPOINT_MS)
        self.engine.process(events, clock.watermark, batch, self._to_reissue(most_keys))
        batch.offset = state.offset
        # Markers alone need no transaction: after a crash they are read again.
        overdue = abs(clock.wall_ms - self._saved_ms) >= CHECKPOINT_MS
        if events or batch.changes or any(batch.counts.values()) or overdue:
            self._checkpoint(batch)
        return batch

    def _take_bundles(
        self, inbox: Inbox, most_keys: int, batch: BatchResult, *, singly: bool
    ) -> list[Event]:
        """`singly` takes only one record, and leaves the rest of its bundle in the inbox."""
        events: list[Event] = []
        keys = 0
        # What is due comes first: new events must not meet a key that should have been sealed.
        while inbox and not self.engine.unfinished and keys < most_keys:
            offset, value = inbox[0]
            if offset >= self.state.offset:
                try:
                    bundle = self._admit(read_bundle(value, self.inputs), batch)
                    if singly and self._cut_to_one(bundle):
                        self._unpack(bundle, events, batch)
                        break
                    keys += self._unpack(bundle, events, batch)
                except (LookupError, ValueError, OverflowError, StopIteration, Refusal) as error:
                    what = f"a record that no worker wrote, at offset {offset}"
                    raise DisaError(f"the events topic holds {what}: {error!r}") from error
                self.state.offset = offset + 1
            inbox.popleft()
            if keys >= SLICE_EVENTS and self._watermark_jumped():
                break
        return events

    def _cut_to_one(self, bundle: Bundle) -> bool:
        """Says whether it had a record that has not been applied."""
        sources = self.state.clock.sources
        if new := [entry for entry in bundle.entries if entry[1] >= sources[entry[0]].offset]:
            bundle.entries, bundle.markers = new[:1], []
        return bool(new)

    def _to_reissue(self, most: int) -> list[bytes]:
        """The next keys whose cached actions must be replaced."""
        if (start := self.state.reissue_from) is None:
            return []
        rows = islice(self._store.scan(KEY_STATE, start), most + 1)
        keys = [row.removeprefix(KEY_STATE) for row, _ in rows]
        self.state.reissue_from = keys.pop() if len(keys) > most else None
        return keys

    def _erase(self) -> BatchResult:
        """A batch of its own, since the engine reads only what has been written."""
        state, forgotten = self.state, self.engine.forgotten
        batch, hashes = (
            BatchResult(offset=state.offset),
            forgotten.due(state.erased, state.erased_before),
        )
        batch.withdrawn, accounts = self.engine.erase(hashes, batch.changes)
        for device, account in accounts.items():
            if forgotten.until_ms.get(device, -1) < (until_ms := forgotten.until_ms[account]):
                batch.erasures.append(forget_record(device, until_ms))
        batch.counts |= {"keys": -len(batch.withdrawn), "erased": len(batch.withdrawn)}
        state.erased = forgotten.progress
        state.erased_before = max(state.erased_before, forgotten.next_control_offset)
        self._checkpoint(batch)
        return batch

    def _checkpoint(self, batch: BatchResult) -> None:
        state, totals = self.state, Counter(self.state.totals)
        totals.update(batch.counts)
        state.totals = {name: count for name, count in totals.items() if count}
        batch.changes[META] = msgpack.encode(state)
        self._saved_ms = state.clock.wall_ms

    def _watermark_jumped(self) -> bool:
        return self.state.clock.watermark - self.engine.watermark >= self._span_ms

    def _admit(self, bundle: Bundle, batch: BatchResult) -> Bundle:
        """Takes in what it says of the inputs, and drops what it has of others."""
        clock = self.state.clock
        keep_only(bundle, self.inputs.kinds)
        if not (bundle.entries or bundle.markers):
            return bundle
        if renewed := follow_renewals(bundle, self.state.topic_ids, clock):
            batch.counts["renewed_topics"] += renewed
        if bundle.currency and not self.engine.serving.currency:
            self.state.currency = self.engine.exchange.currency = bundle.currency
        clock.admit(bundle.topics)
        for source in bundle.eras.keys() & clock.sources.keys():
            if gone := follow_eras(clock.sources[source], bundle.eras[source]):
                batch.counts["{}{}[{}]".format(CUT_BACK, *self.inputs.place(source, 0))] += gone
        return bundle

    def _unpack(self, bundle: Bundle, events: list[Event], batch: BatchResult) -> int:
        """Returns how many keys' worth of work the bundle adds."""
        clock, keys, forgotten = self.state.clock, 0, self.engine.forgotten
        if not (bundle.entries or bundle.markers):
            return 0
        current = None
        for source, offset, raw, verdict in bundle.entries:
            if source != current:  # a source's entries come in runs
                current, seen = source, clock.sources[source]
                kind = self.inputs.kinds[self.inputs.topic(source)] or ""
            if offset < seen.offset:
                continue
            seen.offset = offset + 1
            if type(raw) is not bytes and isinstance(raw, Mapped):
                keys += unpack_mapped(self.inputs, (source, offset), raw, events, batch, forgotten)
                continue
            try:
                if verdict is not None:
                    raise Refusal(*verdict)
                event = parse_screened(kind, raw, (source, offset))
            except Refusal as refusal:
                if forgotten.covers_refused(raw, (), (source, offset)):
                    batch.counts["skipped:forgotten"] += 1
                else:
                    batch.refuse(refusal, kind, self.inputs.place(source, offset), raw)
                keys += 1 + len(raw or b"") // 1_000
                continue
            events.append(event)
            keys += count_keys(event) + len(raw or b"") // 10_000
        if keys:
            batch.produced_ms = min(batch.produced_ms, bundle.produced_ms)
        clock.observe(bundle, self.engine.serving.grace_ms, self._hold_ms)
        return keys
