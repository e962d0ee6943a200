"""Runs the spend guard and the spend controller in a worker, and publishes the deal.

A worker that may not read the others' reports, or may not write to the control topic, could not
stop a loss. So it stays in shadow, and its status says why.
"""

import asyncio
import logging
from collections.abc import Callable

from disa_client.kafka.reader import Reader
from disa_client.liveness import STATUS_EVERY_S
from disa_client.wall_clock import now_ms
from streams.core.result import Result
from streams.errors import DisaError
from streams.kafka.control import write_control
from streams.kafka.writer import Writer
from streams.messages.status import Spend, SpendSums, WorkerStatus, read_status
from streams.models.live import LiveState
from streams.process.lifecycle import until_first
from streams.spend.guard import trip_reason
from streams.spend.keeper import SpendKeeper
from streams.worker.announcing import news
from streams.worker.task import StreamTask

log = logging.getLogger(__name__)

_RETRY_S = 10
_ANNOUNCE_EVERY_S = 0.25


class Spending:
    def __init__(self, live: LiveState, first: Callable[[], StreamTask | None]) -> None:
        """What only one worker should do falls to the one that has the `first` partition."""
        self.spend: Spend | None = None
        self._live = live
        self._first = first
        self._crowds: dict[int, list[str]] = {}
        """By partition, as last reported."""
        self._keeper = SpendKeeper(live.settings, "")

    def add(self, batch: Result) -> None:
        if batch.payments or batch.visitors:
            keeper, serving = self._current(), self._live.serving
            keeper.see(batch.visitors, serving)
            keeper.add(batch.payments, serving, now_ms())

    def own_sums(self) -> SpendSums:
        return self._current().own_sums(self._live.serving, now_ms())

    def _current(self) -> SpendKeeper:
        treated, orders = self._live.serving.treatment, self._live.control.in_force
        set_ms = max([orders[name].ts for name in ("mode", "ramp") if name in orders], default=0)
        order = f"{treated.mode} {treated.ramp:g} {treated.holdout:g} {set_ms}"
        if order != self._keeper.order:
            self._keeper = SpendKeeper(self._live.settings, order)
        return self._keeper

    async def run(self) -> None:
        while True:
            try:
                await self._keep()
            except DisaError as error:
                log.error("spend cannot be guarded: %s", error)
                if "Authorization" in type(error.__cause__).__name__:
                    self._live.hold(f"spend cannot be guarded, as {error}")
                self.spend = None
            await asyncio.sleep(_RETRY_S)

    async def _keep(self) -> None:
        settings = self._live.settings
        status = [(settings.topic("status"), 0)]
        async with Reader(settings, status) as reader, Writer(settings) as writer:
            reader.seek(await reader.ends())
            # Only a write shows that it is allowed. Clients of 0.1 would go on serving this record.
            await writer.write([(settings.topic("control"), 0, [(b"default_plan", None)])])
            await until_first(self._guard(reader, writer), self._announce(writer))

    async def _guard(self, reader: Reader, writer: Writer) -> None:
        while True:
            for message in await reader.poll(STATUS_EVERY_S):
                if isinstance(report := read_status(message.value), WorkerStatus):
                    self._current().take(report)
                    self._crowds |= {
                        p.partition: p.crowds for p in report.partitions if p.recovered
                    }
                    self._live.hold(None)
            await self._act(writer)
            await asyncio.sleep(STATUS_EVERY_S / 2)

    async def _act(self, writer: Writer) -> None:
        keeper, serving, settings = self._current(), self._live.serving, self._live.settings
        self.spend = spend = keeper.judge(serving, now_ms())
        if spend.over_ceiling and serving.treatment.mode == "live":
            await write_control(writer, settings, {"mode": "shadow"}, trip_reason(spend))
            log.error("dropped the mode to shadow. %s", trip_reason(spend))
        elif self._first() and (control := keeper.correction(serving, now_ms())):
            await write_control(writer, settings, {"spend_control": control}, "a period ended")

    async def _move_old_erasures(self, writer: Writer) -> None:
        """Off the control topic, where every ad server can read their hashes."""
        topic, forgotten = self._live.settings.topic, self._live.forgotten
        moving, forgotten.to_move = forgotten.to_move, {}
        if moving:
            await writer.write([(topic("erasures"), 0, list(moving.values()))])
            await writer.write([(topic("control"), 0, [(key, None) for key in moving])])

    def _known_crowds(self) -> set[str]:
        """Until every partition has been heard from, none is struck off the deal."""
        crowds = {user for some in self._crowds.values() for user in some}
        if len(self._crowds) < self._live.settings.partitions and (deal := self._live.control.deal):
            crowds.update(deal.untreated)
        return crowds

    async def _announce(self, writer: Writer) -> None:
        live = self._live
        while True:
            if first := self._first():
                await self._move_old_erasures(writer)
                clock = first.partition.state.clock if first.partition else None
                if values := news(
                    live.serving, live.control, clock, self._known_crowds(), live.settings
                ):
                    await write_control(writer, live.settings, values, "")
                    await asyncio.sleep(STATUS_EVERY_S / 2)  # until it has been read back
            await asyncio.sleep(_ANNOUNCE_EVERY_S)
