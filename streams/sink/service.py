"""The sink: copies its share of the actions to Redis, and vouches for it once a second.

To vouch, it notes Redis's time, reads the mode and the workers' reports, and then asks where the
action topic ends. Once Redis has got that far, it holds all that was decided before that time, and
may be served for `TRUSTED_MS` from then. A sink that is slow, frozen or cut off only ever vouches
for an old time, so `disa:serving` runs out by itself.

Once started it outlasts every failure of Redis or Kafka, and says in its status what is wrong.
"""

import asyncio
import gc
import logging
import math
import time
from collections import Counter, deque
from contextlib import suppress
from typing import Literal, NamedTuple

from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from disa_client.liveness import STATUS_EVERY_S
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.kafka.writer import Writer
from streams.messages.status import SinkStatus
from streams.process.lifecycle import process_name, stop_signal, until_first
from streams.settings import Settings
from streams.sink.copier import Copier, GapError
from streams.sink.orders import Orders
from streams.sink.store import StaleError, State, Store

log = logging.getLogger(__name__)

TRUSTED_MS = 25_000
"""Under the 30 s that are promised, with room for clocks that differ by 5 s."""
_ROLES = ("actions", "control", "status")
_VOUCH_EVERY_S = 1.0
_RETRY_S = 1.0
_EVICTING_S = 300
_FILLING = "Redis has not caught up with the action topic"
_NO_KAFKA = "Kafka does not answer"


class _EvictedError(Exception):
    """Redis has dropped keys for lack of memory."""


class _Goal(NamedTuple):
    """A partition that has reached its end here may be served until then."""

    ends: dict[int, int]
    until_ms: int


