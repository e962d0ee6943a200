"""Treatment against holdout since a start, in memory that does not grow with the users.

Users are hashed into groups, and a group's money is added up. Every reward counts, and since a
user is in one group only, the spread between groups measures the spread between users. An arm's
size is its share under the settings, never a count: without the requests topic, boosted users are
likelier to be seen at all, and counting them would hide spend.

A user counts by their own events: a reward, or an action that one of their events caused. An action
may be issued anew, and a trajectory is sealed, hours after those. Such an echo counts only by the
time of its event, and only if enough fresh records tell which event time the start was at.

Lift is over all the time since the start, as a confidence sequence needs. Spend is over a window.
"""

from bisect import insort
from collections import Counter
from math import inf
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, json

from disa.arrays import Floats
from disa.lift import Lift, UserTotals
from disa_client.arms import Arm
from streams.messages.inputs import Amount
from streams.messages.outputs import Group
from streams.messages.status import Spend
from streams.ops.monitor.audience import Audience, Census, user_hash
from streams.ops.monitor.buyers import Buyers
from streams.ops.monitor.comparison import Comparison
from streams.settings import Settings
from streams.spend.guard import judge
from streams.spend.split import mismatch
from streams.spend.sums import GROUPS, arm_sums
from streams.treatment import Treatment

_SLICES = 60
_COMPARED: tuple[Arm, ...] = ("treatment", "holdout")
_STRAY_SHARE = 0.02
_FEWEST_FOR_A_DELAY = 20
_SETTLING_MS = 60_000
"""After an order, batches that were in hand still carry the old ramp."""


class Paid(Struct, gc=False):
    """What is needed of a reward message."""

    user_id: str | None
    arm: Group | None
    kind: str
    scenario: str | None
    revenue: Amount
    cost: Amount
    reward: Annotated[float, Meta(ge=-1e30, le=1e30)]
    refunded: Amount = 0.0
    ts: int | None = None
    category_id: str | None = None
    advertiser_id: str | None = None
    attributed: bool = False
    credit: str | None = None
    cause: str | None = None

    @property
    def person(self) -> str | None:
        """The user, unless there is none or it is a crowd."""
        return None if self.arm == "crowd" else self.user_id


class _Step(Struct, gc=False):
    ts: int


class Decided(Struct, gc=False):
    """What is needed of an action, or of a trajectory."""

    user_id: str
    arm: Group
    delta: float | None = None
    shadow_delta: float | None = None
    belief: list[float] | None = None
    model: int | None = None
    ts: int | None = None
    steps: tuple[_Step, ...] = ()
    reissued: bool = False


decode_reward = json.Decoder(Paid).decode
decode_action = json.Decoder(Decided).decode


def group_of(user_id: str) -> int:
    return _group(user_hash(user_id))


def _group(user: int) -> int:
    return (user >> 48) % GROUPS


def _no_money() -> Floats:
    return np.zeros((len(_COMPARED), GROUPS, len(UserTotals._fields)))


class _Slice:
    def __init__(self) -> None:
        self.money = _no_money()
        self.labels: Counter[tuple[str | None, Arm]] = Counter()
        """Rewards by the arm that the worker gave, and the arm by our own settings."""


