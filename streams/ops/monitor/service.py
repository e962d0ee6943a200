"""The monitor: follows the output topics, and judges spend a second time, from the rewards.

It has no state of its own: after a restart or an outage it reads the window and the control
topic again. Each topic has its own reader, so that a flood of actions cannot delay the guard's
rewards.
"""

import asyncio
import logging
import time
from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import Literal

from msgspec import structs

from disa_client.errors import OutageError
from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from disa_client.liveness import STATUS_EVERY_S
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.kafka.backlog import open_backlog
from streams.kafka.control import send_control
from streams.kafka.writer import Writer
from streams.messages.status import MonitorStatus, Spend
from streams.ops.health.cluster import HISTORY_MS
from streams.ops.health.finding import Finding
from streams.ops.monitor.state import MonitorState
from streams.ops.monitor.versions import KEPT_VERSIONS
from streams.ops.monitor.view import View, monitor_samples
from streams.ops.telemetry.http import Response, Routes, verdict
from streams.ops.telemetry.metrics import CONTENT_TYPE, Sample, exposition
from streams.ops.telemetry.probes import patience_s
from streams.process.lifecycle import process_name, stop_signal, until_first
from streams.settings import Settings
from streams.spend.guard import trip_reason

log = logging.getLogger(__name__)

_ROLES = ("control", "status", "models", "rewards", "actions")
_GATHER_S = 0.25
_FULL_POLL = 1_000
_RETRY_S = 10
_PROBE_EVERY_S, _RECONNECT_S, _OUTAGE_S = 0.5, 1.0, 2.0


