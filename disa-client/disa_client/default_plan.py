"""The plan for keys that have no action. Clients and workers work out the same δ from it."""

from functools import cached_property
from hashlib import blake2b
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct, json

from disa_client.arms import Arms

DEFAULT_ID = "default-"
"""How the `action_id` of a default plan begins."""

_SPAN = 2**64
_Delta = Annotated[float, Meta(gt=0)]
_Share = Annotated[float, Meta(ge=0, le=1)]


class Default(NamedTuple):
    """One user's plan: a δ for each scenario, and `*` for the others."""

    id: str
    plan: dict[str, float]
    drawn: bool


class DefaultPlan(Struct, frozen=True, dict=True):
    """The share `exploration` of the treated users draw one of `deltas` in place of `plan`."""

    plan: dict[str, _Delta]
    deltas: Annotated[tuple[_Delta, ...], Meta(min_length=1)]
    exploration: _Share
    holdout: _Share
    salt: str
    ramp: Annotated[float, Meta(ge=0, le=100)] = 100
    """The deployment's, and 0 unless it is live: a client may not know its settings."""

    def __post_init__(self) -> None:
        if "*" not in self.plan:
            raise ValueError('the plan lacks "*"')

    def of(self, user_id: str) -> tuple[Default | None, int]:
        """None unless the user is treated; and the user's ramp bucket."""
        arm, bucket = self._arms.place(user_id)
        if arm != "treatment":
            return None, bucket
        digest = blake2b(f"{self.salt}\0{user_id}".encode(), digest_size=16, person=b"default")
        explores, which = divmod(int.from_bytes(digest.digest()), _SPAN)
        greedy, *drawn = self._choices
        return drawn[which % len(drawn)] if explores < self.exploration * _SPAN else greedy, bucket

    def propensity(self, scenario: str, delta: float) -> float:
        greedy = self.plan.get(scenario, self.plan["*"])
        return self.exploration / len(self.deltas) + (1 - self.exploration) * (delta == greedy)

    @cached_property
    def _arms(self) -> Arms:
        return Arms(self.salt, self.holdout, self.ramp)

    @cached_property
    def _choices(self) -> list[Default]:
        """An id stands for the whole message, so that a worker never misreads an older one's."""
        name = DEFAULT_ID + blake2b(json.encode(self), digest_size=6).hexdigest()
        drawn = [
            Default(f"{name}-{at}", {"*": delta}, True) for at, delta in enumerate(self.deltas)
        ]
        return [Default(name, self.plan, False), *drawn]
