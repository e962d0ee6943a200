"""What the experiment has shown, as a model carries it to the workers and to people."""

from typing import Annotated

from msgspec import Meta, Struct

from disa.allocation import Effects
from disa.strategies import NAMES, PLANS, UNMEASURED_COSTS

_Ratio = Annotated[float, Meta(ge=1e-12, le=1e12)]
_ByStrategy = Annotated[
    tuple[Annotated[float, Meta(ge=0, le=1e6)], ...],
    Meta(min_length=len(NAMES), max_length=len(NAMES)),
]


class Change(Struct, frozen=True):
    """Against δ = 1, as a fraction, with its 95% interval."""

    value: float = 0.0
    low: float = 0.0
    high: float = 0.0

    def __str__(self) -> str:
        return f"{self.value:+.1%} (95% interval {self.low:+.1%} to {self.high:+.1%})"


class Choice(Struct, frozen=True):
    """What one category gets, and why. A `category` of None stands for all that are not listed."""

    category: str | None
    gets: str
    why: str


class Forecast(Struct, frozen=True):
    """For the treated users who are not in the experiment, and with all their purchases.

    While nothing is served they have δ = 1, so both changes are 0. They are None for a policy that
    was handed over, until the experiment can speak of it.
    """

    served: bool
    reason: str
    revenue: Change | None = Change()
    spend: Change | None = Change()
    purchases: int = 0
    """How many the experiment has counted."""
    days: float | None = None
    """About how long it must still run, if it must."""
    categories: tuple[Choice, ...] = ()
    """Those that spend most."""

    def __str__(self) -> str:
        if not self.served or self.revenue is None:
            return self.reason
        return f"Revenue {self.revenue}, at a spend of {self.spend}. {self.reason}"


class Evidence(Struct, frozen=True):
    forecast: Forecast
    effects: Effects | None = None
    proven: bool = False
    """Whether the strategies that `effects` choose have been shown to cause a gain."""
    costs: _ByStrategy = UNMEASURED_COSTS
    """Of each strategy over all categories, as multiples of δ = 1's."""
    share: Annotated[float, Meta(ge=0, le=1)] = 1.0
    """Of the treated users: how many the experiment still needs."""
    levers: str = "δ from 0.1 to 10"
    """It holds only for strategies that use these."""
    premises: str = ""
    """Names all that it was worked out from, but for the ledger's newest entries."""


class PlanMultipliers(Struct, frozen=True):
    """How dear the planned strategies take clicks to be.

    A category's multiplier is the strategy's own, over the category's usual ratio of bid to price.
    So a strategy does alike in all categories, and within one it prefers the cheaper clicks.
    """

    by_strategy: Annotated[tuple[_Ratio, ...], Meta(min_length=len(PLANS), max_length=len(PLANS))]
    usual_ratios: dict[str, _Ratio]
    other_ratio: _Ratio

    def of(self, strategy: int, category: str) -> float:
        usual = self.usual_ratios.get(category, self.other_ratio)
        return self.by_strategy[strategy - PLANS[0]] / usual
