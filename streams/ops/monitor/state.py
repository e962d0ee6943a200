"""A monitor's memory: records in, a view out. No I/O."""

from msgspec import MsgspecError, structs

from streams.core.serving import Serving
from streams.kafka.backlog import Unread
from streams.kafka.reader import Message
from streams.messages.control import SpendControl
from streams.messages.status import ModelSummary, Spend, Target
from streams.ops.health.cluster import Cluster
from streams.ops.health.findings import findings
from streams.ops.health.mode import Rollout
from streams.ops.health.report import make_report
from streams.ops.monitor.controller import is_enough, observe
from streams.ops.monitor.experiment import Experiment, decode_action, decode_reward
from streams.ops.monitor.money import MoneyTotals
from streams.ops.monitor.versions import Versions
from streams.ops.monitor.view import View, shares
from streams.settings import Settings, to_ms

_IN_FLIGHT_MS = 3_000
"""The newest rewards may not have been read yet."""
_FROM_A_FILE = "workers serve a model from a file, whose forecasts a monitor cannot read"


class MonitorState:
    def __init__(self, settings: Settings, now_ms: int) -> None:
        self._window_ms = to_ms(settings.spend_window_s)
        self._rollout = Rollout(settings)
        self._cluster = Cluster()
        self._versions = Versions(settings)
        self._money = MoneyTotals(now_ms)
        self._unreadable = 0
        self._aiming_since_ms: int | None = None
        self.experiment = Experiment(settings, now_ms - self._window_ms, self._window_ms)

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
                settings, set_ms = self._rollout.settings, self._rollout.set_ms
                start_ms = max(set_ms, now_ms - self._window_ms)
                self.experiment = Experiment(settings, start_ms, self._window_ms, set_ms)
        elif value is None:
            return
        elif role == "rewards":
            paid = decode_reward(value)
            self.experiment.add_reward(paid, at_ms)
            self._money.add(paid, at_ms, now_ms)
        elif role == "models":
            self._unreadable += not self._versions.take(value)
            aims = self._versions.live is not None and self._versions.live.frontier is not None
            self._aiming_since_ms = (self._aiming_since_ms or at_ms) if aims else None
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

    def correction_due(self, now_ms: int) -> SpendControl | None:
        """The controller's next state, once a whole period has been served under an aim."""
        serving = self._serving()
        if serving.aim is None or serving.settings.mode != "live" or self.experiment.blind():
            return None
        if self._file_model(now_ms):
            return None
        control = serving.control or SpendControl()
        since_ms = max(control.until_ms, self._aiming_since_ms or 0)
        least_ms = to_ms(serving.settings.spend_period_s)
        if period := self.experiment.period(since_ms, now_ms - _IN_FLIGHT_MS, least_ms):
            return observe(control, serving.aim, *period[1:], period[0])
        return None

    def _serving(self) -> Serving:
        """The live model names its own recipe and deltas, should the settings here lack them."""
        model, settings = self._versions.live, self._rollout.settings
        if model is not None:
            own = {"deltas": model.policy.deltas} if model.policy else {}
            own = {name: own[name] for name in own.keys() - settings.model_fields_set}
            settings = settings.model_copy(update={"recipe": model.recipe, **own})
        return Serving(settings, model, self._rollout.control.get("spend_control"))

    def _target(self, spend: Spend, *, from_file: bool) -> Target | None:
        serving = self._serving()
        if (objective := serving.objective) is None:
            return None
        aim, control = serving.aim, serving.control or SpendControl()
        figures = objective.spend_target, objective.min_roas, spend.ratio, self.experiment.roas()
        if from_file:
            return Target(*figures, None, "holding", _FROM_A_FILE)
        if aim is None:
            return Target(*figures, None, "unserved", "no live policy has been trained for it yet")
        if aim.obstacle:
            return Target(*figures, aim.multiplier, "unreachable", aim.obstacle)
        reason = spend.blind
        if serving.settings.mode != "live":
            reason = f"the mode is {serving.settings.mode}"
        elif not is_enough(control.spend if objective.spend_target else control.roas):
            reason = reason or "there is too little evidence to correct it"
        return Target(*figures, aim.multiplier, "holding" if reason else "correcting", reason)

    def view(self, now_ms: int) -> View:
        self._cluster.forget(now_ms)
        self._cluster.mark_silence(now_ms)
        self.experiment.slide(now_ms)
        file_model = self._file_model(now_ms)
        model = file_model or self._versions.summary
        census = self.experiment.census(now_ms)
        report = make_report(self._cluster, self._rollout, now_ms)
        spend = self.experiment.spend()
        report.spend = structs.replace(
            spend, target=self._target(spend, from_file=bool(file_model))
        )
        return View(
            report=report,
            findings=findings(report),
            spend=report.spend,
            since_ms=self.experiment.start_ms,
            lift=self.experiment.lift(census.users),
            users=census.users,
            states=shares(census.states),
            deltas=shares(census.deltas),
            responses=model.responses if model else [],
            model=model,
            model_is_from_file=file_model is not None,
            versions=list(self._versions.recent),
            rates=list(self._cluster.timeline),
            money=self._money.timeline(now_ms),
            takings=self._money.totals(),
            other_scenarios=self._money.others(),
            started_ms=self._money.start_ms,
            unreadable=self._unreadable + self._cluster.unreadable,
        )
