"""Decides and words the action of each key whose open trajectory changed."""

from collections.abc import Container
from hashlib import blake2b
from struct import Struct

import numpy as np
from msgspec import Raw, structs

from disa.arrays import Floats
from disa.strategies import BOOST, EXPLORE, NAMES, PLANS, POLICY, RESTRAIN, UNTIL_CLICK
from disa_client.arms import RAMP_BUCKETS
from streams.core.beliefs import BeliefUpdater, as_bytes
from streams.core.plans import PlanLayout
from streams.core.result import Counts
from streams.core.state.keyed import KeyState
from streams.core.state.rows import IssuedAction
from streams.messages.outputs import Action, Group, Record, encode, short_hash
from streams.serving import Serving

_SPAN = 2**64
_first_two = Struct(">QQ").unpack_from
_CACHED_PLANS = 20_000
_BUCKET_DRAWS = np.arange(RAMP_BUCKETS) * 6_181 % RAMP_BUCKETS / RAMP_BUCKETS
"""Splits users between multipliers: a number for each bucket, even over any ramp."""

_Place = tuple[Group, int, int | None, bool]
"""A key's arm, ramp bucket and strategy, and whether it has that for the experiment."""


class Decider:
    """Built anew when the model or the control topic changes."""

    def __init__(
        self, serving: Serving, updater: BeliefUpdater | None, crowds: Container[str]
    ) -> None:
        self._crowds = crowds
        treatment, model, dealing = serving.treatment, serving.model, serving.dealing
        self._updater = updater
        self._version = model.version if model else None
        self._has_policy = serving.has_policy
        scenarios = model.scenarios if model and self._has_policy else ()
        shape = scenarios, serving.gap_edges_ms, serving.deltas
        exploration = dealing.exploration if dealing.basis == "policy" else 0.0
        self.layout = layout = PlanLayout(*shape, exploration, deck=serving.issues_plans)
        self._exploring = structs.replace(layout, exploration=1.0)
        self.layouts = [layout, *[self._exploring] * bool(dealing.deal.experiment.share)]
        self._explorers, self._keep = layout.explorers, layout.neutral
        self._constants = [self._keep] * len(NAMES)
        for strategy, extreme in ((RESTRAIN, min), (BOOST, max), (UNTIL_CLICK, max)):
            self._constants[strategy] = layout.constant(extreme(serving.deltas))
        self._multipliers = None
        if dealing.frontier and dealing.policy_aim:
            self._multipliers = dealing.frontier.split(dealing.policy_aim.multiplier, _BUCKET_DRAWS)
        self._mode = treatment.mode
        self._strategy_of = serving.strategy_of
        self._window_ms = serving.window_ms
        self._salted = blake2b(treatment.salt.encode())
        self._explore_below = round(exploration * _SPAN)
        self.stamp = encode([layout.id, self._version, treatment.mode])
        self._plans: dict[bytes, Raw] = {}

    def decide(self, changed: list[KeyState], counts: Counts) -> list[Record]:
        places = [self._place(key_state) for key_state in changed]
        decided = zip(changed, places, *self._evaluate(changed, places, counts), strict=True)
        return [self._action(key, place, belief, greedy) for key, place, belief, greedy in decided]

    def _place(self, key_state: KeyState) -> _Place:
        arm, ramp_bucket = key_state.head.arm, key_state.head.ramp_bucket
        if key_state.user_id in self._crowds:
            return "crowd", ramp_bucket, None, False
        if arm != "treatment" or self._mode == "off":
            return arm, ramp_bucket, None, False
        strategy, experimenting = self._strategy_of(key_state.user_id, key_state.category_id)
        return arm, ramp_bucket, strategy, experimenting

    def _evaluate(
        self, key_states: list[KeyState], places: list[_Place], counts: Counts
    ) -> tuple[list[list[float] | None], list[bytes]]:
        """The beliefs, and the greedy choices, which are empty where there is no strategy."""
        strategies = [place[2] for place in places]
        greedy = [b"" if each is None else self._constants[each] for each in strategies]
        for at, strategy in enumerate(strategies):
            if strategy == UNTIL_CLICK and key_states[at].head.steps[-1].clicks:
                greedy[at] = self._constants[RESTRAIN]
        if self._updater is None:
            return [None] * len(greedy), greedy
        model, carries = self._updater.model, self._updater.follow(key_states)
        beliefs = carries[:, : model.states]
        for state, keys in enumerate(np.bincount(beliefs.argmax(axis=1)).tolist()):
            counts[f"state:{state}"] += keys

        def follow_policy(own: list[int], multipliers: Floats | None) -> None:
            decision = model.decide(carries[own], multipliers)
            if decision.plan is not None and decision.single is not None:
                choices = np.column_stack([decision.single, decision.plan.reshape(len(own), -1)])
                for at, chosen in zip(own, as_bytes(choices), strict=True):
                    greedy[at] = chosen

        if self._has_policy and (own := [at for at, s in enumerate(strategies) if s == POLICY]):
            split = self._multipliers
            follow_policy(own, None if split is None else split[[places[at][1] for at in own]])
        planned = {at: s for at, s in enumerate(strategies) if s is not None and s in PLANS}
        if planned and (known := model.plan_multipliers):
            prices = [known.of(s, key_states[at].category_id) for at, s in planned.items()]
            follow_policy(list(planned), np.array(prices))
        return beliefs.tolist(), greedy

    def _action(
        self, key_state: KeyState, place: _Place, belief: list[float] | None, greedy: bytes
    ) -> Record:
        arm, ramp_bucket, strategy, experimenting = place
        explores = strategy == EXPLORE
        last, layout = key_state.head.steps[-1], self._exploring if explores else self.layout
        # One draw for each key and last step, so that republishing repeats it.
        draw = self._salted.copy()
        draw.update(key_state.key + f"{last.id}{last.ts}".encode())
        digest = draw.digest()
        explored = None
        if greedy and ((numbers := _first_two(digest))[0] < self._explore_below or explores):
            explored = numbers[1] % len(self._explorers)
        live = self._mode == "live" and greedy != b""
        action_id = short_hash(digest + self.stamp + (greedy + b"?" if explores else greedy))
        if not last.issued or last.issued[-1].id != action_id:
            issued = IssuedAction(action_id, last.ts, layout.id, greedy, explored, live)
            if last.issued and layout.deck:
                issued.after_ms = (key_state.changed_ms or 0) - last.ts
            last.issued += (issued,)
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
        if key_state.reissued:
            action.reissued = True
        if greedy and not live:
            action.shadow_delta = layout.deltas[chosen[0]]
            action.shadow_plan = self._plans.get(chosen) or self._word(chosen)
        if strategy is not None and (experimenting or strategy != POLICY):
            action.strategy, action.experiment = NAMES[strategy], experimenting
        return key_state.key, encode(action)

    def _word(self, choices: bytes) -> Raw:
        if len(self._plans) >= _CACHED_PLANS:
            self._plans.clear()
        plan = self._plans[choices] = Raw(encode(self.layout.plan(choices)))
        return plan
