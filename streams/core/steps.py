"""Rule 1: requests and impressions become steps."""

from math import fsum

from disa.steps import summarise_ads
from streams.core.events import AdMessage, Event, as_text
from streams.core.ledger import AWAITED, Ledger
from streams.core.plans import Shapes
from streams.core.rows import Impression, Step
from streams.settings import Settings


class StepMaker:
    def __init__(self, settings: Settings, shapes: Shapes) -> None:
        self._window_ms = settings.window_ms
        self._grace_ms = settings.grace_ms
        self._requests = settings.requests
        self._ad_features = settings.ad_features
        self._shapes = shapes

    def add_request(self, ledger: Ledger, event: Event, ads: list[AdMessage]) -> Step:
        step = self._new_step(ledger, event, ads)
        ledger.insert(step, self._window_ms)
        for lone in ledger.awaiting(event.id):
            lone.awaits = None
            # A credit is a published reward, which names the lone step and never moves.
            if self._answers(lone.ts, step) and not lone.impressions[0].credits:
                step.impressions += lone.impressions
                step.issued += lone.issued
                ledger.remove(lone, self._window_ms)
        return step

    def add_impression(self, ledger: Ledger, event: Event, ads: list[AdMessage]) -> Step:
        request_id = event.names if self._requests else None
        step = None if request_id is None else ledger.request(request_id)
        if step is None or not self._answers(event.ts, step):
            awaits = request_id if step is None else None
            step = self._new_step(ledger, event, ads)
            if awaits is not None:
                step.awaits = awaits
                ledger.note(AWAITED, awaits)
            ledger.insert(step, self._window_ms)
        ad = ads[0]
        step.impressions.append(Impression(event.ts, event.id, ad.bid or 0.0, ad.price or 0.0, []))
        return step

    def _answers(self, impression_ts: int, request: Step) -> bool:
        return -self._grace_ms <= impression_ts - request.ts <= self._window_ms

    def _new_step(self, ledger: Ledger, event: Event, ads: list[AdMessage]) -> Step:
        first = ads[0]
        bid, price = first.bid or 0.0, first.price or 0.0
        if len(ads) > 1:
            bid = fsum([ad.bid or 0.0 for ad in ads]) / len(ads)
            price = fsum([ad.price or 0.0 for ad in ads]) / len(ads)
        delta = 1.0 if first.delta is None else first.delta
        action = as_text(first.action_id)
        step = Step(
            event.ts, event.kind, event.id, event.scenario, bid, price, delta, action, [], []
        )
        if action is not None:
            issued = ledger.action(action)
            if issued is not None and step.ts - issued.ts <= self._window_ms:
                step.propensity = self._shapes[issued.shape].applied_propensity(issued, step)
        if self._ad_features:
            step.ads = summarise_ads([(a.price or 0.0, a.bid or 0.0, a.pctr, a.pcvr) for a in ads])
        return step


def how_served(ledger: Ledger, step: Step) -> str:
    """The count that a new step adds to: was its δ from the key's newest action?"""
    if step.action_id is None:
        return "served:unreported" if step.position else "served:first"
    steps = ledger.head.steps
    newest = steps[-2].issued if len(steps) > 1 and step is steps[-1] else None
    return "served:fresh" if newest and newest[-1].id == step.action_id else "served:stale"
