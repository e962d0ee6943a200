"""Treatment against holdout over a sliding window, in memory that does not grow with the users.

Users are hashed into groups, and a group's money is added up. Every reward counts, and since a
user is in one group only, the spread between groups measures the spread between users. An arm's
size is its share under the settings, never a count: without the requests topic, boosted users are
likelier to be seen at all, and counting them would hide spend.

A user counts by the time of their events. An action may be issued anew, and a trajectory is sealed,
hours after those, so when either was written does not say that its user was there.
"""

from collections import Counter
from math import inf
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, json

from disa.lift import Lift, UserTotals
from disa_client.arms import Arm
from streams.messages.inputs import Amount
from streams.messages.status import Spend
from streams.ops.monitor.audience import Audience, Census, user_hash
from streams.ops.monitor.comparison import Comparison
from streams.settings import Settings
from streams.spend.guard import judge
from streams.spend.sums import GROUPS, arm_sums
from streams.treatment import Treatment

_SLICES = 60
_COMPARED: tuple[Arm, ...] = ("treatment", "holdout")
_STRAY_SHARE = 0.02
_SETTLING_MS = 60_000
"""After an order, batches that were in hand still carry the old ramp."""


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
    ts: int | None = None


class _Step(Struct, gc=False):
    ts: int


class Decided(Struct, gc=False):
    """What is needed of an action, or of a trajectory."""

    user_id: str
    arm: Arm
    delta: float | None = None
    shadow_delta: float | None = None
    belief: list[float] | None = None
    ts: int | None = None
    steps: tuple[_Step, ...] = ()


decode_reward = json.Decoder(Paid).decode
decode_action = json.Decoder(Decided).decode


def group_of(user_id: str) -> int:
    return _group(user_hash(user_id))


def _group(user: int) -> int:
    return (user >> 48) % GROUPS


class _Slice:
    def __init__(self) -> None:
        self.money = np.zeros((len(_COMPARED), GROUPS, len(UserTotals._fields)))
        self.refunded = np.zeros((len(_COMPARED), GROUPS))
        self.labels: Counter[tuple[Arm, Arm]] = Counter()
        """Rewards by the arm that the worker gave, and the arm by our own settings."""
        self.first: tuple[int, int] | None = None
        """When the first reward was written, and how long after its event."""


class Experiment:
    """One mode and one ramp, from `start_ms` on. Times are Kafka's record timestamps."""

    def __init__(
        self, treatment: Treatment, start_ms: int, window_ms: int, set_ms: int = 0
    ) -> None:
        """`set_ms` is when an operator last set the mode or the ramp, if one did."""
        self.start_ms = start_ms
        self.treatment = treatment
        self._settled_ms = set_ms and set_ms + _SETTLING_MS
        self._window_ms = window_ms
        self._slice_ms = max(1, window_ms // _SLICES)
        self._arms = treatment.arms
        self._shares = treatment.shares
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
        settling = at_ms < self._settled_ms and "holdout" not in (paid.arm, arm)
        part.labels[arm if settling else paid.arm, arm] += 1
        if paid.ts is not None and (part.first is None or at_ms <= part.first[0]):
            part.first = min(filter(None, (part.first, (at_ms, at_ms - paid.ts))))
        if arm != "waiting":
            group = part.money[_COMPARED.index(arm), _group(user)]
            group += (paid.revenue, paid.cost, paid.reward)
            if paid.refunded:
                part.refunded[_COMPARED.index(arm), _group(user)] += paid.refunded

    def add_action(self, decided: Decided, at_ms: int, before_ms: float = inf) -> None:
        """Steps from `before_ms` on, in event time, are a later stage's."""
        if at_ms >= self.start_ms and self._audience.wants(user := user_hash(decided.user_id)):
            times = [step.ts for step in decided.steps] or [decided.ts or at_ms]
            if (event_ms := max([ts for ts in times if ts < before_ms], default=None)) is None:
                return
            belief = decided.belief
            state = belief.index(max(belief)) if belief else None
            delta = decided.shadow_delta or decided.delta if decided.arm == "treatment" else None
            self._audience.see(user, at_ms, state, delta, event_ms)

    def slide(self, now_ms: int) -> None:
        """Lets go of whole slices that have left the window."""
        first = (now_ms - self._window_ms) // self._slice_ms
        self.start_ms = max(self.start_ms, first * self._slice_ms)
        self._slices = {number: part for number, part in self._slices.items() if number >= first}

    def census(self, now_ms: int) -> Census:
        delay_ms = self.delay_ms()
        floor_ms = -inf if delay_ms is None else self.start_ms - delay_ms
        return self._audience.census(self.start_ms, now_ms, floor_ms)

    def delay_ms(self) -> int | None:
        """How far event time trailed Kafka's at the start, going by the first reward."""
        firsts = [part.first for part in self._slices.values() if part.first]
        return min(firsts)[1] if firsts else None

    def blind(self) -> str | None:
        """Why the arms cannot be compared, if they cannot."""
        if self.treatment.blind:
            return self.treatment.blind
        labels = sum([part.labels for part in self._slices.values()], Counter[tuple[Arm, Arm]]())
        for arm in _COMPARED:
            named = sum(count for pair, count in labels.items() if arm in pair)
            if named - labels[arm, arm] > _STRAY_SHARE * named:
                return "holdout, salt or ramp here is not what the workers used"
        return None

    def spend(self, settings: Settings) -> Spend:
        money = sum([part.money for part in self._slices.values()], _Slice().money)
        return judge(arm_sums(money), self.treatment, settings, self.blind())

    def comparison(self, users: int) -> Comparison | None:
        """`users`, the number in all arms together, only sets the scale."""
        if not users or self.blind() is not None:
            return None
        sizes, parts = users * np.array(self._shares), self._slices.values()
        money = sum([part.money for part in parts], _Slice().money)
        refunded = sum([part.refunded for part in parts], _Slice().refunded)
        scale = (GROUPS / sizes)[:, None]
        return Comparison(sizes, money * scale[..., None], refunded * scale)

    def lift(self, users: int) -> Lift | None:
        comparison = self.comparison(users)
        return None if comparison is None else comparison.lift()
