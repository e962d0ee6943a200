"""The learner: a round on the newest trajectories every `learn_every_s`.

It keeps no state on its own disk. A model names the offsets that it learned from, and so does the
ledger: a crash loses no half of a round, and a restart applies none twice. Every round starts from
the model that is live on the topic, whoever published it.
"""

import asyncio
import logging
from collections import Counter
from dataclasses import replace
from itertools import compress
from operator import not_
from pathlib import Path
from typing import Any, Literal

from msgspec import to_builtins

from disa.lineage import Lineage
from disa_client.kafka.reader import Offsets, Reader
from disa_client.liveness import STATUS_EVERY_S
from disa_client.wall_clock import now_ms
from streams.kafka.topics import ensure_topics
from streams.kafka.writer import Writer
from streams.learner.buffer import ReplayBuffer
from streams.learner.ledger_topic import LedgerTopic
from streams.messages.status import LearnerStatus
from streams.models.files import write_model
from streams.models.live import LiveState, open_live
from streams.models.publisher import OvertakenError, publish
from streams.process.lifecycle import in_thread, own_folder, process_name, stop_signal, until_first
from streams.settings import Settings

log = logging.getLogger(__name__)

_POLL_S = 0.5
_ROLES = ("trajectories", "rewards", "ledger", "status", "models", "control", "erasures")


