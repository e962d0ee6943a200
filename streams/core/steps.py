"""Requests and impressions become steps (docs/messages.md, "Rules")."""

from math import fsum

from disa.recipes.features import ANY_SCENARIO
from disa.steps import same_delta, summarise_ads
from disa_client.default_plan import DEFAULT_ID, Default, DefaultPlan
from streams.core.plans import PlanLayout, PlanLayouts
from streams.core.result import Counts
from streams.core.state.keyed import AWAITED, KeyState
from streams.core.state.rows import Feedback, Impression, Step
from streams.messages.inputs import AdMessage, Event
from streams.serving import Serving


class StepMaker:
    def __init__(self, serving: Serving, layout: PlanLayout, layouts: PlanLayouts) -> None:
        self._layout = layout
        self._default_plan = serving.default_plan
        self._window_ms = serving.window_ms
        self._grace_ms = serving.grace_ms
        self._requests = serving.requests
        self._ad_features = serving.ad_features
        self._layouts = layouts

    def add_request(
        self, key_state: KeyState, event: Event, ads: list[AdMessage], counts: Counts
    ) -> None:
        step = self._new_step(key_state, event, ads)
        key_state.insert(step, self._window_ms)
        for lone in key_state.awaiting(event.id):
            lone.awaits = None
            # A credit is a published reward, which names the lone step and never moves.
            if self._answers(lone.ts, step) and not lone.impressions[0].credits:
                step.impressions += lone.impressions
                step.issued += lone.issued
                key_state.remove(lone, self._window_ms)
        counts[_how_served(key_state, step)] += 1

    def add_impression(
        self, key_state: KeyState, event: Event, ads: list[AdMessage], counts: Counts
    ) -> None:
        request_id = event.names if self._requests else None
        step = None if request_id is None else key_state.request(request_id)
        if step is None or not self._answers(event.ts, step):
            awaits = request_id if step is None else None
            step = self._new_step(key_state, event, ads)
            if awaits is not None:
                step.awaits = awaits
                key_state.note(AWAITED, awaits)
            key_state.insert(step, self._window_ms)
            if self._layout.deck:
                self._note_plan(key_state, step)
            counts[_how_served(key_state, step)] += 1
        ad = ads[0]
        click_cost = (ad.bid or 0.0) if event.amount is None else 0.0
        step.impressions.append(Impression(event.ts, event.id, click_cost, ad.price or 0.0, []))
        if event.amount is not None:
            charge = Feedback(event.ts, event.kind, event.id, event.amount, event.id)
            key_state.head.pending.append(charge)

    def _note_plan(self, key_state: KeyState, step: Step) -> None:
        steps = key_state.head.steps
        if step.position:
            before = steps[-2] if step is steps[-1] else steps[steps.index(step) - 1]
            step.plan = self._layouts.in_force_after(before)
        if self._default_plan and step.action_id and step.action_id.startswith(DEFAULT_ID):
            default, _ = self._default_plan.of(key_state.user_id)
            if default and default.id == step.action_id:
                self._note_default(self._default_plan, default, step)

    def _note_default(self, published: DefaultPlan, default: Default, step: Step) -> None:
        layout, plan = self._layout, default.plan
        if same_delta(step.delta, delta := plan.get(step.scenario, plan[ANY_SCENARIO])):
            step.propensity = published.propensity(step.scenario, delta)
        if not step.position:
            rows = [
                plan.get(name, plan[ANY_SCENARIO]) for name in (*layout.scenarios, ANY_SCENARIO)
            ]
            cells = [bytes([layout.deltas.index(each)]) * layout.columns for each in rows]
            step.plan, step.default_drawn = b"".join([layout.id_bytes, *cells]), default.drawn

    def _answers(self, impression_ts: int, request: Step) -> bool:
        return -self._grace_ms <= impression_ts - request.ts <= self._window_ms

    def _new_step(self, key_state: KeyState, event: Event, ads: list[AdMessage]) -> Step:
        first = ads[0]
        bid, price = first.bid or 0.0, first.price or 0.0
        if len(ads) > 1:
            bid = fsum([ad.bid or 0.0 for ad in ads]) / len(ads)
            price = fsum([ad.price or 0.0 for ad in ads]) / len(ads)
        delta = 1.0 if first.delta is None else first.delta
        action = None if first.action_id is None else f"{first.action_id}" or None
        step = Step(
            event.ts, event.kind, event.id, event.scenario, bid, price, delta, action, [], []
        )
        if action is not None:
            issued = key_state.action(action)
            if issued is not None and step.ts - issued.ts <= self._window_ms:
                step.propensity = self._layouts[issued.layout].applied_propensity(issued, step)
        if self._ad_features:
            step.ads = summarise_ads([(a.price or 0.0, a.bid or 0.0, a.pctr, a.pcvr) for a in ads])
        return step


def _how_served(key_state: KeyState, step: Step) -> str:
    """The count that a new step adds to: was its δ from the key's newest action?"""
    if step.action_id is None:
        return "served:unreported" if step.position else "served:first"
    if not step.position and step.action_id.startswith(DEFAULT_ID):
        return "served:first"
    steps = key_state.head.steps
    newest = steps[-2].issued if len(steps) > 1 and step is steps[-1] else None
    return "served:fresh" if newest and newest[-1].id == step.action_id else "served:stale"
