"""Final feedback as rewards, and sealed steps as trajectories (docs/messages.md, "Rules")."""

from collections.abc import Container, Iterator
from itertools import repeat
from math import fsum
from typing import Literal

from disa.reward import shaped_reward
from streams.core.beliefs import columns
from streams.core.plans import PlanLayout, PlanLayouts
from streams.core.state.keyed import KeyState, Placed
from streams.core.state.rows import Feedback, Step, impressions_of, variant
from streams.messages.inputs import CLICK, IMPRESSION, PURCHASE, REFUND
from streams.messages.outputs import (
    Group,
    PlanLayoutMessage,
    Record,
    Reward,
    RewardKind,
    Trajectory,
    TrajectoryStep,
    encode,
    long_hash,
)
from streams.serving import Serving

_KINDS: dict[int, RewardKind] = {
    IMPRESSION: "impression",
    CLICK: "click",
    PURCHASE: "purchase",
    REFUND: "refund",
}


Sealed = tuple[KeyState, list[Step], Literal["window", "cap"]]


class OutputBuilder:
    def __init__(
        self, serving: Serving, layout: PlanLayout, layouts: PlanLayouts, crowds: Container[str]
    ) -> None:
        self._crowds = crowds
        model = serving.model
        self._layout = layout
        self._place_of = serving.place_of
        self._revenue_weight = serving.revenue_weight
        self._boost_markup = serving.boost_markup
        self._model = model
        self._version = model.version if model else None
        self._layouts = layouts

    def reward(
        self, key_state: KeyState, feedback: Feedback, placed: Placed, clicked: bool
    ) -> Record:
        step, ad = placed
        user_id, kind, amount = key_state.user_id, feedback.kind, feedback.amount or 0.0
        cost, revenue = (0.0, amount) if kind == PURCHASE else (amount, 0.0)
        name = f"{_KINDS[kind]}:{feedback.id}"
        reward = Reward(
            1,
            name,
            _KINDS[kind],
            feedback.ts,
            user_id,
            key_state.category_id,
            True,
            step.id,
            step.scenario,
            step.delta,
            cost,
            revenue,
            self._shaped(step, cost, revenue),
            "crowd" if user_id in self._crowds else key_state.head.arm,
            _reward_key(key_state.key, name, feedback),
            0.0,
            feedback.item or ad.item,
            feedback.advertiser or ad.advertiser,
            None if kind != PURCHASE else "click" if clicked else "view",
        )
        return user_id.encode(), encode(reward)

    def unattributed(
        self, user_id: str, category_id: str, feedback: Feedback, cause: str | None
    ) -> Record:
        kind, amount = feedback.kind, feedback.amount or 0.0
        name = f"{_KINDS[kind]}:{feedback.id}"
        arm: Group = "crowd" if user_id in self._crowds else self._place_of(user_id)[0]
        reward = Reward(
            1,
            id=name,
            kind=_KINDS[kind],
            ts=feedback.ts,
            user_id=user_id or None,
            category_id=category_id or None,
            attributed=False,
            step_id=None,
            scenario=None,
            delta=None,
            cost=amount if kind in (IMPRESSION, CLICK) else 0.0,
            revenue=amount if kind == PURCHASE else 0.0,
            reward=0.0,
            arm=arm if user_id else None,
            key=_reward_key(encode((user_id, category_id)), name, feedback),
            refunded=amount if kind == REFUND else 0.0,
            item_id=feedback.item,
            advertiser_id=feedback.advertiser,
            cause=cause,
        )
        return user_id.encode() or None, encode(reward)

    def trajectories(self, sealed: list[Sealed]) -> list[Record]:
        beliefs: Iterator[list[float] | None] = repeat(None)
        if self._model is not None:
            layouts = self._layouts if self._model.infers_lost_auctions else None
            beliefs = iter(
                self._model.beliefs(columns([steps for _, steps, _ in sealed], layouts)).tolist()
            )
        records: list[Record] = []
        for key_state, steps, end in sealed:
            first, user_id = steps[0], key_state.user_id
            name = long_hash(key_state.key + f"{first.ts},{first.kind},{first.id}".encode())
            told = []
            for step in steps:
                told.append(self._step(step, next(beliefs)))
            arm: Group = "crowd" if user_id in self._crowds else key_state.head.arm
            trajectory = Trajectory(1, name, user_id, key_state.category_id, arm, end, told)
            issued = steps[-1].issued
            if (layout := self._layouts[issued[-1].layout] if issued else self._layout).deck:
                self._add_plans(trajectory, steps, layout)
            records.append((name.encode(), encode(trajectory)))
        return records

    def _add_plans(self, trajectory: Trajectory, steps: list[Step], layout: PlanLayout) -> None:
        """All in the layout of the last, so that a plan takes a digit for each cell."""
        text, last = self._layouts.text, self._layouts.in_force_after(steps[-1])
        trajectory.plan_layout = PlanLayoutMessage(*layout.layout)
        for told, stored in zip(
            trajectory.steps, [*[s.plan for s in steps[1:]], last], strict=True
        ):
            told.next_plan = text(stored, layout.id)
        if steps[0].default_drawn is not None:
            trajectory.default_plan = text(steps[0].plan, layout.id)
            trajectory.default_drawn = steps[0].default_drawn

    def _shaped(self, step: Step, cost: float, revenue: float) -> float:
        return shaped_reward(self._revenue_weight, self._boost_markup, step.delta, revenue, cost)

    def _money(self, step: Step) -> tuple[float, float, float]:
        """Cost, revenue and reward. The sums are exact, so the order of arrival cannot show."""
        costs: list[float] = []
        revenues: list[float] = []
        for ad in impressions_of(step):
            for credit in ad.credits:
                (revenues if credit.kind == PURCHASE else costs).append(credit.amount or 0.0)
        cost, revenue = fsum(costs), fsum(revenues)
        return cost, revenue, self._shaped(step, cost, revenue) if costs or revenues else 0.0

    def _step(self, step: Step, belief: list[float] | None) -> TrajectoryStep:
        cost, revenue, reward = self._money(step) if step.credits or step.shown else (0.0, 0.0, 0.0)
        next_delta = next_propensity = shadow_delta = None
        if step.issued:
            issued = step.issued[-1]
            layout = self._layouts[issued.layout]
            next_delta, next_propensity = layout.served(issued)
            if issued.greedy and not issued.served:
                shadow_delta = layout.deltas[layout.chosen(issued)[0]]
        ad, expected_cost = step, step.expected_cost
        if step.shown:
            ad = min(step.shown, key=_shown_first)
            stated = [each.expected_cost for each in step.shown if each.expected_cost is not None]
            expected_cost = fsum(stated) if stated else None
        untouched_start = not step.position and step.action_id is None and step.delta == 1.0
        return TrajectoryStep(
            step.id,
            step.ts,
            step.scenario,
            ad.kind == IMPRESSION,
            step.clicks,
            step.purchases,
            step.bid,
            step.price,
            step.delta,
            cost,
            revenue,
            reward,
            belief,
            self._version,
            step.action_id,
            1.0 if untouched_start else step.propensity,
            next_delta,
            next_propensity,
            shadow_delta,
            step.ads,
            None,
            expected_cost,
            ad.item,
            ad.advertiser,
        )


def _reward_key(key: bytes, name: str, feedback: Feedback) -> str:
    line = "" if feedback.line is None else f" {feedback.line} {feedback.ts}"
    return long_hash(key + f"{name}{line}".encode())


def _shown_first(ad: Step) -> tuple[object, ...]:
    return ad.ts, ad.id, variant(ad)
