"""The settings of a learning round."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal, Self

from disa.frontier import Objective
from disa.method_table import METHODS, method_of
from disa.model import Model
from disa.model_file import MAX_GAP_EDGES, MAX_STATES
from disa.strategies import levers


@dataclass(frozen=True, kw_only=True)
class LearnConfig:
    """`revenue_weight` is λ, `boost_markup` β, `discount` γ, `vectors` n and `power` z.

    A round makes its rewards from the records' money under λ and β, unless `spend_target` or
    `min_roas` sets another objective.
    `discount` defaults to the recipe's own. `max_em_steps` and `max_policy_rows` bound a round's
    time and memory. With `gate`, only what the experiment has shown to cause a gain is served.
    """

    recipe: str = "funnel"
    states: int = 3
    blend: float = 0.01
    requests: bool = False
    deltas: tuple[float, ...] = (0.1, 1.0, 10.0)
    gap_edges_ms: tuple[int, ...] = (60_000, 900_000)
    window_ms: int = 10_800_000
    revenue_weight: float = 5.0
    boost_markup: float = 1.2
    ad_features: bool = False
    policy_steps: int = 1500
    discount: float | None = None
    vectors: int = 5
    power: int = 8
    min_action_rows: int = 100
    max_em_steps: int = 200_000
    max_policy_rows: int = 1_000_000
    gate: bool = True
    spend_target: float | None = None
    min_roas: float | None = None
    spend_scope: Literal["total", "category"] = "total"
    default_plan: bool = True

    @classmethod
    def for_recipe(cls, recipe: str, **others: Any) -> Self:
        """With the recipe's own number of states and gap edges."""
        others.setdefault("states", method_of(recipe).defaults.states)
        others.setdefault("gap_edges_ms", method_of(recipe).defaults.gap_edges_ms)
        return cls(recipe=recipe, **others)

    def __post_init__(self) -> None:
        object.__setattr__(self, "deltas", tuple(map(float, self.deltas)))
        object.__setattr__(self, "gap_edges_ms", tuple(map(int, self.gap_edges_ms)))
        if self.recipe not in METHODS:
            raise ValueError(f"recipe must be {' or '.join(METHODS)}, not {self.recipe!r}")
        for name, (holds, rule) in self._rules().items():
            if not holds:
                raise ValueError(f"{name} must be {rule}, not {getattr(self, name)!r}")

    def under(self, recipe: str, **shape: Any) -> Self:
        """For another recipe, without the options that this one does not allow."""
        method = method_of(recipe)
        if shape.get("requests", self.requests) not in method.defaults.holds_target_if_requests:
            shape |= {"spend_target": None, "min_roas": None}
        return replace(self, recipe=recipe, **shape)

    def continuing(self, live: Model) -> Self:
        """A round keeps the live model's shape. The config's own is only for a fresh fit."""
        if live.requests != self.requests:
            raise ValueError(
                f"the live model has requests = {live.requests!r} but the settings say "
                f"{self.requests!r}: change the settings back, or fit a new model from nothing"
            )
        return self.under(live.recipe, states=live.states, gap_edges_ms=live.gap_edges_ms)

    @property
    def gamma(self) -> float:
        """The discount in force."""
        if self.discount is not None:
            return self.discount
        return method_of(self.recipe).defaults.discount

    @property
    def objective(self) -> Objective | None:
        return Objective.of(
            self.spend_target, self.min_roas, self.revenue_weight, self.boost_markup
        )

    @property
    def levers(self) -> str:
        return levers(self.deltas, default_plan=self.default_plan)

    @property
    def goal(self) -> Objective:
        """`objective`, or the reward as one."""
        return self.objective or Objective.reward(self.revenue_weight, self.boost_markup)

    def _rules(self) -> dict[str, tuple[bool, str]]:
        deltas, edges = self.deltas, self.gap_edges_ms
        method, under = method_of(self.recipe), f"under the {self.recipe} recipe"
        aims = self.requests in method.defaults.holds_target_if_requests
        aimed = "above 0" if aims else f"unset {under} with requests = {self.requests}"
        most_deltas = method.defaults.most_deltas
        return {
            "requests": (method.defaults.reads_requests or not self.requests, f"false {under}"),
            "spend_target": (self.spend_target is None or (aims and self.spend_target > 0), aimed),
            "min_roas": (self.min_roas is None or (aims and self.min_roas > 0), aimed),
            "states": (1 <= self.states <= MAX_STATES, f"from 1 to {MAX_STATES}"),
            "blend": (0 <= self.blend <= 1, "from 0 to 1"),
            "deltas": (
                0 < len(set(deltas)) == len(deltas) <= most_deltas
                and all(0 <= delta < math.inf for delta in deltas),
                f"1 to {most_deltas} different numbers, finite and not negative",
            ),
            "gap_edges_ms": (
                len(edges) <= MAX_GAP_EDGES and all(a < b for a, b in pairwise((-1, *edges))),
                f"at most {MAX_GAP_EDGES} rising times, not negative",
            ),
            "policy_steps": (self.policy_steps >= 0, "at least 0"),
            "discount": (0 <= (self.discount or 0) < 1, "at least 0 and below 1"),
            "vectors": (self.vectors >= 1, "at least 1"),
            "power": (1 <= self.power <= 64, "from 1 to 64"),
            "min_action_rows": (self.min_action_rows >= 1, "at least 1"),
            "max_em_steps": (self.max_em_steps >= 1, "at least 1"),
            "max_policy_rows": (self.max_policy_rows >= 1, "at least 1"),
        }