class Monitor:
    def __init__(self, settings: Settings) -> None:
        self.view: View | None = None
        """Replaced every two seconds, so other threads may read it."""
        self._settings = settings
        self._state = MonitorState(settings, now_ms())
        self._caught_up: set[str] = set()
        self._unanswered_since: float | None = time.monotonic()
        self._fault: str | None = None

    def current_view(self) -> View | None:
        """With word of an outage, which a view lacks: it is made only when Kafka answers."""
        view, outage = self.view, self._outage()
        return structs.replace(view, findings=[outage]) if view and outage else view

    def _outage(self) -> Finding | None:
        since = self._unanswered_since
        if since is None or (silent_s := time.monotonic() - since) < _OUTAGE_S:
            return None
        text = (
            f"Kafka at {self._settings.broker} has not answered for {silent_s:,.0f} s, so these "
            f"figures are old. {self._fault or ''}"
        )
        return Finding("problem", text.strip(), "kafka_silent", amount=silent_s)

    def routes(self) -> Routes:
        return {
            "/metrics": self._metrics,
            # A restart would not end an outage, and would silence its alert.
            "/healthz": lambda: verdict(None if self._unanswered_since else self._stalled()),
            "/readyz": lambda: verdict(self._unready()),
        }

    def _metrics(self) -> Response:
        samples: Iterable[Sample] = ()
        if view := self.current_view():
            samples = monitor_samples(view)
        elif outage := self._outage():
            samples = [
                ("disa_finding", ("kafka_silent", ""), outage.amount),
                ("disa_problems", (), 1),
            ]
        return Response(exposition("monitor", samples), CONTENT_TYPE)

    def _stalled(self) -> str | None:
        still_s = (now_ms() - self.view.report.ts) / 1000 if self.view else 0
        return f"no progress for {still_s:.0f} s" if still_s > patience_s(self._settings) else None

    def _unready(self) -> str | None:
        if self.view is not None and (outage := self._outage()):
            return outage.text
        if self.view is None:
            return self._fault or "starting"
        return self._stalled() if "rewards" in self._caught_up else "reading the spend window"

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT."""
        await until_first(stop_signal().wait(), self._keep_working())
        if self.view is not None:
            await asyncio.wait([asyncio.create_task(self._say_stopped(self.view))], timeout=2)

    async def _keep_working(self) -> None:
        """Only a first start may fail, as for a mistyped setting, and never for an outage."""
        while True:
            try:
                await self._work()
            except DisaError as error:
                if self.view is None and not isinstance(error, OutageError):
                    raise
                if self._fault != str(error):
                    log.error("this monitor keeps trying: %s", error)
                self._fault = str(error)
                self._unanswered_since = self._unanswered_since or time.monotonic()
            await asyncio.sleep(_RECONNECT_S)
            self._state, self._caught_up = MonitorState(self._settings, now_ms()), set()

    async def _work(self) -> None:
        settings = self._settings
        counts = await partition_counts(settings, _ROLES)
        async with AsyncExitStack() as stack:
            readers = {
                role: await stack.enter_async_context(Reader.of(settings, {role: count}))
                for role, count in counts.items()
            }
            await self._catch_up("control", readers["control"])
            await self._seek(readers)
            await self._catch_up("status", readers["status"])
            following = [self._follow(role, reader) for role, reader in readers.items()]
            watching = self._probe(readers["control"]), self._watch_backlog()
            await until_first(*following, *watching, self._guard(), self._report())

    async def _probe(self, control: Reader) -> None:
        while True:
            self._unanswered_since = self._unanswered_since or time.monotonic()
            await control.ends()
            self._unanswered_since = self._fault = None
            await asyncio.sleep(_PROBE_EVERY_S)

    async def _watch_backlog(self) -> None:
        """The guard goes on even where it may not see the group's offsets."""
        while True:
            try:
                async with open_backlog(self._settings) as look:
                    while True:
                        self._state.take_backlog(await look())
                        await asyncio.sleep(STATUS_EVERY_S)
            except DisaError as error:
                self._state.take_backlog([], str(error))
            await asyncio.sleep(_RETRY_S)

    async def _seek(self, readers: dict[str, Reader]) -> None:
        window_ms, history_ms = self._state.experiment.start_ms, now_ms() - HISTORY_MS
        starts = {"status": history_ms, "rewards": min(window_ms, history_ms), "actions": window_ms}
        for role, start_ms in starts.items():
            readers[role].seek(await readers[role].offsets_at(start_ms))
        models = readers["models"]
        firsts, ends = await models.beginnings(), await models.ends()
        # Twice as far back, as a transaction's marker takes an offset too.
        models.seek({at: max(firsts[at], end - 2 * KEPT_VERSIONS) for at, end in ends.items()})

    async def _catch_up(self, role: str, reader: Reader) -> None:
        async for messages in reader.read_to(await reader.ends()):
            self._state.take(role, messages, now_ms())
            await asyncio.sleep(0)
        self._caught_up.add(role)

    async def _follow(self, role: str, reader: Reader) -> None:
        await self._catch_up(role, reader)
        while True:
            messages = await reader.poll(60)
            self._state.take(role, messages, now_ms())
            gather = role != "control" and len(messages) < _FULL_POLL
            await asyncio.sleep(_GATHER_S if gather else 0)

    async def _guard(self) -> None:
        alerting, tried_ms = False, 0
        while True:
            while self._unanswered_since:  # silence from a broker that is gone is not calm
                await asyncio.sleep(_GATHER_S / 5)
            loading = not self._caught_up.issuperset(_ROLES)
            self.view = view = self._state.view(now_ms(), loading=loading)
            if view.spend.alert != alerting:
                alerting = view.spend.alert
                log.warning(
                    "spend alert %s: %s", "on" if alerting else "off", view.spend.sentence()
                )
            due = view.report.ts - tried_ms >= 1000 * _RETRY_S
            if view.spend.over_ceiling and view.report.mode in ("live", "unknown") and due:
                tried_ms = view.report.ts
                await self._drop_to_shadow(view.spend)
            await asyncio.sleep(STATUS_EVERY_S)

    async def _drop_to_shadow(self, spend: Spend) -> None:
        reason = trip_reason(spend)
        try:
            await send_control(self._settings, {"mode": "shadow"}, reason)
        except DisaError as error:
            log.critical("spend is over the ceiling, and the mode is still live: %s", error)
        else:
            log.error("dropped the mode to shadow. %s", reason)

    async def _report(self) -> None:
        """The guard goes on even where it may not write to the status topic."""
        complaint = None
        while True:
            try:
                async with Writer(self._settings) as writer:
                    while True:
                        if self.view is not None:
                            await self._tell(writer, self.view, "running")
                        await asyncio.sleep(STATUS_EVERY_S if self.view else _GATHER_S)
            except DisaError as error:
                if complaint != str(error):
                    complaint = str(error)
                    log.warning("`disa status` will not hear from this monitor: %s", error)
            await asyncio.sleep(_RETRY_S)

    async def _say_stopped(self, view: View) -> None:
        try:
            async with Writer(self._settings) as writer:
                await self._tell(writer, view, "stopped")
        except DisaError as error:
            log.warning("could not report that this monitor stops: %s", error)

    async def _tell(self, writer: Writer, view: View, state: Literal["running", "stopped"]) -> None:
        status = MonitorStatus(1, process_name(), view.report.ts, state, view.spend)
        await writer.report(status)
