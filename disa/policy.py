"""What every kind of policy must provide, to be served and stored."""

from typing import Any, ClassVar, Protocol, Self, runtime_checkable

from msgspec import Struct

from disa.arrays import Floats, Ints
from disa.frontier import Frontier
from disa.plans import Choices
from disa.recipes.features import Features
from disa.tracker import Tracker


class Policy(Protocol):
    """A frozen dataclass. Under a multiplier μ it maximises revenue - μ cost."""

    Stored: ClassVar[type[Struct]]
    """Its form in the model file, tagged with its `type`."""

    @property
    def deltas(self) -> tuple[float, ...]: ...

    @property
    def frontier(self) -> Frontier | None:
        """Without one it cannot hold a spend target."""

    @property
    def default(self) -> tuple[int, ...] | None:
        """By scenario, the place in `deltas` that it wants for a key with no action."""

    def decide(
        self, tracker: Tracker, carry: Floats, multipliers: Floats | None, *, requests: bool
    ) -> tuple[Choices, Choices]:
        """Each key's plan [n, scenario + 1, gap] and its best single δ, as places in `deltas`.

        Without `multipliers` [n] it maximises the reward.
        """

    def with_frontier(self, frontier: Frontier) -> Self: ...

    def dump(self, features: Features) -> dict[str, Any]:
        """The fields of `Stored`, but for its tag."""

    @classmethod
    def load(cls, stored: Any, features: Features, states: int, *, requests: bool) -> Self:
        """From its `Stored`. Raises `ModelError` unless it can be served with finite results."""


@runtime_checkable
class StepwisePolicy(Protocol):
    """One that chooses once for each logged step, and so can be judged on a log's transitions."""

    @property
    def deltas(self) -> tuple[float, ...]: ...

    def greedy(self, belief: Floats, context: Floats) -> Ints: ...