class Learner:
    def __init__(self, settings: Settings, data_dir: Path) -> None:
        self.status: LearnerStatus | None = None
        self._settings = settings
        self._data_dir = data_dir
        self._buffer = ReplayBuffer(settings)
        self._floor: dict[str, int] = {}
        """By partition: the sample holds nothing from before these offsets."""
        self._tried_refit: str | None = None
        self._state: Literal["waiting", "learning", "stopped"] = "waiting"
        self._rounds: Counter[str] = Counter()
        self._last_round: dict[str, Any] | None = None

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT, abandoning the round in hand."""
        settings = self._settings
        with own_folder(self._data_dir):
            counts = await ensure_topics(settings, _ROLES)
            async with (
                open_live(settings) as live,  # refuses wrong settings before anyone is fenced
                Writer(settings, f"{settings.group_id}-learner") as models,
                Writer(settings) as reports,
                Reader.of(settings, {"trajectories": counts["trajectories"]}) as reader,
                Reader.of(settings, {role: counts[role] for role in _ROLES[:2]}) as accounts,
            ):
                self._ledger = await LedgerTopic.open(settings)
                stop = stop_signal()
                log.info("looking for new trajectories every %g s", settings.learn_every_s)
                learning = self._learn(live, reader, accounts, models, reports)
                await until_first(stop.wait(), learning, self._report(live, reports))
                self._state = "stopped"
                await asyncio.wait([asyncio.create_task(self._tell(live, reports))], timeout=2)

    async def _learn(
        self, live: LiveState, reader: Reader, accounts: Reader, writer: Writer, reports: Writer
    ) -> None:
        loop = asyncio.get_running_loop()
        while True:
            next_round = loop.time() + self._settings.learn_every_s
            self._state = "learning"
            await self._ledger.catch_up(accounts, live)
            request = live.refit_request
            offsets = await self._read_newest(reader, live.lineage)
            self._buffer.forget(live.forgotten)
            if obstacle := self._obstacle(live):
                self._skip(obstacle, live)
            elif self._refit_due(live) or self._buffer.ready(live.model):
                await self._round(live, writer, offsets)
            await self._ledger.save(writer)
            self._state = "waiting"
            if loop.time() < next_round:  # the regular reports may all fall within rounds
                await self._tell(live, reports)
            while (left_s := next_round - loop.time()) > 0 and live.refit_request == request:
                await live.poll(min(left_s, _POLL_S))

    def _has_enough(self) -> bool:
        needed = min(self._settings.first_fit_trajectories, self._settings.sample_trajectories)
        return len(self._buffer) >= needed

    def _refit_due(self, live: LiveState) -> bool:
        return live.refit_pending and live.refit_request != self._tried_refit and self._has_enough()

    def _obstacle(self, live: LiveState) -> str | None:
        if live.pinned:
            return "The live model is pinned."
        # A round trains its policy afresh, so a handful of trajectories would undo a rollback.
        chosen = live.lineage.source in ("rollback", "file")
        if chosen and self._floor and not self._has_enough():
            return "Since the rollback there are too few trajectories (first_fit_trajectories)."
        return None

    def _skip(self, reason: str, live: LiveState) -> None:
        if self._last_round is None or self._last_round["reason"] != reason:
            log.info("skipping rounds. %s", reason)
        self._rounds["skipped"] += 1
        self._last_round = {
            "outcome": "skipped",
            "reason": reason,
            "trajectories": len(self._buffer),
            "log_likelihood": dict.fromkeys(("new", "live", "one_state")),
            "policy": "No policy was trained.",
            "policy_trained": False,
            "forecast": to_builtins(live.serving.dealing.forecast),
        }

    async def _read_newest(self, reader: Reader, lineage: Lineage) -> dict[str, int]:
        """Skips what would not fit in the sample, so that more traffic costs no more."""
        if lineage.floor != self._floor:
            await self._forget(reader, lineage.floor)
        ends, positions = await reader.ends(), await reader.positions()
        wanted = max(self._settings.sample_trajectories, self._settings.first_fit_trajectories)
        # Twice as far back, as a transaction's marker takes an offset too.
        reach = 2 * wanted // len(ends) + 2
        reader.seek({at: end - reach for at, end in ends.items() if positions[at] < end - reach})
        learned = _within(lineage.offsets, ends)
        async for messages in reader.read_to(ends):
            is_new = [m.offset >= learned.get(str(m.partition), 0) for m in messages]
            self._buffer.add([m.value for m in compress(messages, map(not_, is_new))], fresh=False)
            self._buffer.add([m.value for m in compress(messages, is_new)])
        return {str(at[1]): offset for at, offset in (await reader.positions()).items()}

    async def _forget(self, reader: Reader, floor: dict[str, int]) -> None:
        """After a rollback the sample starts again, without what led to the bad model."""
        unreadable, self._buffer = self._buffer.unreadable, ReplayBuffer(self._settings)
        self._buffer.unreadable, self._floor = unreadable, floor
        firsts, floor = await reader.beginnings(), _within(floor, await reader.ends())
        reader.seek({at: max(first, floor.get(str(at[1]), 0)) for at, first in firsts.items()})

    async def _round(self, live: LiveState, writer: Writer, offsets: dict[str, int]) -> None:
        parent, fresh, refit = live.model, self._buffer.fresh, self._refit_due(live)
        if refit:
            self._tried_refit = live.refit_request
        # A refit counts as answered even if it was dropped, so that none comes back.
        answered = self._tried_refit if self._tried_refit == live.refit_request else None
        lineage = Lineage("refit" if refit else "learner", offsets=offsets, refit=answered)
        lineage = lineage.after(live.lineage)
        result = await in_thread(self._buffer.round, parent, refit, self._ledger.books.ledger)
        await self._ledger.save(writer)  # first, as the verdict may have made it forget
        report = result.report
        if refit and report["outcome"] != "fitted":
            self._buffer.fresh = fresh  # an ordinary round is still owed
        if result.model is not None:
            model = replace(result.model, lineage=lineage)
            try:
                model = await publish(writer, live, model, parent, unless_pinned=True)
                write_model(model, self._data_dir / "model.json")
                log.info("published model %d. %s", model.version, report["forecast"]["reason"])
            except OvertakenError as error:
                self._buffer.fresh = fresh  # so that it is run again
                self._tried_refit = None if refit else self._tried_refit
                report = report | {"outcome": "dropped", "reason": f"Overtaken: {error}."}
        if report["outcome"] in ("dropped", "held"):
            log.warning("%s a round. %s", report["outcome"], report["reason"])
        self._rounds[report["outcome"]] += 1
        self._last_round = report

    async def _report(self, live: LiveState, writer: Writer) -> None:
        while True:
            await self._tell(live, writer)
            await asyncio.sleep(STATUS_EVERY_S)

    async def _tell(self, live: LiveState, writer: Writer) -> None:
        self.status = LearnerStatus(
            1,
            name=process_name(),
            ts=now_ms(),
            state=self._state,
            model=live.model.version if live.model else None,
            sample=len(self._buffer),
            unreadable=self._buffer.unreadable,
            rounds=dict(self._rounds),
            last_round=self._last_round,
        )
        await writer.report(self.status)


def _within(offsets: dict[str, int], ends: Offsets) -> dict[str, int]:
    """Offsets beyond the end are of a topic that has since been deleted and made again."""
    beyond = any(offsets.get(str(partition), 0) > end for (_, partition), end in ends.items())
    return {} if beyond else offsets
