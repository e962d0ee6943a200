"""Treatment against holdout over a sliding window, in memory that does not grow with the users.

Users are hashed into groups, and a group's money is added up. Every reward counts, and since a
user is in one group only, the spread between groups measures the spread between users. An arm's
size is its share under the settings, never a count: without the requests topic, boosted users are
likelier to be seen at all, and counting them would hide spend.
"""

from collections import Counter
from dataclasses import replace
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, structs

from disa.arrays import Floats, ceiling
from disa.lift import Lift, UserTotals, lift
from streams.messages.arms import RAMP_BUCKETS, Arm, Arms, ramp_limit
from streams.messages.inputs import Amount
from streams.messages.status import Spend
from streams.ops.monitor.audience import Audience, Census, user_hash
from streams.ops.monitor.controller import Totals
from streams.ops.monitor.spend import ArmCost, judge
from streams.settings import Settings

GROUPS = 1024
_SLICES = 60
_COMPARED: tuple[Arm, ...] = ("treatment", "holdout")
_STRAY_SHARE = 0.02
_OWN_ROOM = 4


class Paid(Struct, gc=False):
    """What is needed of a reward message."""

    user_id: str
    arm: Arm
    kind: str
    scenario: str | None
    revenue: Amount
    cost: Amount
    reward: Annotated[float, Meta(ge=-1e30, le=1e30)]
    refunded: Amount = 0.0


class Decided(Struct, gc=False):
    """What is needed of an action; a trajectory has the first two."""

    user_id: str
    arm: Arm
    delta: float | None = None
    shadow_delta: float | None = None
    belief: list[float] | None = None


class _Slice:
    def __init__(self) -> None:
        self.money = np.zeros((len(_COMPARED), GROUPS, len(UserTotals._fields)))
        self.refunded = np.zeros((len(_COMPARED), GROUPS))
        self.labels: Counter[tuple[Arm, Arm]] = Counter()
        """Rewards by the arm that the worker gave, and the arm by our own settings."""


