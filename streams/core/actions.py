"""Decides and words the action of each key whose open trajectory changed."""

from collections import Counter
from hashlib import blake2b

import numpy as np
from msgspec import Raw

from streams.core.arms import Arms
from streams.core.beliefs import Tracker
from streams.core.ledger import ACTION, Ledger
from streams.core.messages import Action, Record, encode, short_hash
from streams.core.plans import Shape
from streams.core.rows import Issued
from streams.settings import Settings

_SPAN = 2**64
_CACHED_PLANS = 20_000


class Decider:
    """Built anew when the model, the mode or the ramp changes."""

    def __init__(self, settings: Settings, tracker: Tracker | None) -> None:
        model = tracker.model if tracker else None
        self._tracker = tracker
        self._version = model.version if model else None
        # A policy over other deltas would serve a δ that the settings no longer allow.
        self._has_policy = bool(model and model.policy and model.policy.deltas == settings.deltas)
        scenarios = model.scenarios if model and self._has_policy else ()
        edges = model.gap_edges_ms if model else settings.gap_edges_ms
        self.shape = Shape(scenarios, edges, settings.deltas, settings.exploration)
        self._constants = [self.shape.constant(i) for i in range(len(settings.deltas))]
        self._keep = self._constants[settings.deltas.index(1)]
        self._mode = settings.mode
        self._arms = Arms(settings)
        self._window_ms = settings.window_ms
        self._salt = settings.salt.encode()
        self._explore_below = round(settings.exploration * _SPAN)
        self._stamp = encode([self.shape.id, self._version, settings.mode])
        self._plans: dict[bytes, Raw] = {}

    def decide(self, ledgers: list[Ledger], counts: Counter[str]) -> list[Record]:
        beliefs, choices = self._evaluate(ledgers, counts)
        return [
            (ledger.key, encode(self._action(ledger, belief, greedy)))
            for ledger, belief, greedy in zip(ledgers, beliefs, choices, strict=True)
        ]

    def _evaluate(
        self, ledgers: list[Ledger], counts: Counter[str]
    ) -> tuple[list[list[float] | None], list[bytes]]:
        count = len(ledgers)
        if self._tracker is None:
            return [None] * count, [self._keep] * count
        decision = self._tracker.model.decide(self._tracker.follow(ledgers))
        for state, keys in enumerate(np.bincount(decision.belief.argmax(axis=1)).tolist()):
            counts[f"state:{state}"] += keys
        beliefs = decision.belief.tolist()
        if not self._has_policy or decision.plan is None or decision.single is None:
            return beliefs, [self._keep] * count
        cells = np.column_stack([decision.single, decision.plan.reshape(count, -1)])
        flat, width = cells.astype(np.uint8).tobytes(), cells.shape[1]
        return beliefs, [flat[start : start + width] for start in range(0, len(flat), width)]

    def _action(self, ledger: Ledger, belief: list[float] | None, greedy: bytes) -> Action:
        last, shape = ledger.head.steps[-1], self.shape
        arm, ramp_bucket = self._arms.place(ledger.user_id)
        # One draw for each key and last step, so that republishing repeats it.
        draw = blake2b(b"%b%b%b%d" % (self._salt, ledger.key, last.id.encode(), last.ts))
        digest = draw.digest()
        explored = None
        if arm != "treatment" or self._mode == "off":
            greedy = b""
        elif int.from_bytes(digest[:8]) < self._explore_below:
            explored = int.from_bytes(digest[8:16]) % len(shape.deltas)
        live = bool(greedy) and self._mode == "live"
        action_id = short_hash(digest + self._stamp + greedy)
        if not last.issued or last.issued[-1].id != action_id:
            last.issued.append(Issued(action_id, last.ts, shape.id, greedy, explored, live))
            ledger.note(ACTION, action_id)
        chosen = greedy if explored is None else self._constants[explored]
        served = chosen if live else self._keep
        action = Action(
            1,
            action_id,
            ledger.user_id,
            ledger.category_id,
            last.ts,
            last.ts + self._window_ms,
            shape.deltas[served[0]],
            shape.gap_edges_ms,
            self._plans.get(served) or self._word(served),
            belief,
            arm,
            ramp_bucket,
            self._version,
        )
        if greedy and not live:
            action.shadow_delta = shape.deltas[chosen[0]]
            action.shadow_plan = self._plans.get(chosen) or self._word(chosen)
        return action

    def _word(self, choices: bytes) -> Raw:
        if len(self._plans) >= _CACHED_PLANS:
            self._plans.clear()
        plan = self._plans[choices] = Raw(encode(self.shape.plan(choices)))
        return plan
