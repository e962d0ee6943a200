"""The belief agent's work for one partition.

The order is the guarantee. To start: fence the earlier owner, then catch up with the changelog.
For each batch: compute; commit outputs and changed rows in one transaction; write the table.
"""

import asyncio
import logging
import secrets
import shutil
import time
from collections import deque
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path

from disa_client.eras import Era
from disa_client.kafka.quota import QUOTA
from disa_client.wall_clock import now_ms
from streams.core.checkpoint import Checkpoint
from streams.core.deaths import Deaths
from streams.core.partition import BatchResult, Partition
from streams.core.repartition.cuts import CUT_BACK, follow_eras
from streams.core.repartition.queues import EndOffsets
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.core.state.store import META
from streams.kafka.writer import RecordBatch, Writer
from streams.messages.status import PartitionStatus
from streams.models.live import LiveState
from streams.worker.backlog import Backlog
from streams.worker.group import FetchedRecords
from streams.worker.rocksdb import DamagedError, RocksDBStore, write_barrier

log = logging.getLogger(__name__)

INBOX_BYTES = 4 * 1024 * 1024
"""About a whole batch of impressions."""
_LARGE_BYTES = INBOX_BYTES // 16
MISSED = "missed_bundles"


class StreamTask:
    def __init__(
        self,
        number: int,
        live: LiveState,
        data_dir: Path,
        partition_counts: dict[str, int],
        committed: Callable[[BatchResult], None],
        catalog: Mapping[str, str],
        admit: Callable[[int, Checkpoint], None],
        backlog: Backlog,
        deaths: Deaths,
    ) -> None:
        self.number = number
        self.partition: Partition | None = None
        """None until recovered."""
        self.done: int | None = None
        """The events topic's offset up to which everything is committed."""
        self.busy_since_ms: int | None = None
        self._live = live
        self._settings = live.settings
        self._path = data_dir / f"beliefs-{number}"
        self._partition_counts = partition_counts
        self._committed = committed
        self._catalog = catalog
        self._admit = admit
        self._backlog = backlog
        self._deaths = deaths
        self._eras: list[Era] = []
        self._changelog_end = 0
        self._inbox: deque[tuple[int, bytes | None]] = deque()
        self._inbox_bytes = 0
        self._taken: list[tuple[int, bytes | None]] = []
        """The inbox before the batch in hand, should that have to be done again."""
        self._woken = asyncio.Event()
        self._closing = False
        self._applied = self._recovered_at = self._revision = 0
        self._store: RocksDBStore | None = None
        self._status = PartitionStatus(number)

    def wants(self) -> bool:
        return self.partition is not None and self._inbox_bytes < INBOX_BYTES

    def _weigh_inbox(self) -> None:
        self._inbox_bytes = sum([len(value or b"") for _, value in self._inbox])

    def take(self, run: FetchedRecords) -> None:
        for era in run.eras:
            if era.cut_ms and era not in self._eras:
                self._inbox = deque(each for each in self._inbox if each[0] < era.start)
        self._eras = run.eras
        self._inbox.extend([(message.offset, message.value) for message in run.messages])
        self._weigh_inbox()
        self._woken.set()

    def close(self) -> None:
        """Asks `run` to return after the batch in hand."""
        self._closing = True
        self._woken.set()

    async def run(self) -> None:
        settings = self._settings
        async with Writer(settings, f"{settings.group_id}-beliefs-{self.number}") as writer:
            try:
                await self._serve(writer)
            except DamagedError as error:
                log.error("%s. Rebuilding it from the changelog", error)
                self.partition, self.busy_since_ms = None, None
                self._status = PartitionStatus(self.number)
                self._inbox = deque(sorted({*self._taken, *self._inbox}))
                self._weigh_inbox()
                shutil.rmtree(self._path)
                await self._serve(writer)

    async def _serve(self, writer: Writer) -> None:
        self._store = store = RocksDBStore(self._path)
        try:
            ends = await write_barrier(self._settings, self.number, writer)
            await store.recover(self._settings, ends)
            (self._changelog_end,) = ends.values()
            lineage, serving = secrets.token_hex(8), self._live.serving
            self.partition = Partition(
                self._settings, serving, store, lineage, self._catalog, self._deaths
            )
            self.partition.engine.forgotten = self._live.forgotten
            self._admit(self.number, self.partition.state)
            self._recovered_at = self.partition.state.offset
            self._note_progress(self.partition)
            log.info("recovered partition %d", self.number)
            await self._work(self.partition, store, writer)
        finally:
            self._store = None
            store.close()

    async def _work(self, partition: Partition, store: RocksDBStore, writer: Writer) -> None:
        self._revision = -1
        while not self._closing:
            self._follow_live(partition)
            if not self._inbox and not partition.unfinished:
                self._woken.clear()
                await self._woken.wait()
                continue
            if not partition.unfinished:
                await self._backlog.gather(lambda: self.wants() and not self._closing)
            large = partition.unfinished or self._inbox_bytes >= _LARGE_BYTES
            async with self._backlog.turn(large=large):
                if self._closing:
                    return
                next_at = time.monotonic() + self._settings.batch_ms / 1000
                wrote = await self._do_batch(partition, store, writer)
            rest = wrote and not self._inbox and not partition.unfinished
            await asyncio.sleep(next_at - time.monotonic() if rest else 0)

    def _follow_live(self, partition: Partition) -> None:
        if self._revision != (live := self._live).revision:
            self._revision = live.revision
            partition.serve(live.serving, live.order)

    async def _do_batch(self, partition: Partition, store: RocksDBStore, writer: Writer) -> bool:
        """Says whether there was anything to write."""
        self._follow_live(partition)
        self.busy_since_ms = now_ms()
        self._count_cut(partition.state)
        self._count_missed(partition.state)
        self._taken = list(self._inbox)
        batch = partition.process(self._inbox, QUOTA.room())
        self._weigh_inbox()
        if batch.erasures:  # first, and outside the transaction: asking twice does no harm
            async with Writer(self._settings) as plain:
                await plain.write([(self._settings.topic("erasures"), 0, batch.erasures)])
        if batch.changes:
            offset = await self._commit(batch, writer)
            store.write(batch.changes, (partition.state.lineage, offset))
            self.done = batch.offset
            self._committed(batch)
        self._note_progress(partition)
        self.busy_since_ms = None
        return bool(batch.changes)

    async def _commit(self, batch: BatchResult, writer: Writer) -> int:
        async with writer.transaction():
            offset = await writer.write(self._record_batches(batch))
            if offset + 1 - len(batch.changes) < self._changelog_end:
                await writer.abort()
                raise DamagedError(
                    f"partition {self.number}'s changelog was cut back behind its table"
                )
        self._changelog_end = offset + 1
        return offset

    def _record_batches(self, batch: BatchResult) -> list[RecordBatch]:
        """The checkpoint row comes last, so the offset that `write` returns is its own."""
        topic, counts = self._settings.topic, self._partition_counts
        batch.changes[META] = batch.changes.pop(META)
        outputs: list[RecordBatch] = [
            (topic(role), self.number % counts[role], records)
            for role, records in batch.records.items()
        ]
        tombstones = [(key, None) for key in batch.withdrawn]
        outputs.append((topic("actions"), self.number % counts["actions"], tombstones))
        return [*outputs, (topic("changelog"), self.number, list(batch.changes.items()))]

    def _count_cut(self, state: Checkpoint) -> None:
        if gone := follow_eras(state, self._eras):
            name = f"{CUT_BACK}{self._settings.topic('events')}[{self.number}]"
            state.totals = state.totals | {name: state.totals.get(name, 0) + gone}

    @property
    def cuts(self) -> dict[str, int]:
        return {name: n for name, n in self._status.totals.items() if name.startswith(CUT_BACK)}

    def _count_missed(self, state: Checkpoint) -> None:
        """Whether retention took the bundles, or the changelog lost the rows that they gave."""
        if state.offset and self._inbox and (missed := self._inbox[0][0] - state.offset) > 0:
            text = "partition %d: the table lacks %d offsets of the events topic, from %d on"
            log.error(text, self.number, missed, state.offset)
            state.totals = state.totals | {MISSED: state.totals.get(MISSED, 0) + missed}
            state.offset += missed

    @property
    def missed(self) -> int:
        return self._status.totals.get(MISSED, 0)

    def _note_progress(self, partition: Partition) -> None:
        """Called between batches, so that the status never shows what is not committed."""
        watermark = partition.engine.watermark
        self._applied = partition.state.offset
        status = self._status
        status.recovered, status.totals = True, partition.state.totals
        status.crowds = sorted(partition.engine.crowds)
        status.watermark = None if watermark in (NO_WATERMARK, END_OF_TIME) else watermark
        status.drained = watermark == END_OF_TIME and not partition.unfinished

    def status(self, end_offsets: EndOffsets | None) -> PartitionStatus:
        status = self._status
        if self.partition is not None and self._store is not None:
            clock = self.partition.state.clock
            status.lag = None if end_offsets is None else max(0, end_offsets.end - self._applied)
            status.untried = self._applied == self._recovered_at
            status.state_bytes = self._store.size_bytes()
            if (holder := clock.holder()) is not None:
                status.held_by = self.partition.inputs.place(holder, 0)[:2]
                status.held_by_heard_ms = clock.sources[holder].wall_ms or None
        return copy(status)
