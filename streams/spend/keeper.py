"""One worker's part in guarding and steering spend.

Each worker adds up the money of its own users, and reports those sums with its status. Each also
reads the others' reports, and judges the total. So any one of them can drop the mode to shadow.
"""

from msgspec import structs

from disa_client.control import SpendControl
from streams.messages.status import Spend, SpendSums, Target, WorkerStatus
from streams.serving import Serving
from streams.settings import Settings, to_ms
from streams.spend.controller import is_enough, observe
from streams.spend.guard import judge
from streams.spend.split import UserSample, mismatch
from streams.spend.sums import Arms, Window, added

_HEARD_WITHIN_MS = 15_000


class SpendKeeper:
    """For one order. What was spent under another mode or ramp says nothing of this one."""

    def __init__(self, settings: Settings, order: str) -> None:
        self.order = order
        self._settings = settings
        self._window = window = Window(to_ms(settings.spend_window_s))
        period_s = min(settings.spend_period_s, settings.spend_window_s / 2)
        self._period_slices = max(1, round(to_ms(period_s) / window.slice_ms))
        self._users = UserSample()
        self._basis: str | None = None
        self._aiming_since_ms = 0
        self._reports: dict[str, WorkerStatus] = {}

    def see(self, users: list[str], serving: Serving) -> None:
        self._users.add(users, serving.place_of)

    def add(self, payments: list[tuple[str, float, float]], serving: Serving, now_ms: int) -> None:
        for user_id, revenue, cost in payments:
            self._window.add(serving.place_of(user_id)[0], user_id, revenue, cost, now_ms)

    def own_sums(self, serving: Serving, now_ms: int) -> SpendSums:
        """Periods begin at the same times on every worker."""
        window, slices = self._window, self._period_slices
        if (basis := serving.dealing.aim and serving.dealing.basis) != self._basis:
            self._basis, self._aiming_since_ms = basis, now_ms
        end = now_ms // window.slice_ms // slices * slices
        period = None
        if basis and self._aiming_since_ms <= (end - slices) * window.slice_ms:
            period = window.sums(now_ms, range(end - slices, end))
        users = self._users.sizes()
        return SpendSums(self.order, window.sums(now_ms), end * window.slice_ms, period, users)

    def take(self, report: WorkerStatus) -> None:
        """Any worker's, this one's too."""
        self._reports[report.name] = report

    def judge(self, serving: Serving, now_ms: int) -> Spend:
        heard = self._heard(now_ms)
        arms = added(sums.window for sums in heard)
        treated, held = (sum(sums.users[arm] for sums in heard) for arm in (0, 1))
        uneven = mismatch(treated, held, serving.treatment, requests=serving.requests)
        spend = judge(arms, serving.treatment, self._settings)
        return structs.replace(spend, target=_target(serving, spend, arms), mismatch=uneven)

    def correction(self, serving: Serving, now_ms: int) -> SpendControl | None:
        """The controller's next state, once every worker has reported the end of a period."""
        treatment, heard = serving.treatment, self._heard(now_ms)
        aim, control = serving.dealing.aim, serving.dealing.control
        if aim is None or treatment.mode != "live" or treatment.blind:
            return None
        ends = {sums.period_end_ms for sums in heard}
        periods = [sums.period for sums in heard if sums.period]
        if not periods or len(ends) > 1 or max(ends) <= control.until_ms:
            return None
        return observe(control, aim, added(periods), treatment.shares, max(ends))

    def _heard(self, now_ms: int) -> list[SpendSums]:
        recent = {n: r for n, r in self._reports.items() if now_ms - r.ts <= _HEARD_WITHIN_MS}
        self._reports = recent
        return [r.sums for r in recent.values() if r.sums and r.sums.order == self.order]


def _target(serving: Serving, spend: Spend, arms: Arms) -> Target | None:
    if (objective := serving.dealing.objective) is None:
        return None
    aim, control, treated = serving.dealing.aim, serving.dealing.control, arms[0]
    roas = treated.revenue.paid / treated.cost.paid if treated.cost.paid else None
    figures = objective.spend_target, objective.min_roas, spend.ratio, roas
    if aim is None:
        return Target(*figures, None, "unserved", "no live policy has been trained for it yet")
    if aim.obstacle:
        return Target(*figures, aim.multiplier or None, "unreachable", aim.obstacle)
    reason = spend.blind
    if serving.treatment.mode != "live":
        reason = f"the mode is {serving.treatment.mode}"
    elif not is_enough(control.spend if objective.spend_target else control.roas):
        reason = reason or "there is too little evidence to correct it"
    return Target(*figures, aim.multiplier or None, "holding" if reason else "correcting", reason)
