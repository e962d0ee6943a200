"""One partition in a worker: its inbox of bundles, its table, and its status."""

import logging
import secrets
import shutil
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path

from disa_client.eras import Era
from streams.core.checkpoint import Checkpoint
from streams.core.deaths import Deaths
from streams.core.partition import BatchResult, Partition
from streams.core.repartition.cuts import CUT_BACK, follow_eras
from streams.core.repartition.queues import EndOffsets
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.errors import DisaError
from streams.messages.status import PartitionStatus
from streams.models.live import LiveState
from streams.worker.group import FetchedRecords
from streams.worker.rocksdb import DamagedError, RocksDBStore

log = logging.getLogger(__name__)

INBOX_BYTES = 4 * 1024 * 1024
"""About a whole batch of impressions."""
_LONGEST_GATHERING_S = 2.0
MISSED = "missed_bundles"


class StreamTask:
    def __init__(
        self,
        number: int,
        live: LiveState,
        data_dir: Path,
        committed: Callable[[BatchResult], None],
        catalog: Mapping[str, str],
        admit: Callable[[int, Checkpoint], None],
        deaths: Deaths,
    ) -> None:
        self.number = number
        self.partition: Partition | None = None
        """None until recovered."""
        self.done: int | None = None
        """The events topic's offset up to which everything is committed."""
        self._live = live
        self._settings = live.settings
        self._path = data_dir / f"beliefs-{number}"
        self._committed = committed
        self._catalog = catalog
        self._admit = admit
        self._deaths = deaths
        self._eras: list[Era] = []
        self._inbox: deque[tuple[int, bytes | None]] = deque()
        self._inbox_bytes = 0
        self._taken: list[tuple[int, bytes | None]] = []
        """The inbox before the batch in hand, should that have to be done again."""
        self._waiting_since = 0.0
        self._rebuilt = False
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
        if not self._inbox:
            self._waiting_since = time.monotonic()
        self._inbox.extend([(message.offset, message.value) for message in run.messages])
        self._weigh_inbox()

    async def recover(self, end: int) -> None:
        """`end` is the changelog's offset after this worker's barrier."""
        self._store = store = RocksDBStore(self._path)
        await store.recover(self._settings, {(self._settings.topic("changelog"), self.number): end})
        lineage, serving = secrets.token_hex(8), self._live.serving
        partition = Partition(self._settings, serving, store, lineage, self._catalog, self._deaths)
        partition.engine.forgotten = self._live.forgotten
        self._admit(self.number, partition.state)
        self.partition, self._recovered_at, self._revision = partition, partition.state.offset, -1
        self._note_progress(partition)
        log.info("recovered partition %d", self.number)

    def close(self) -> None:
        store, self._store = self._store, None
        if store is not None:
            store.close()

    @contextmanager
    def dropped_if_damaged(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self.drop_table(error)

    def drop_table(self, cause: DisaError) -> None:
        """It must then be recovered again. A second time, the worker stops."""
        if self._rebuilt:
            raise cause
        log.error("%s. Rebuilding it from the changelog", cause)
        self.partition, self._status, self._rebuilt = None, PartitionStatus(self.number), True
        self._inbox = deque(sorted({*self._taken, *self._inbox}))
        self._weigh_inbox()
        with suppress(DamagedError):
            self.close()
        shutil.rmtree(self._path)

    def is_ready(self, *, gathering: bool) -> bool:
        """Has it a batch to do? While it is `gathering`, its inbox may first fill."""
        if (partition := self.partition) is None:
            return False
        if self._revision != (live := self._live).revision:
            self._revision = live.revision
            partition.serve(live.serving, live.order)
        patient = time.monotonic() < self._waiting_since + _LONGEST_GATHERING_S
        filling = gathering and patient and self.wants()
        return partition.unfinished or (bool(self._inbox) and not filling)

    def compute(self, most_keys: int) -> BatchResult:
        """It must be ready. The batch must be committed and applied before the next."""
        assert self.partition is not None
        self._count_cut(self.partition.state)
        self._count_missed(self.partition.state)
        self._taken = list(self._inbox)
        batch = self.partition.process(self._inbox, most_keys)
        self._weigh_inbox()
        self._waiting_since = time.monotonic()
        return batch

    def apply(self, batch: BatchResult, end: int) -> None:
        """`end` is the changelog's offset after the batch's rows."""
        assert self.partition is not None
        assert self._store is not None
        if batch.changes:
            self._store.write(batch.changes, (self.partition.state.lineage, end - 1))
            self.done = batch.offset
            self._committed(batch)
        self._note_progress(self.partition)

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