class Experiment:
    """One mode and one ramp, from `start_ms` on. Times are Kafka's record timestamps."""

    def __init__(self, settings: Settings, start_ms: int, window_ms: int) -> None:
        self.start_ms = start_ms
        self._settings = settings
        self._window_ms = window_ms
        self._slice_ms = max(1, window_ms // _SLICES)
        self._arms = Arms(settings)
        treated = (1 - settings.holdout) * ramp_limit(settings.ramp) / RAMP_BUCKETS
        self._shares = (treated, settings.holdout)
        self._slices: dict[int, _Slice] = {}
        self._audience = Audience()

    def add_reward(self, paid: Paid, at_ms: int) -> None:
        if at_ms < self.start_ms:
            return
        user, number = user_hash(paid.user_id), at_ms // self._slice_ms
        self._audience.see(user, at_ms)
        if number not in self._slices:
            self._slices[number] = _Slice()
        part, arm = self._slices[number], self._arms.of(paid.user_id)
        part.labels[paid.arm, arm] += 1
        if arm != "waiting":
            group = part.money[_COMPARED.index(arm), (user >> 48) % GROUPS]
            group += (paid.revenue, paid.cost, paid.reward)
            if paid.refunded:
                part.refunded[_COMPARED.index(arm), (user >> 48) % GROUPS] += paid.refunded

    def add_action(self, decided: Decided, at_ms: int) -> None:
        user = user_hash(decided.user_id)
        if at_ms >= self.start_ms and self._audience.wants(user):
            belief = decided.belief
            state = belief.index(max(belief)) if belief else None
            delta = decided.shadow_delta or decided.delta if decided.arm == "treatment" else None
            self._audience.see(user, at_ms, state, delta)

    def slide(self, now_ms: int) -> None:
        """Lets go of whole slices that have left the window."""
        first = (now_ms - self._window_ms) // self._slice_ms
        self.start_ms = max(self.start_ms, first * self._slice_ms)
        self._slices = {number: part for number, part in self._slices.items() if number >= first}

    def census(self, now_ms: int) -> Census:
        return self._audience.census(self.start_ms, now_ms)

    def blind(self) -> str | None:
        """Why the arms cannot be compared, if they cannot."""
        if not all(self._shares):
            return "there is no holdout" if self._shares[0] else "no user is treated"
        labels = sum([part.labels for part in self._slices.values()], Counter[tuple[Arm, Arm]]())
        for arm in _COMPARED:
            named = sum(count for pair, count in labels.items() if arm in pair)
            if named - labels[arm, arm] > _STRAY_SHARE * named:
                return "holdout, salt or ramp here is not what the workers used"
        return None

    def spend(self) -> Spend:
        settings = self._settings
        if (blind := self.blind()) is not None:
            return Spend(settings.spend_alert_ratio, settings.spend_ceiling_ratio, blind=blind)
        treated, held = (
            ArmCost(share, float(arm.cost.sum()), GROUPS * float(arm.cost.var(ddof=1)))
            for share, arm in zip(self._shares, _tamed(self._groups()), strict=True)
        )
        totals = [arm.cost.sum() / s for s, arm in zip(self._shares, self._groups(), strict=True)]
        ratio = float(totals[0] / totals[1]) if totals[1] else None
        return structs.replace(judge(treated, held, settings), ratio=ratio)

    def lift(self, users: int) -> Lift | None:
        """`users`, the number in all arms together, only sets the scale."""
        if not users or self.blind() is not None:
            return None
        sizes = [users * share for share in self._shares]
        treated, held = (
            UserTotals(*(column * GROUPS / size for column in arm))
            for size, arm in zip(sizes, self._groups(), strict=True)
        )
        result = replace(lift(treated, held), users=(round(sizes[0]), round(sizes[1])))
        refunded = sum([part.refunded for part in self._slices.values()], _Slice().refunded)
        if not refunded.any():
            return result
        treated, held = (
            arm._replace(revenue=arm.revenue - back * GROUPS / size)
            for arm, back, size in zip((treated, held), refunded, sizes, strict=True)
        )
        return replace(result, net_revenue=lift(treated, held).revenue)

    def roas(self) -> float | None:
        treated = self._groups()[0]
        return float(treated.revenue.sum() / treated.cost.sum()) if treated.cost.any() else None

    def period(
        self, since_ms: int, now_ms: int, least_ms: int
    ) -> tuple[int, Totals, Totals] | None:
        """The end, and each arm's money, of the whole slices in between, if enough."""
        first, end = -(-max(since_ms, self.start_ms) // self._slice_ms), now_ms // self._slice_ms
        if (end - first) * self._slice_ms < min(least_ms, self._window_ms / 2):
            return None
        treated, held = (
            Totals(arm.revenue / share, arm.cost / share)
            for share, arm in zip(
                self._shares, _tamed(self._groups(range(first, end))), strict=True
            )
        )
        return end * self._slice_ms, treated, held

    def _groups(self, numbers: range | None = None) -> list[UserTotals]:
        parts = [part for n, part in self._slices.items() if numbers is None or n in numbers]
        money: Floats = sum([part.money for part in parts], _Slice().money)
        return [UserTotals(*arm.T) for arm in money]


def _tamed(arms: list[UserTotals]) -> list[UserTotals]:
    """With a ceiling on each group's revenue and cost, so that no few users decide.

    It is that of both arms together. A smaller arm's own is lower, but less sure, so it gets room.
    """

    def tamed(money: list[Floats]) -> list[Floats]:
        common = ceiling(np.concatenate(money))
        return [arm.clip(0, min(common, _OWN_ROOM * ceiling(arm))) for arm in money]

    revenue, cost = tamed([arm.revenue for arm in arms]), tamed([arm.cost for arm in arms])
    return list(map(UserTotals, revenue, cost, [arm.reward for arm in arms]))
