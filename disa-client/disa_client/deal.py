"""Deals each treated key its strategy, by hash, so that clients and workers agree without a word.

A client needs the strategy only for a key that has no action, which gets its default plan.
"""

from bisect import bisect_right
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from struct import Struct as Packing
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from disa_client.advertisers import AdvertiserStrategy, Limit
from disa_client.arms import Arms

DEFAULT_ID = "default-"
"""The `action_id` of a default plan is this, and then its strategy's name."""
NEUTRAL, RESTRAIN = 0, 1
"""The places of the two strategies that the experiment names by themselves."""

_SPAN = 2**32
_three_numbers = Packing(">3I").unpack
_Share = Annotated[float, Meta(ge=0, le=1)]
_Place = Annotated[int, Meta(ge=0)]
_Plan = dict[str, Annotated[float, Meta(gt=0)]]


class Strategy(Struct, frozen=True):
    """`plan` has a δ for each scenario, and `*` for the others. Without one, δ is 1."""

    name: str
    plan: _Plan | None = None

    def __post_init__(self) -> None:
        if self.plan is not None and "*" not in self.plan:
            raise ValueError('the plan lacks "*"')


class Mix(NamedTuple):
    """The strategies of one category's keys: `share` of them have the first."""

    first: _Place
    second: _Place
    share: _Share = 1.0


class Experiment(Struct, frozen=True, dict=True):
    """`share` of the treated users are in it, and `control` of those are neutral throughout.

    Of the other users' keys, `restrained` are so. The rest have each strategy by `dealt`.
    """

    salt: str
    holdout: _Share
    ramp: Annotated[float, Meta(ge=0, le=100)]
    """The deployment's, and 0 unless it is live: a client may not know its settings."""
    share: _Share = 0.0
    control: _Share = 0.0
    restrained: _Share = 0.0
    dealt: tuple[_Share, ...] = ()

    @cached_property
    def arms(self) -> Arms:
        return Arms(self.salt, self.holdout, self.ramp)

    def role(self, user_id: str) -> tuple[bool, bool]:
        """Whether a treated user is in the experiment, and whether in its control."""
        joins, controls, _ = _draws(f"{self.salt}\0experiment\0{user_id}")
        return joins < self.share, controls < self.control

    def draws(self, user_id: str, category_id: str) -> tuple[float, float, float]:
        """A key's, from 0 to 1: for restraining, for `dealt`, and for a category's mix."""
        return _draws(f"{self.salt}\0strategy\0{user_id}\0{category_id}")

    def pick(self, draw: float) -> int:
        """A draw beyond all the shares is neutral."""
        place = bisect_right(self._ends, draw)
        return place if place < len(self.dealt) else NEUTRAL

    @cached_property
    def _ends(self) -> list[float]:
        return list(accumulate(self.dealt))


class Deal(Struct, frozen=True, dict=True):
    """Outside the experiment a key has its category's mix, or else that of `others`."""

    strategies: tuple[Strategy, ...]
    experiment: Experiment
    categories: dict[str, Mix] = {}
    others: Mix = Mix(NEUTRAL, NEUTRAL)
    untreated: tuple[str, ...] = ()
    """In lower case, the ids that are no one person's: placeholders and crowds."""
    advertiser_strategy: AdvertiserStrategy = "up-and-down"
    advertisers: dict[str, Limit] = {}
    """Those that have chosen. On the control topic each has a record of its own instead."""

    def __post_init__(self) -> None:
        places = [place for mix in (*self.categories.values(), self.others) for place in mix[:2]]
        if max(*places, RESTRAIN, len(self.experiment.dealt) - 1) >= len(self.strategies):
            raise ValueError("it deals a strategy that it does not list")

    def leaves_alone(self, user_id: str) -> bool:
        return user_id.lower() in self._untreated

    @cached_property
    def _untreated(self) -> frozenset[str]:
        return frozenset(self.untreated)

    def limit(self, advertiser_id: object) -> Limit:
        """An ad that names no advertiser has the default."""
        own = None if advertiser_id is None else self.advertisers.get(str(advertiser_id))
        return own or Limit(self.advertiser_strategy)

    def place(self, user_id: str, category_id: str) -> tuple[int, bool]:
        """A treated key's place in `strategies`, and whether it has that for the experiment."""
        experiment = self.experiment
        joins, controls = experiment.role(user_id)
        if joins and controls:
            return NEUTRAL, True
        restrains, picks, mixes = experiment.draws(user_id, category_id)
        if joins:
            return RESTRAIN if restrains < experiment.restrained else experiment.pick(picks), True
        first, second, share = self.categories.get(category_id, self.others)
        return first if mixes < share else second, False


def idle_deal(salt: str, holdout: float, advertiser_strategy: AdvertiserStrategy) -> Deal:
    """Stands in until the workers have published one. It gives no key a default plan."""
    strategies = Strategy("neutral"), Strategy("restrain")
    return Deal(strategies, Experiment(salt, holdout, 0), advertiser_strategy=advertiser_strategy)


class DefaultPlan(Struct, frozen=True, dict=True):
    """What version 0.1 stored in place of a deal: one plan for all treated keys."""

    plan: _Plan
    holdout: _Share
    salt: str

    def __post_init__(self) -> None:
        Strategy("policy", self.plan)

    @cached_property
    def deal(self) -> Deal:
        strategies = Strategy("neutral"), Strategy("policy", self.plan)
        return Deal(strategies, Experiment(self.salt, self.holdout, 100), others=Mix(1, 1))


def _draws(text: str) -> tuple[float, float, float]:
    first, second, third = _three_numbers(blake2b(text.encode(), digest_size=12).digest())
    return first / _SPAN, second / _SPAN, third / _SPAN