class Sink:
    def __init__(self, settings: Settings) -> None:
        self.status: SinkStatus | None = None
        """Replaced twice a second, so other threads may read it."""
        self._settings = settings
        self._store = Store(settings)
        self._counts: Counter[str] = Counter()
        self._lags: dict[int, int] = {}
        self._serving_until = 0.0
        self._cause: str | None = None
        """Why nothing is served once `_serving_until` has passed. None before the first try."""
        self._evicted_at = -math.inf

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT. Raises if it cannot reach Redis or Kafka at first."""
        await self._store.check()
        if policy := self._store.evicting_policy:
            log.warning("Redis may evict keys under %s: set maxmemory-policy to noeviction", policy)
        await partition_counts(self._settings, _ROLES)
        gc.freeze()
        gc.set_threshold(50_000)  # a fetch makes many short-lived objects, and no cycles
        await until_first(stop_signal().wait(), self._work(), self._watch(), self._report())
        await asyncio.wait(
            map(asyncio.create_task, [self._leave(), self._say_stopped()]), timeout=3
        )

    async def _work(self) -> None:
        while True:
            try:
                await self._follow()
            except DisaError as error:
                self._counts["failures"] += 1
                self._lags = {}
                self._withhold(str(error))
            await asyncio.sleep(_RETRY_S)

    async def _follow(self) -> None:
        await self._store.check()
        counts = await partition_counts(self._settings, ["control", "status"])
        async with Reader.of(self._settings, counts) as reader:
            orders = Orders(self._settings, reader)
            await orders.start(TRUSTED_MS)
            while True:
                with suppress(StaleError):
                    await self._serve(orders, await self._join(orders))

    async def _join(self, orders: Orders) -> State:
        """Returns once Redis holds no action of an earlier epoch."""
        state = await self._store.join(orders.source, orders.partitions)
        epoch, cursor = state.epoch, 0
        if not state.cleared:
            self._counts["refills"] += 1
            self._withhold(_FILLING)
        while not state.cleared:
            cursor = await self._store.clear(epoch, cursor)
            state = await self._store.join(orders.source, orders.partitions)
        if not any(state.share.values()):
            await self._store.has_evicted()  # so that evictions count from before the first write
        return state

    async def _serve(self, orders: Orders, state: State) -> None:
        """Returns when this sink's share has changed, or Redis has lost something."""
        log.info("copying partitions %s to %s", list(state.share), self._store.target.address)
        topic = self._settings.topic("actions")
        offsets = {(topic, partition): offset for partition, offset in state.share.items()}
        try:
            if not offsets:  # there are more sinks than partitions
                return await self._vouch(orders, state, None)
            async with Reader(self._settings, list(offsets)) as reader:
                copier = Copier(self._store, state.epoch, reader, offsets, self._counts)
                await until_first(copier.run(), self._vouch(orders, state, copier))
        except StaleError:
            self._withhold("Redis has lost writes, which are being sent again")
            await self._store.withdraw(state.epoch, state.share)
        except _EvictedError:
            # A key that lacks its action would get the default plan, which may be a boost.
            self._evicted_at = time.monotonic()
            self._withhold("Redis has evicted keys, so all is sent again")
            await self._store.reset(state.epoch)
            await asyncio.sleep(_RETRY_S)
        except GapError:
            self._withhold("Kafka no longer has what follows on from Redis, so all is sent again")
            await self._store.reset(state.epoch)

    async def _vouch(self, orders: Orders, began: State, copier: Copier | None) -> None:
        goals: deque[_Goal] = deque(maxlen=round(TRUSTED_MS / 1000 / _VOUCH_EVERY_S))
        while True:
            started = time.monotonic()
            state = await self._store.join(orders.source, orders.partitions)
            joined_ms = now_ms()  # after Redis read its clock, so a delay only shortens the trust
            if state.epoch != began.epoch:
                raise StaleError
            if state.share.keys() != began.share.keys():
                return
            await orders.catch_up()
            if orders.control_offset < state.control_offset:
                raise GapError
            silent_ms = max(0, joined_ms - orders.workers.sound_ms)
            until_ms = state.now_ms + TRUSTED_MS - silent_ms
            goals.append(_Goal(await copier.ends() if copier else {}, until_ms))
            copied = await copier.checked() if copier else {}
            share = {
                p: (offset, max([g.until_ms for g in goals if offset >= g.ends[p]], default=0))
                for p, offset in copied.items()
            }
            if await self._store.has_evicted():
                raise _EvictedError
            control = orders.control_offset, state.now_ms + TRUSTED_MS, orders.serving
            left_ms = await self._store.vouch(state.epoch, orders.partitions, control, share)
            self._lags = {p: max(0, goals[-1].ends[p] - offset) for p, offset in copied.items()}
            if left_ms:
                self._serve_for(left_ms / 1000)
            else:
                self._withhold(_why_not(silent_ms, now_ms() - orders.workers.heard_ms))
            await asyncio.sleep(started + _VOUCH_EVERY_S - time.monotonic())

    def _serve_for(self, seconds: float) -> None:
        if time.monotonic() >= self._serving_until:
            log.info("serving")
        self._serving_until, self._cause = time.monotonic() + seconds, _NO_KAFKA

    def _withhold(self, cause: str) -> None:
        if cause != self._cause:
            log.warning("not serving: %s", cause)
        self._serving_until, self._cause = 0, cause

    async def _leave(self) -> None:
        """The others take over at once. `disa:serving` stays, so a quick restart leaves no gap."""
        with suppress(DisaError):  # its membership runs out anyway
            await self._store.leave()

    # Reporting

    def _snapshot(self, *, stopped: bool = False) -> SinkStatus:
        serving = time.monotonic() < self._serving_until
        state: Literal["starting", "serving", "withheld"] = "serving"
        if not serving:
            state = "starting" if self._cause is None else "withheld"
        return SinkStatus(
            1,
            process_name(),
            now_ms(),
            "stopped" if stopped else state,
            self._store.target.address,
            cause=None if serving else self._cause,
            partitions=list(self._lags),
            lag=sum(self._lags.values()),
            written=self._counts["written"],
            invalid=self._counts["invalid"],
            refills=self._counts["refills"],
            failures=self._counts["failures"],
            evicting=time.monotonic() < self._evicted_at + _EVICTING_S,
            evicting_policy=self._store.evicting_policy,
        )

    async def _watch(self) -> None:
        while True:
            self.status = self._snapshot()
            await asyncio.sleep(_VOUCH_EVERY_S / 2)

    async def _report(self) -> None:
        """Serving goes on even where the status topic cannot be written."""
        complaint = None
        while True:
            try:
                async with Writer(self._settings) as writer:
                    while True:
                        await writer.report(self._snapshot())
                        await asyncio.sleep(STATUS_EVERY_S)
            except DisaError as error:
                if complaint != str(error):
                    complaint = str(error)
                    log.warning("`disa status` does not hear from this sink: %s", error)
            await asyncio.sleep(STATUS_EVERY_S)

    async def _say_stopped(self) -> None:
        with suppress(DisaError):  # it then shows as silent
            async with Writer(self._settings) as writer:
                await writer.report(self._snapshot(stopped=True))


def _why_not(silent_ms: int, unheard_ms: int) -> str:
    if silent_ms < TRUSTED_MS - 2_000 * _VOUCH_EVERY_S:
        return _FILLING
    if unheard_ms > 5_000 * STATUS_EVERY_S:
        return "no worker reports"
    return "a partition has no running worker, or its actions are still being replaced"
