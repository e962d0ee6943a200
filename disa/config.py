"""The settings of a learning round."""

import math
from dataclasses import dataclass
from itertools import pairwise

from disa.model_file import MAX_DELTAS, MAX_GAP_EDGES, MAX_STATES
from disa.recipes.features import RECIPES

SHAPING = ("recipe", "states", "requests", "gap_edges_ms")
"""The settings that a model is made under, and must go on matching."""


@dataclass(frozen=True, kw_only=True)
class LearnConfig:
    """`revenue_weight` is λ, `boost_markup` β, `discount` γ, `vectors` n and `power` z.

    Training reads the rewards in the records. λ, β and `window_ms` say how those were made, and
    are noted in the model. `discount` defaults to the recipe's own. `max_em_steps` and
    `max_policy_rows` bound a round's time and memory. With `gate`, a new policy goes live only
    if held-out trajectories speak for it.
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

    def __post_init__(self) -> None:
        object.__setattr__(self, "deltas", tuple(map(float, self.deltas)))
        object.__setattr__(self, "gap_edges_ms", tuple(map(int, self.gap_edges_ms)))
        for name, (holds, rule) in self._rules().items():
            if not holds:
                raise ValueError(f"{name} must be {rule}, not {getattr(self, name)!r}")

    @property
    def gamma(self) -> float:
        """The discount in force."""
        if self.discount is not None:
            return self.discount
        return RECIPES[self.recipe].discount

    def _rules(self) -> dict[str, tuple[bool, str]]:
        deltas, edges = self.deltas, self.gap_edges_ms
        return {
            "recipe": (self.recipe in RECIPES, " or ".join(RECIPES)),
            "states": (1 <= self.states <= MAX_STATES, f"from 1 to {MAX_STATES}"),
            "blend": (0 <= self.blend <= 1, "from 0 to 1"),
            "deltas": (
                0 < len(set(deltas)) == len(deltas) <= MAX_DELTAS
                and all(0 <= delta < math.inf for delta in deltas),
                f"1 to {MAX_DELTAS} different numbers, finite and not negative",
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
