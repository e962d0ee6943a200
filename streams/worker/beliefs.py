"""The belief agent's work: batches of its partitions, in turn.

The order is the guarantee. To start a partition: claim its changelog, then catch up with it.
For each round: compute batches; commit their outputs and rows in one transaction; write the tables.

A transaction costs much the same for one partition as for all, so the small batches of live traffic
share one. On a backlog a batch ends its round, and fills first: reading a key's row, deciding and
writing it cost the same for one event as for several, and nobody gains from a quick answer.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from disa_client.kafka.quota import QUOTA
from disa_client.wall_clock import now_ms
from streams.core.partition import BatchResult
from streams.kafka.writer import Writer
from streams.settings import Settings
from streams.worker.group import FetchedRecords
from streams.worker.task import StreamTask
from streams.worker.transactions import CutBackError, Transactions

_ROUND_ROWS = 1_000
"""A round takes no further batch once it has so many rows. That bounds its memory and its time."""
_POLL_S = 0.02


class Beliefs:
    def __init__(
        self,
        settings: Settings,
        tasks: dict[int, StreamTask],
        transactions: Transactions,
        catching_up: Callable[[], bool],
    ) -> None:
        """`catching_up` says whether ingest has a backlog on its way to the tasks."""
        self.busy_since_ms: int | None = None
        self._settings = settings
        self._tasks = tasks
        self._turns = deque(tasks.values())
        self._transactions = transactions
        self._catching_up = catching_up
        self._recoveries: dict[StreamTask, asyncio.Task[None]] = {}
        self._woken = asyncio.Event()
        self._closing = False

    def take(self, run: FetchedRecords) -> None:
        self._tasks[run.partition].take(run)
        self._woken.set()

    def close(self) -> None:
        """Asks `run` to return after the round in hand."""
        self._closing = True
        self._woken.set()

    async def run(self) -> None:
        try:
            async with self._transactions:
                while not self._closing:
                    self._woken.clear()
                    await self._see_to_recoveries()
                    await QUOTA.rested()
                    next_at = time.monotonic() + self._settings.batch_ms / 1000
                    await self._rest(next_at if await self._do_round() else 0)
        finally:
            for recovery in self._recoveries.values():
                recovery.cancel()
            await asyncio.gather(*self._recoveries.values(), return_exceptions=True)
            for task in self._tasks.values():
                with task.dropped_if_damaged():
                    task.close()

    def _unclaimed(self) -> list[StreamTask]:
        return [t for t in self._turns if t.partition is None and t not in self._recoveries]

    async def _see_to_recoveries(self) -> None:
        """They run beside the rounds, so that a long one holds up no other partition."""
        for task in [task for task, recovery in self._recoveries.items() if recovery.done()]:
            with task.dropped_if_damaged():
                self._recoveries.pop(task).result()
        if unclaimed := self._unclaimed():
            await self._transactions.claim([task.number for task in unclaimed])
            for task in unclaimed:
                end = self._transactions.ends[task.number]
                recovery = self._recoveries[task] = asyncio.create_task(task.recover(end))
                recovery.add_done_callback(lambda _: self._woken.set())

    async def _do_round(self) -> bool:
        """Says whether there was anything to write."""
        self.busy_since_ms = now_ms()
        batches = self._compute()
        # First, and outside the transaction: asking twice does no harm.
        if erasures := [record for batch in batches.values() for record in batch.erasures]:
            async with Writer(self._settings) as plain:
                await plain.write([(self._settings.topic("erasures"), 0, erasures)])
        await self._commit(batches)
        for number, batch in batches.items():
            with (task := self._tasks[number]).dropped_if_damaged():
                task.apply(batch, self._transactions.ends[number])
        self.busy_since_ms = None
        return any(batch.changes for batch in batches.values())

    def _compute(self) -> dict[int, BatchResult]:
        batches: dict[int, BatchResult] = {}
        rows, gathering = 0, self._catching_up()
        for task in list(self._turns):
            if rows < _ROUND_ROWS and not self._closing and task.is_ready(gathering=gathering):
                self._turns.remove(task)
                self._turns.append(task)
                with task.dropped_if_damaged():
                    batches[task.number] = batch = task.compute(QUOTA.room())
                    rows += max(len(batch.changes), batch.counts.get("in", 0))
        return batches

    async def _commit(self, batches: dict[int, BatchResult]) -> None:
        """Leaves in `batches` only what it has committed. The other tables must be rebuilt."""
        while changing := {number: batch for number, batch in batches.items() if batch.changes}:
            try:
                return await self._transactions.commit(changing)
            except CutBackError as error:
                for number in error.numbers:
                    self._tasks[number].drop_table(error)
                    del batches[number]
        return None

    async def _rest(self, until: float) -> None:
        """Waits for work, and until that time at least, unless there is work already."""
        waiting = [task for task in self._turns if task.is_ready(gathering=False)]
        gathering = bool(waiting) and self._catching_up()
        if self._unclaimed() or any(task.is_ready(gathering=gathering) for task in waiting):
            await asyncio.sleep(0)
        elif waiting:
            await asyncio.sleep(_POLL_S)
        else:
            await asyncio.sleep(until - time.monotonic())
            await self._woken.wait()
