"""The learner with no broker, for `Driver`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from disa.model import Model
from disa.steps import Trajectories
from disa_client.control import Stage
from streams.learner.bookkeeper import Bookkeeper
from streams.learner.buffer import ReplayBuffer, run_round
from streams.messages.outputs import Record
from streams.serving import Serving
from streams.settings import Settings, to_ms
from streams.stages import Stages, extended

_HELD_BYTES = 32 * 1024 * 1024
"""Messages wait unread up to this size, so that a driver that never learns seldom pays for it."""
_BATCH = 2_000


class LocalLearner:
    def __init__(self, settings: Settings, handed: Model | None) -> None:
        self.model = handed
        self._handed = handed
        self._settings = settings
        self._buffer, self._books = ReplayBuffer(settings), Bookkeeper()
        self._stages: tuple[Stage, ...] = ()
        self._rewards: list[bytes] = []
        self._trajectories: list[bytes] = []
        self._held_bytes = 0

    def note(self, serving: Serving, from_ms: int) -> None:
        """What is served from this event time on."""
        experiment, kept_ms = serving.dealing.deal.experiment, to_ms(self._settings.retention_s)
        self._stages = extended(self._stages, experiment, from_ms, kept_ms)

    def take(self, records: Mapping[str, list[Record]]) -> None:
        for output, held in (("rewards", self._rewards), ("trajectories", self._trajectories)):
            held.extend(values := [value for _, value in records[output]])
            self._held_bytes += sum(map(len, values))
        if self._held_bytes > _HELD_BYTES:
            self._read()

    def round(self) -> dict[str, Any]:
        self._read()
        self._books.settle()
        live, ledger = self.model, self._books.ledger
        if live is not None and live is self._handed:
            live = live.handed_over()
        if self._buffer.ready(live):
            result = self._buffer.round(live, ledger=ledger)
        else:
            result = run_round(
                live, Trajectories.from_records([]), self._settings, 0, ledger=ledger
            )
        if result.model is not None:
            self.model = replace(result.model, version=live.version + 1 if live else 1)
        return result.report

    def _read(self) -> None:
        stages = Stages(self._stages)
        self._books.take_rewards(self._rewards, stages)
        self._books.take_trajectories(self._trajectories, stages)
        for start in range(0, len(self._trajectories), _BATCH):
            self._buffer.add(self._trajectories[start : start + _BATCH])
        self._rewards, self._trajectories, self._held_bytes = [], [], 0
