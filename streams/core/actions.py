"""Decides and words the action of each key whose open trajectory changed."""

from hashlib import blake2b
from struct import Struct

import numpy as np
from msgspec import Raw

from disa_client.arms import RAMP_BUCKETS, Arm
from streams.core.beliefs import BeliefUpdater, as_bytes
from streams.core.plans import PlanLayout
from streams.core.result import Counts
from streams.core.state.keyed import ACTION, KeyState
from streams.core.state.rows import IssuedAction
from streams.messages.outputs import Action, Record, encode, short_hash
from streams.serving import Serving

_SPAN = 2**64
_first_two = Struct(">QQ").unpack_from
_CACHED_PLANS = 20_000
_BUCKET_DRAWS = np.arange(RAMP_BUCKETS) * 6_181 % RAMP_BUCKETS / RAMP_BUCKETS
"""Splits users between multipliers: a number for each bucket, even over any ramp."""


class Decider:
    """Built anew when the model or the control topic changes."""

    def __init__(self, serving: Serving, updater: BeliefUpdater | None) -> None:
        treatment, model, exploration = serving.treatment, serving.model, serving.exploration
        self._updater = updater
        self._version = model.version if model else None
        self._has_policy = serving.has_policy
        scenarios = model.scenarios if model and self._has_policy else ()
        shape = scenarios, serving.gap_edges_ms, serving.deltas
        self.layout = PlanLayout(*shape, exploration, deck=serving.issues_plans)
        self._explorers, self._keep = self.layout.explorers, self.layout.neutral
        self._multipliers = None
        if serving.frontier and serving.aim:
            self._multipliers = serving.frontier.split(serving.aim.multiplier, _BUCKET_DRAWS)
        self._mode = treatment.mode
        self._place_of = serving.place_of
        self._window_ms = serving.window_ms
        self._salted = blake2b(treatment.salt.encode())
        self._explore_below = round(exploration * _SPAN)
        self.stamp = encode([self.layout.id, self._version, treatment.mode])
        self._plans: dict[bytes, Raw] = {}

    def decide(self, changed: list[KeyState], counts: Counts) -> list[Record]:
        place_of = self._place_of
        places = [place_of(key_state.user_id) for key_state in changed]
        return list(map(self._action, changed, places, *self._evaluate(changed, places, counts)))

    def _evaluate(
        self, key_states: list[KeyState], places: list[tuple[Arm, int]], counts: Counts
    ) -> tuple[list[list[float] | None], list[bytes]]:
        count = len(key_states)
        if self._updater is None:
            return [None] * count, [self._keep] * count
        model, carries = self._updater.model, self._updater.follow(key_states)
        beliefs = carries[:, : model.states]
        for state, keys in enumerate(np.bincount(beliefs.argmax(axis=1)).tolist()):
            counts[f"state:{state}"] += keys
        choices = np.tile(np.frombuffer(self._keep, np.uint8), (count, 1))
        treated = [place for place, (arm, _) in enumerate(places) if arm == "treatment"]
        if self._has_policy and treated:
            multipliers = self._multipliers
            if multipliers is not None:
                multipliers = multipliers[[places[place][1] for place in treated]]
            decision = model.decide(carries[treated], multipliers)
            if decision.plan is not None and decision.single is not None:
                plans = decision.plan.reshape(len(treated), -1)
                choices[treated] = np.column_stack([decision.single, plans])
        return beliefs.tolist(), as_bytes(choices)

    def _action(
        self, key_state: KeyState, place: tuple[Arm, int], belief: list[float] | None, greedy: bytes
    ) -> Record:
        last, layout = key_state.head.steps[-1], self.layout
        arm, ramp_bucket = place
        # One draw for each key and last step, so that republishing repeats it.
        draw = self._salted.copy()
        draw.update(key_state.key + f"{last.id}{last.ts}".encode())
        digest = draw.digest()
        explored = None
        if arm != "treatment" or self._mode == "off":
            greedy = b""
        elif (numbers := _first_two(digest))[0] < self._explore_below:
            explored = numbers[1] % len(self._explorers)
        live = self._mode == "live" and greedy != b""
        action_id = short_hash(digest + self.stamp + greedy)
        if not last.issued or last.issued[-1].id != action_id:
            issued = IssuedAction(action_id, last.ts, layout.id, greedy, explored, live)
            if last.issued and layout.deck:
                issued.after_ms = (key_state.changed_ms or 0) - last.ts
            last.issued.append(issued)
            key_state.note(ACTION, action_id)
        chosen = greedy if explored is None else self._explorers[explored]
        served = chosen if live else self._keep
        action = Action(
            1,
            action_id,
            key_state.user_id,
            key_state.category_id,
            last.ts,
            last.ts + self._window_ms,
            layout.deltas[served[0]],
            layout.gap_edges_ms,
            self._plans.get(served) or self._word(served),
            belief,
            arm,
            ramp_bucket,
            self._version,
        )
        if greedy and not live:
            action.shadow_delta = layout.deltas[chosen[0]]
            action.shadow_plan = self._plans.get(chosen) or self._word(chosen)
        return key_state.key, encode(action)

    def _word(self, choices: bytes) -> Raw:
        if len(self._plans) >= _CACHED_PLANS:
            self._plans.clear()
        plan = self._plans[choices] = Raw(encode(self.layout.plan(choices)))
        return plan
