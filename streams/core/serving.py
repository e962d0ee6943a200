"""What follows from the settings and the live model, alike for workers, learner and monitor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from disa.model import Model
from disa.policy.frontier import Aim, Correction, Frontier, Objective
from disa.policy.plan_set import PlanSet
from disa.recipes.features import ANY_SCENARIO
from streams.messages.arms import Arm, Arms
from streams.messages.control import SpendControl
from streams.messages.default_plan import DefaultPlan
from streams.settings import Settings

_RECENT_USERS = 4_096


@dataclass(frozen=True)
class Serving:
    """`settings` are resolved."""

    settings: Settings
    model: Model | None
    control: SpendControl | None = None

    @property
    def has_policy(self) -> bool:
        """A policy over other deltas would serve a δ that the settings no longer allow."""
        policy = self.model.policy if self.model else None
        return policy is not None and policy.deltas == self.settings.deltas

    @property
    def exploration(self) -> float:
        return self.settings.exploring(model=self.model is not None, policy=self.has_policy)

    @property
    def frontier(self) -> Frontier | None:
        return self.model.frontier if self.model and self.has_policy else None

    @property
    def objective(self) -> Objective | None:
        """That of the settings, or else the one that the policy was trained for."""
        given = self.settings
        own = Objective.of(
            given.spend_target, given.min_roas, given.revenue_weight, given.boost_markup
        )
        return own or (self.frontier.objective if self.frontier else None)

    @cached_property
    def place_of(self) -> Callable[[str], tuple[Arm, int]]:
        """A user's arm and ramp bucket. Users come in sessions, so recent ones are remembered."""
        return lru_cache(_RECENT_USERS)(Arms(self.settings).place)

    @cached_property
    def aim(self) -> Aim | None:
        if self.frontier is None or self.objective is None:
            return None
        control = self.control or SpendControl()
        correction = Correction(control.spend.factor, control.roas.factor)
        return self.frontier.aim(self.objective, self.exploration, correction)

    @cached_property
    def default_plan(self) -> DefaultPlan | None:
        settings, model, plan = self.settings, self.model, {ANY_SCENARIO: 1.0}
        if not settings.default_plan:
            return None
        if model and self.has_policy and isinstance(model.policy, PlanSet) and model.policy.default:
            deltas = [settings.deltas[choice] for choice in model.policy.default]
            plan = dict(zip((*model.scenarios, ANY_SCENARIO), deltas, strict=True))
        return DefaultPlan(plan, settings.deltas, self.exploration, settings.holdout, settings.salt)
