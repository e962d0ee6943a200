"""Final feedback as rewards, and sealed steps as trajectories (docs/messages.md, "Rules")."""

from collections.abc import Iterator
from hashlib import blake2b
from itertools import repeat
from math import fsum
from typing import Literal

from disa.reward import shaped_reward
from streams.core.beliefs import columns
from streams.core.plans import PlanLayout, PlanLayouts
from streams.core.state.keyed import KeyState, Placed
from streams.core.state.rows import Feedback, Step
from streams.messages.inputs import CLICK, IMPRESSION, PURCHASE, REFUND
from streams.messages.outputs import (
    PlanLayoutMessage,
    Record,
    Reward,
    RewardKind,
    Trajectory,
    TrajectoryStep,
    encode,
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
    def __init__(self, serving: Serving, layout: PlanLayout, layouts: PlanLayouts) -> None:
        model = serving.model
        self._layout = layout
        self._place_of = serving.place_of
        self._revenue_weight = serving.revenue_weight
        self._boost_markup = serving.boost_markup
        self._model = model
        self._version = model.version if model else None
        self._layouts = layouts

    def reward(self, key_state: KeyState, feedback: Feedback, placed: Placed | None) -> Record:
        kind, amount = feedback.kind, feedback.amount or 0.0
        cost = amount if kind in (IMPRESSION, CLICK) else 0.0
        revenue = amount if kind == PURCHASE else 0.0
        step, name = placed[0] if placed else None, f"{_KINDS[kind]}:{feedback.id}"
        reward = Reward(
            1,
            id=name,
            kind=_KINDS[kind],
            ts=feedback.ts,
            user_id=key_state.user_id,
            category_id=key_state.category_id or None,
            attributed=step is not None,
            step_id=step.id if step else None,
            scenario=step.scenario if step else None,
            delta=step.delta if step else None,
            cost=cost,
            revenue=revenue,
            reward=self._shaped(step, cost, revenue) if step else 0.0,
            arm=self._place_of(key_state.user_id)[0],
            key=blake2b(key_state.key + name.encode(), digest_size=16).hexdigest(),
            refunded=amount if kind == REFUND else 0.0,
        )
        return key_state.user_id.encode(), encode(reward)

    def trajectories(self, sealed: list[Sealed]) -> list[Record]:
        beliefs: Iterator[list[float] | None] = repeat(None)
        if self._model is not None:
            layouts = self._layouts if self._model.infers_lost_auctions else None
            beliefs = iter(
                self._model.beliefs(columns([steps for _, steps, _ in sealed], layouts)).tolist()
            )
        records: list[Record] = []
        for key_state, steps, end in sealed:
            first = steps[0]
            name = b"%b%d,%d,%b" % (key_state.key, first.ts, first.kind, first.id.encode())
            trajectory = Trajectory(
                1,
                blake2b(name, digest_size=16).hexdigest(),
                key_state.user_id,
                key_state.category_id,
                self._place_of(key_state.user_id)[0],
                end,
                list(map(self._step, steps, beliefs)),
            )
            issued = steps[-1].issued
            if (layout := self._layouts[issued[-1].layout] if issued else self._layout).deck:
                self._add_plans(trajectory, steps, layout)
            records.append((trajectory.id.encode(), encode(trajectory)))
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

    def _step(self, step: Step, belief: list[float] | None) -> TrajectoryStep:
        cost = revenue = reward = 0.0
        if step.clicks or step.purchases or step.charges:
            costs: list[float] = []
            revenues: list[float] = []
            for shown in step.impressions:
                for credit in shown.credits:
                    (revenues if credit.kind == PURCHASE else costs).append(credit.amount or 0.0)
            # Exact sums, so that the order of arrival cannot show in the last digit.
            cost, revenue = fsum(costs), fsum(revenues)
            reward = self._shaped(step, cost, revenue)
        expected = [i.expected_cost for i in step.impressions if i.expected_cost is not None]
        untouched_start = step.position == 0 and step.action_id is None and step.delta == 1
        next_delta = next_propensity = shadow_delta = None
        if step.issued:
            issued = step.issued[-1]
            layout = self._layouts[issued.layout]
            next_delta, next_propensity = layout.served(issued)
            if issued.greedy and not issued.served:
                shadow_delta = layout.deltas[layout.chosen(issued)[0]]
        return TrajectoryStep(
            step.id,
            step.ts,
            step.scenario,
            bool(step.impressions),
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
            expected_cost=fsum(expected) if expected else None,
        )
