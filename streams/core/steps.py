"""Requests and impressions become steps (docs/messages.md, "Rules")."""

from collections.abc import Sequence
from math import fsum

from disa.recipes.features import ANY_SCENARIO
from disa.steps import same_delta, summarise_ads
from disa_client.deal import DEFAULT_ID
from streams.core.plans import PlanLayout, PlanLayouts
from streams.core.result import Counts
from streams.core.state.keyed import KeyState
from streams.core.state.rows import Feedback, Step, variant_checksum
from streams.messages.inputs import IMPRESSION, REQUEST, AdMessage, Event, as_text
from streams.serving import Serving


class StepMaker:
    def __init__(self, serving: Serving, layout: PlanLayout, layouts: PlanLayouts) -> None:
        self._layout = layout
        self._strategy_of = serving.strategy_of
        self._strategies = serving.dealing.deal.strategies
        live = serving.treatment.mode == "live"
        self._has_default_plans = live and any(each.plan is not None for each in self._strategies)
        self._window_ms = serving.window_ms
        self._grace_ms = serving.grace_ms
        self._requests = serving.requests
        self._ad_features = serving.ad_features
        self._layouts = layouts

    def add_request(
        self, key_state: KeyState, event: Event, ads: Sequence[AdMessage], counts: Counts
    ) -> None:
        bid = fsum([ad.bid or 0.0 for ad in ads]) / len(ads)
        price = fsum([ad.price or 0.0 for ad in ads]) / len(ads)
        delta, action_id = 1.0 if ads[0].delta is None else ads[0].delta, as_text(ads[0].action_id)
        step = Step(event.ts, REQUEST, event.id, event.scenario, bid, price, delta, action_id)
        moving = []
        for lone in key_state.awaiting(event.id):
            lone.awaits = None
            # A credit is a published reward, which names the lone step and never moves.
            if self._answers(lone.ts, step) and not lone.credits:
                moving.append(lone)
        self._begin(key_state, step, ads, counts, moving)

    def add_impression(self, key_state: KeyState, event: Event, counts: Counts) -> None:
        (ad,) = event.ads
        shown = Step(
            event.ts,
            IMPRESSION,
            event.id,
            event.scenario,
            ad.bid or 0.0,
            ad.price or 0.0,
            1.0 if ad.delta is None else ad.delta,
            None if ad.action_id is None else f"{ad.action_id}" or None,
            ad.bid if event.amount is None else 0.0,
            ad.bid * ad.pctr if ad.bid and ad.pctr is not None else None,
            None if ad.item_id is None else f"{ad.item_id}" or None,
            None if ad.advertiser_id is None else f"{ad.advertiser_id}" or None,
            event.names,
        )
        request = None
        if self._requests and event.names is not None:
            request = key_state.request(event.names)
            shown.awaits = event.names if request is None else None
        if request is not None and self._answers(event.ts, request):
            key_state.answer(request, shown)
        else:
            self._begin(key_state, shown, event.ads, counts)
        if event.amount is not None:
            charge = Feedback(event.ts, IMPRESSION, event.id, event.amount, event.id)
            charge.line = variant_checksum(shown)
            key_state.head.pending += (charge,)

    def _begin(
        self,
        key_state: KeyState,
        step: Step,
        ads: Sequence[AdMessage],
        counts: Counts,
        answers: Sequence[Step] = (),
    ) -> None:
        """Puts in a new step, with the plan that was in force and whether the ad server went by it.

        A request takes in its `answers`, which were steps of their own until now.
        """
        action_id = step.action_id
        issued = None if action_id is None else key_state.action(action_id)
        if issued is not None and step.ts - issued.ts <= self._window_ms:
            step.propensity = self._layouts[issued.layout].applied_propensity(issued, step)
        if self._ad_features:
            step.ads = summarise_ads([(a.price or 0.0, a.bid or 0.0, a.pctr, a.pcvr) for a in ads])
        for lone in answers:
            key_state.remove(lone, self._window_ms)
            step.shown += (lone,)
            step.issued, lone.issued = step.issued + lone.issued, ()
        before, head = key_state.insert(step, self._window_ms), key_state.head
        if action_id is None:
            counts["served:unreported" if step.position else "served:first"] += 1
        elif not step.position and action_id.startswith(DEFAULT_ID):
            counts["served:first"] += 1
        else:
            newest = before.issued if before and step is head.steps[-1] else ()
            counts["served:fresh" if newest and newest[-1].id == action_id else "served:stale"] += 1
        if action_id is not None and head.arm == "holdout" and step.delta != 1:
            counts["served:to_holdout"] += 1
        if not step.position:
            if self._has_default_plans and head.arm == "treatment":
                self._note_default_plan(key_state, step, counts)
        elif self._layout.deck and before is not None:
            step.plan = self._layouts.in_force_after(before)

    def _note_default_plan(self, key_state: KeyState, step: Step, counts: Counts) -> None:
        place, _ = self._strategy_of(key_state.user_id, key_state.category_id)
        strategy = self._strategies[place]
        if (plan := strategy.plan) is None:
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
