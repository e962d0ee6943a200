"""Which strategies the treated keys get, by the live model's evidence and the settings.

Strategies that were shown to cause a gain come first, and then a policy that the operator handed
over. With neither, every treated user is in the experiment.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from disa import strategies
from disa.allocation import Allocation, Effects, allocate
from disa.causal.explanation import choices
from disa.evidence import Choice, Evidence, Forecast
from disa.frontier import Aim, Correction, Frontier, Objective
from disa.model import Model
from disa.recipes.features import ANY_SCENARIO
from disa.strategies import BOOST, NAMES, NEUTRAL, PLANS, POLICY, RESTRAIN, UNTIL_CLICK
from disa_client.control import SpendControl
from disa_client.deal import Deal, Experiment, Mix, Strategy
from streams.settings import Settings
from streams.treatment import Treatment

_NO_EVIDENCE = Evidence(
    Forecast(False, "Nothing is served yet, as the learner has not read the experiment.")
)
_ROOM = 1.05
"""An experiment that spends over this multiple of what was foretold or asked for is off."""


@dataclass(frozen=True, kw_only=True)
class Dealing:
    settings: Settings
    treatment: Treatment
    model: Model | None
    has_policy: bool
    fixed: bool
    """The model was given as a file. No learner reads an experiment then, so none is run."""
    objective: Objective | None
    stored_control: SpendControl
    exploration: float
    """The chance that an action of a fixed model's policy is drawn at random."""

    @cached_property
    def deal(self) -> Deal:
        treated, policy = self.treatment, POLICY if self._serves_policy else NEUTRAL
        ramp = treated.ramp if treated.mode == "live" else 0
        design = self._share, strategies.CONTROL_SHARE, self._restrained, self._dealt
        experiment = Experiment(treated.salt, treated.holdout, ramp, *design)
        if self._effects is None or self._allocation is None:
            return Deal(self._strategies, experiment, others=Mix(policy, policy))
        *mixes, others = _mixes(self._effects, self._allocation)
        named = zip(self._effects.categories, mixes, strict=True)
        return Deal(self._strategies, experiment, {c: m for c, m in named if m != others}, others)

    @property
    def forecast(self) -> Forecast:
        found, mode = self._evidence.forecast, self.treatment.mode
        if self._on_trial and (self.fixed or not found.served):
            reason = "A policy that was handed over is served. There is no forecast of its gain."
            found = Forecast(True, reason, None, None, found.purchases)
        elif found.served and not self._serves:
            found = Forecast(False, "Nothing is served, as the settings have changed.")
        if mode == "live":
            return found
        idle = f"In mode {mode} nothing is served, and the experiment does not run."
        return Forecast(
            False, idle + f" In mode live: {found}" * found.served, purchases=found.purchases
        )

    def choices(self) -> list[Choice]:
        """What every category gets outside the experiment, and why."""
        if self._effects is None or self._allocation is None:
            return []
        by_category = self.settings.spend_scope == "category"
        return choices(self._effects, self._allocation, by_category=by_category)

    @property
    def basis(self) -> str:
        """What foretells the spend."""
        if self._serves:
            return "policy" if self._serves_policy else "strategies"
        return "guess" if self._evidence.costs == strategies.UNMEASURED_COSTS else "experiment"

    @property
    def control(self) -> SpendControl:
        stored = self.stored_control
        return (
            stored
            if stored.basis == self.basis
            else SpendControl(stored.until_ms, basis=self.basis)
        )

    @property
    def frontier(self) -> Frontier | None:
        return self.model.frontier if self.model and self.has_policy else None

    @cached_property
    def policy_aim(self) -> Aim | None:
        if not self._serves_policy or self.frontier is None or self.objective is None:
            return None
        return self.frontier.aim(self.objective, self.exploration, self._correction)

    @cached_property
    def aim(self) -> Aim | None:
        """For all treated users together, before any correction."""
        if self.objective is None:
            return None
        tried = float(strategies.chances(self._dealt, self._restrained) @ self._evidence.costs)
        if not self._serves:
            too_dear = self.basis != "guess" and tried > _ROOM * self._budget
            obstacle = f"the experiment's spend cannot be brought below {tried:.2f}"
            spend = self._share * tried + 1 - self._share
            return Aim(0.0, spend, 1.0, 0.0, obstacle if too_dear else None)
        if (served := self._allocation or self.policy_aim) is None:
            return None
        spend, revenue = served.spend, served.revenue
        spend, revenue = (
            spend + self._share * (tried - spend),
            revenue + self._share * (1 - revenue),
        )
        roas = served.roas * (revenue / served.revenue) / max(spend / served.spend, 1e-9)
        return Aim(served.multiplier, spend, revenue, roas, served.obstacle)

    @property
    def _evidence(self) -> Evidence:
        found, settings = self.model.evidence if self.model else None, self.settings
        levers = strategies.levers(settings.deltas, default_plan=settings.default_plan)
        return found if found and found.levers == levers else _NO_EVIDENCE

    @property
    def _has_plans(self) -> bool:
        return bool(self.has_policy and self.model and self.model.plan_multipliers)

    @cached_property
    def _effects(self) -> Effects | None:
        """Those that are served."""
        effects, handed = self._evidence.effects, self.model and self.model.on_trial
        ungated = not (self.settings.gate or self.fixed or handed)
        if effects is None or not (self._evidence.proven or ungated):
            return None
        return effects if self._has_plans or NAMES[PLANS[0]] not in effects.strategies else None

    @property
    def _serves_policy(self) -> bool:
        if self._effects is not None or self.model is None:
            return False
        return self.fixed or (self.has_policy and (self.model.on_trial or not self.settings.gate))

    @property
    def _serves(self) -> bool:
        return self._serves_policy or self._effects is not None

    @property
    def _correction(self) -> Correction:
        return Correction(self.control.spend.factor, self.control.roas.factor)

    @cached_property
    def _allocation(self) -> Allocation | None:
        if self._effects is None:
            return None
        settings = self.settings
        goal = self.objective or Objective.reward(settings.revenue_weight, settings.boost_markup)
        by_category = settings.spend_scope == "category"
        return allocate(self._effects, goal, by_category=by_category, correction=self._correction)

    @property
    def _share(self) -> float:
        if self.fixed:
            return 0.0
        if self.settings.exploration is not None:
            return self.settings.exploration
        if not self._serves:
            return 1.0
        return self._evidence.share if self._evidence.share < 1 else strategies.TRIAL_SHARE

    @property
    def _dealt(self) -> tuple[float, ...]:
        return strategies.dealt_shares(plans=self._has_plans, policy=self._on_trial)

    @property
    def _on_trial(self) -> bool:
        return self._serves_policy and self.has_policy

    @property
    def _budget(self) -> float:
        return min(self.settings.target or 1, 1)

    @property
    def _restrained(self) -> float:
        """The spend controller can only make the experiment cheaper."""
        factor = self._correction.spend
        budget = self._budget / (factor if factor > _ROOM and not self._serves else 1)
        return strategies.restrained_share(self._evidence.costs, self._dealt, budget)

    @property
    def _strategies(self) -> tuple[Strategy, ...]:
        deltas, model = self.settings.deltas, self.model
        plans = {each: {ANY_SCENARIO: max(deltas)} for each in (BOOST, UNTIL_CLICK, *PLANS)}
        plans[RESTRAIN] = {ANY_SCENARIO: min(deltas)}
        if self._on_trial and model and model.policy:
            names = *model.scenarios, ANY_SCENARIO
            plans[POLICY] = {
                n: deltas[at] for n, at in zip(names, model.policy.default or (), strict=False)
            }
        acting = {each: plan for each, plan in plans.items() if set(plan.values()) - {1}}
        acting = acting if self.settings.default_plan else {}
        return tuple(Strategy(name, acting.get(place)) for place, name in enumerate(NAMES))


def _mixes(effects: Effects, allocation: Allocation) -> list[Mix]:
    """The two strategies of a category keep their order, so that a small change moves few keys."""
    places, mixes = [NAMES.index(name) for name in effects.strategies], []
    for shares in allocation.shares.round(3):
        first, second = np.flatnonzero(shares)[[0, -1]]
        mixes.append(Mix(places[first], places[second], float(shares[first])))
    return mixes
