"""A rollout as stages, each with one mode and one ramp: records in, comparisons out. No I/O."""

from bisect import bisect_right
from contextlib import suppress
from math import inf
from typing import NamedTuple

from msgspec import MsgspecError

from disa_client.kafka.reader import Message
from streams.ops.health.mode import Rollout
from streams.ops.monitor.comparison import Comparison
from streams.ops.monitor.experiment import Decided, Experiment, decode_action, decode_reward
from streams.settings import Settings
from streams.treatment import Treatment


class Stage(NamedTuple):
    start_ms: int
    mode: str
    ramp: float
    comparison: Comparison | None
    blind: str | None
    """Why the arms cannot be compared. Without this or a comparison, no user was seen."""


class Orders:
    """Takes the control topic from its beginning."""

    def __init__(self, settings: Settings) -> None:
        self.in_force = {0: Treatment.of(settings)}
        """From each time on."""
        self.known_from_ms = 0
        """Compaction may have removed an order from before this."""
        self._rollout = Rollout(settings)
        self._taken = 0
        self._ordered: set[bytes | None] = set()

    def take(self, message: Message, now_ms: int) -> None:
        if self._rollout.take(message, now_ms):
            self.in_force[self._rollout.set_ms] = self._rollout.treatment
            if message.key not in self._ordered and message.offset > self._taken:
                self.known_from_ms = self._rollout.set_ms
            self._ordered.add(message.key)
        self._taken += 1

    def last(self) -> dict[int, Treatment]:
        """As the dashboard has it: any order starts afresh."""
        return dict([max(self.in_force.items(), key=lambda order: order[0])])

    def changes(self) -> dict[int, Treatment]:
        changes: dict[int, Treatment] = {}
        before = None
        for set_ms, treated in self.in_force.items():
            if set_ms >= self.known_from_ms and (treated.mode, treated.ramp) != before:
                changes[set_ms], before = treated, (treated.mode, treated.ramp)
        return changes


class Stages:
    """Takes rewards and actions first, since they tell where each stage begins in event time."""

    def __init__(
        self, orders: dict[int, Treatment], since_ms: int, now_ms: int, *, requests: bool = False
    ) -> None:
        first = max([set_ms for set_ms in orders if set_ms <= since_ms], default=0)
        window_ms = max(1, now_ms - since_ms)
        self._experiments = [
            Experiment(treated, max(set_ms, since_ms), window_ms, set_ms, requests=requests)
            for set_ms, treated in orders.items()
            if set_ms >= first
        ]
        self._starts = [experiment.start_ms for experiment in self._experiments]
        self._now_ms = now_ms
        self.start_ms = self._starts[0]

    def take_rewards(self, messages: list[Message]) -> None:
        for message in messages:
            at_ms = min(message.timestamp, self._now_ms)
            with suppress(MsgspecError, UnicodeError, RecursionError):
                self._stage_at(at_ms).add_reward(decode_reward(message.value or b""), at_ms)

    def take_actions(self, messages: list[Message]) -> None:
        """One that was issued anew may be all that compaction has left of a visit."""
        for message in messages:
            at_ms = min(message.timestamp, self._now_ms)
            with suppress(MsgspecError, UnicodeError, RecursionError):
                if (action := decode_action(message.value or b"")).reissued:
                    self._take_echo(action)
                else:
                    self._stage_at(at_ms).add_action(action, at_ms)

    def take_trajectories(self, messages: list[Message]) -> None:
        for message in messages:
            with suppress(MsgspecError, UnicodeError, RecursionError):
                self._take_echo(decode_action(message.value or b""))

    def _stage_at(self, at_ms: int) -> Experiment:
        return self._experiments[max(0, bisect_right(self._starts, at_ms) - 1)]

    def _take_echo(self, decided: Decided) -> None:
        end_ms = inf
        for experiment in reversed(self._experiments):
            start_ms = experiment.event_start_ms()
            experiment.add_echo(decided, (start_ms, end_ms))
            end_ms = min(end_ms, start_ms)

    def results(self) -> list[Stage]:
        return [
            Stage(e.start_ms, e.treatment.mode, e.treatment.ramp, e.comparison(), e.blind())
            for e in self._experiments
        ]
