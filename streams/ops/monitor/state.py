"""A monitor's memory: records in, a view out. No I/O."""

from msgspec import MsgspecError, structs

from disa_client.kafka.reader import Message
from streams.kafka.backlog import Unread
from streams.messages.status import ModelSummary
from streams.ops.health.cluster import Cluster
from streams.ops.health.findings import findings
from streams.ops.health.mode import Rollout
from streams.ops.health.report import make_report
from streams.ops.monitor.answer import answer
from streams.ops.monitor.experiment import Experiment, decode_action, decode_reward
from streams.ops.monitor.money import MoneyTotals
from streams.ops.monitor.takings import Takings
from streams.ops.monitor.versions import Versions
from streams.ops.monitor.view import View, intents, shares
from streams.settings import Settings, to_ms


class MonitorState:
    def __init__(self, settings: Settings, now_ms: int) -> None:
        self._window_ms = to_ms(settings.spend_window_s)
        self._rollout = Rollout(settings)
        self._cluster = Cluster()
        self._versions = Versions(settings)
        self._money = MoneyTotals(now_ms)
        self._takings = Takings()
        self._unreadable = 0
        self._settings = settings
        self.experiment = Experiment(
            self._rollout.treatment,
            now_ms - self._window_ms,
            self._window_ms,
            requests=settings.requests,
        )

    def take(self, role: str, messages: list[Message], now_ms: int) -> None:
        """A record that cannot be read is counted and skipped."""
        for message in messages:
            try:
                self._take(role, message, now_ms)
            except (MsgspecError, UnicodeError, RecursionError):
                self._unreadable += 1

    def _take(self, role: str, message: Message, now_ms: int) -> None:
        at_ms, value = min(message.timestamp, now_ms), message.value
        if role == "control":
            if self._rollout.take(message, now_ms):
                # What was spent under another mode or ramp says nothing of this one.
                treatment, set_ms = self._rollout.treatment, self._rollout.set_ms
                start_ms = max(set_ms, now_ms - self._window_ms)
                self.experiment = Experiment(
                    treatment, start_ms, self._window_ms, set_ms, requests=self._settings.requests
                )
                self._takings = Takings()
        elif value is None:
            return
        elif role == "rewards":
            paid = decode_reward(value)
            self.experiment.add_reward(paid, at_ms)
            self._money.add(paid, at_ms, now_ms)
            if at_ms >= self.experiment.start_ms:
                self._takings.add(paid)
        elif role == "models":
            self._unreadable += not self._versions.take(value)
        elif role == "status":
            self._cluster.take(value)
        else:
            self.experiment.add_action(decode_action(value), at_ms)

    def take_backlog(self, unread: list[Unread], fault: str | None = None) -> None:
        self._cluster.unread, self._cluster.unread_fault = unread, fault

    def _file_model(self, now_ms: int) -> ModelSummary | None:
        """What the workers serve in place of the published model, if all of them do."""
        models = [worker.file_model for worker in self._cluster.workers(now_ms)]
        return models[-1] if models and all(models) else None

    def _model_notes(self) -> list[str]:
        notes, live = [], self._versions.recent[-1] if self._versions.recent else None
        if live and live.restores is not None:
            notes.append(f"Model {live.version} is a rollback to model {live.restores}.")
        if self._rollout.control.get("pin"):
            notes.append("The model is pinned: nothing new is learned until `disa models unpin`.")
        return notes

    def view(self, now_ms: int, *, loading: bool = False) -> View:
        """While `loading`, money and users have not been read up to the same point."""
        self._cluster.forget(now_ms)
        self._cluster.mark_silence(now_ms)
        self.experiment.slide(now_ms)
        file_model = self._file_model(now_ms)
        model = file_model or self._versions.summary
        census = self.experiment.census()
        report = make_report(self._cluster, self._rollout, now_ms)
        own = self.experiment.spend(self._settings)
        heard = report.spend or own
        report.spend = structs.replace(own, target=heard.target, mismatch=heard.mismatch)
        found, lift = findings(report), None if loading else self.experiment.lift()
        models = self._versions.summaries | ({file_model.version: file_model} if file_model else {})
        return View(
            answer=answer(report, found, lift, [] if file_model else self._model_notes()),
            report=report,
            findings=found,
            spend=report.spend,
            since_ms=self.experiment.start_ms,
            lift=lift,
            loading=loading,
            users=census.users,
            states=intents(census.states, models),
            deltas=shares(census.deltas),
            model=model,
            model_is_from_file=file_model is not None,
            versions=list(self._versions.recent),
            rates=list(self._cluster.timeline),
            money=self._money.timeline(now_ms),
            takings=self._money.totals(),
            scenarios=self._takings.rows(),
            unreadable=self._unreadable + self._cluster.unreadable,
        )