class Experiment:
    """One mode and one ramp, from `start_ms` on. Times are Kafka's record timestamps."""

    def __init__(
        self,
        treatment: Treatment,
        start_ms: int,
        window_ms: int,
        set_ms: int = 0,
        *,
        requests: bool = False,
    ) -> None:
        """`set_ms` is when an operator last set the mode or the ramp, if one did."""
        self.start_ms = self.window_start_ms = start_ms
        self.treatment = treatment
        self._requests = requests
        self._settled_ms = set_ms and set_ms + _SETTLING_MS
        self._window_ms = window_ms
        self._slice_ms = max(1, window_ms // _SLICES)
        self._arms = treatment.arms
        self._slices: dict[int, _Slice] = {}
        self._money, self._refunded = _no_money(), np.zeros((len(_COMPARED), GROUPS))
        self._buyers, self._audience = Buyers(), Audience()
        self._first_delays: list[tuple[int, int]] = []
        """Of the earliest fresh records: when each was written, and how long after its event."""

    def add_reward(self, paid: Paid, at_ms: int) -> None:
        if at_ms < self.start_ms or (user_id := paid.person) is None:
            return
        user, arm, number = user_hash(user_id), self._arms.of(user_id), at_ms // self._slice_ms
        self._audience.see(user, arm, at_ms)
        if paid.cause != "late":
            self._note_delay(at_ms, paid.ts)
        if number not in self._slices:
            self._slices[number] = _Slice()
        part = self._slices[number]
        settling = at_ms < self._settled_ms and "holdout" not in (paid.arm, arm)
        part.labels[arm if settling else paid.arm, arm] += 1
        if arm != "waiting":
            cell = _COMPARED.index(arm), _group(user)
            for money in (part.money, self._money):
                money[cell] += (paid.revenue, paid.cost, paid.reward)
            if paid.revenue:
                self._buyers.add((*cell, user), paid.revenue)
            if paid.refunded:
                self._refunded[cell] += paid.refunded

    def add_action(self, decided: Decided, at_ms: int) -> None:
        if at_ms >= self.start_ms and not decided.reissued:
            self._note_delay(at_ms, decided.ts)
            self._see(decided, at_ms)

    def add_echo(self, decided: Decided, span_ms: tuple[float, float]) -> None:
        """A trajectory, or an action that was issued anew. `span_ms` is ours, in event time."""
        times = [step.ts for step in decided.steps] or [decided.ts or 0]
        if any(span_ms[0] <= ts < span_ms[1] for ts in times):
            self._see(decided, self.start_ms)

    def _see(self, decided: Decided, at_ms: int) -> None:
        if decided.arm != "crowd" and self._audience.wants(user := user_hash(decided.user_id)):
            belief = decided.belief
            state = (decided.model, belief.index(max(belief))) if belief else None
            delta = decided.shadow_delta or decided.delta if decided.arm == "treatment" else None
            self._audience.see(user, self._arms.of(decided.user_id), at_ms, state, delta)

    def _note_delay(self, at_ms: int, event_ms: int | None) -> None:
        first = self._first_delays
        if event_ms is not None and (len(first) < _FEWEST_FOR_A_DELAY or at_ms < first[-1][0]):
            insort(first, (at_ms, at_ms - event_ms))
            del first[_FEWEST_FOR_A_DELAY:]

    def event_start_ms(self) -> float:
        """Where event time stood at the start, going by the promptest of the first records."""
        if len(self._first_delays) < _FEWEST_FOR_A_DELAY:
            return inf
        return self.start_ms - min(delay_ms for _, delay_ms in self._first_delays)

    def slide(self, now_ms: int) -> None:
        """Lets go of whole slices that have left the spend window."""
        first = (now_ms - self._window_ms) // self._slice_ms
        self.window_start_ms = max(self.start_ms, first * self._slice_ms)
        self._slices = {number: part for number, part in self._slices.items() if number >= first}

    def census(self) -> Census:
        """Of the spend window."""
        return self._audience.census(self.window_start_ms)

    def blind(self) -> str | None:
        """Why the arms cannot be compared, if they cannot."""
        if self.treatment.blind:
            return self.treatment.blind
        labels = sum([part.labels for part in self._slices.values()], _Slice().labels)
        for arm in _COMPARED:
            named = sum(count for pair, count in labels.items() if arm in pair)
            if named - labels[arm, arm] > _STRAY_SHARE * named:
                return "holdout, salt or ramp here is not what the workers used"
        return None

    def spend(self, settings: Settings) -> Spend:
        money = sum([part.money for part in self._slices.values()], _no_money())
        return judge(arm_sums(money), self.treatment, settings, self.blind())

    def comparison(self) -> Comparison | None:
        """The number of users in all arms together only sets the scale."""
        census = self._audience.census()
        if not census.users or self.blind() is not None:
            return None
        sizes = census.users * np.array(self.treatment.shares)
        scale = (GROUPS / sizes)[:, None]
        treated, held = (census.arms[arm] for arm in _COMPARED)
        return Comparison(
            sizes,
            self._money * scale[..., None],
            self._refunded * scale,
            self._buyers.excess() * scale,
            mismatch(treated, held, self.treatment, requests=self._requests),
        )

    def lift(self) -> Lift | None:
        comparison = self.comparison()
        return None if comparison is None else comparison.lift()
