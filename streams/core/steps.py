"""Requests and impressions become steps (docs/messages.md, "Rules")."""

from collections.abc import Sequence
from math import fsum

from disa.recipes.features import ANY_SCENARIO
from disa.steps import same_delta, summarise_ads
from disa_client.deal import DEFAULT_ID
from streams.core.plans import PlanLayout, PlanLayouts
from streams.core.result import Counts
from streams.core.state.keyed import AWAITED, KeyState
from streams.core.state.rows import Feedback, Impression, Step, variant_checksum
from streams.messages.inputs import AdMessage, Event
from streams.serving import Serving


class StepMaker:
    def __init__(self, serving: Serving, layout: PlanLayout, layouts: PlanLayouts) -> None:
        self._layout = layout
        self._place_of, self._strategy_of = serving.place_of, serving.strategy_of
        self._strategies = serving.dealing.deal.strategies
        self._live = serving.treatment.mode == "live"
        self._window_ms = serving.window_ms
        self._grace_ms = serving.grace_ms
        self._requests = serving.requests
        self._ad_features = serving.ad_features
        self._layouts = layouts

    def add_request(
        self, key_state: KeyState, event: Event, ads: Sequence[AdMessage], counts: Counts
    ) -> None:
        step = self._new_step(key_state, event, ads, ())
        key_state.insert(step, self._window_ms)
        for lone in key_state.awaiting(event.id):
            lone.awaits = None
            # A credit is a published reward, which names the lone step and never moves.
            if self._answers(lone.ts, step) and not lone.impressions[0].credits:
                step.impressions += lone.impressions
                step.issued += lone.issued
                key_state.remove(lone, self._window_ms)
        self._note_service(key_state, step, counts)

    def add_impression(self, key_state: KeyState, event: Event, counts: Counts) -> None:
        (ad,) = event.ads
        shown = Impression(
            event.ts,
            event.id,
            ad.bid if event.amount is None else 0.0,
            ad.price or 0.0,
            (),
            ad.bid * ad.pctr if ad.bid and ad.pctr is not None else None,
            None if ad.item_id is None else f"{ad.item_id}" or None,
            None if ad.advertiser_id is None else f"{ad.advertiser_id}" or None,
            event.names,
        )
        request_id = event.names if self._requests else None
        step = None if request_id is None else key_state.request(request_id)
        if step is not None and self._answers(event.ts, step):
            step.impressions += (shown,)
        else:
            awaits = request_id if step is None else None
            step = self._new_step(key_state, event, event.ads, (shown,))
            if awaits is not None:
                step.awaits = awaits
                key_state.note(AWAITED, awaits)
            key_state.insert(step, self._window_ms)
            self._note_service(key_state, step, counts)
        if event.amount is not None:
            charge = Feedback(event.ts, event.kind, event.id, event.amount, event.id)
            charge.line = variant_checksum(shown)
            key_state.head.pending += (charge,)

    def _note_service(self, key_state: KeyState, step: Step, counts: Counts) -> None:
        """Which plan was in force before a new step, and whether the ad server went by it."""
        steps = key_state.head.steps
        counts[_how_served(key_state, step)] += 1
        if step.delta != 1 and step.action_id and self._place_of(key_state.user_id)[0] == "holdout":
            counts["served:to_holdout"] += 1
        if step.position and self._layout.deck:
            before = steps[-2] if step is steps[-1] else steps[steps.index(step) - 1]
            step.plan = self._layouts.in_force_after(before)
        if not step.position and self._live:
            self._note_default_plan(key_state, step, counts)

    def _note_default_plan(self, key_state: KeyState, step: Step, counts: Counts) -> None:
        place, _ = self._strategy_of(key_state.user_id, key_state.category_id)
        strategy = self._strategies[place]
        if (plan := strategy.plan) is None or self._place_of(key_state.user_id)[0] != "treatment":
            return
        applied = same_delta(step.delta, plan.get(step.scenario, plan[ANY_SCENARIO]))
        named = step.action_id == DEFAULT_ID + strategy.name  # an advertiser may have limited δ
        counts["default:applied" if applied or named else "default:missed"] += 1
        if applied and named:
            step.propensity = 1.0
            if self._layout.deck:
                step.plan, step.default_drawn = self._layout.stored(plan), False

    def _answers(self, impression_ts: int, request: Step) -> bool:
        return -self._grace_ms <= impression_ts - request.ts <= self._window_ms

    def _new_step(
        self,
        key_state: KeyState,
        event: Event,
        ads: Sequence[AdMessage],
        shown: tuple[Impression, ...],
    ) -> Step:
        first = ads[0]
        bid, price = first.bid or 0.0, first.price or 0.0
        if len(ads) > 1:
            bid = fsum([ad.bid or 0.0 for ad in ads]) / len(ads)
            price = fsum([ad.price or 0.0 for ad in ads]) / len(ads)
        delta = 1.0 if first.delta is None else first.delta
        action = None if first.action_id is None else f"{first.action_id}" or None
        step = Step(
            event.ts, event.kind, event.id, event.scenario, bid, price, delta, action, shown, ()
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
