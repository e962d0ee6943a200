"""What is in force: the one place where the settings, the live model and the control topic meet.

The live model alone says what is served. The setting `recipe` says only what a fresh fit uses, and
so what to prepare for while there is no model.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any

from msgspec import structs

from disa.config import LearnConfig
from disa.frontier import Objective
from disa.method_table import default_recipe, method_of
from disa.model import Model
from disa_client.advertisers import AdvertiserStrategy
from disa_client.arms import Arm
from disa_client.control import ControlState, SpendControl
from disa_client.deal import Deal
from streams.dealing import Dealing
from streams.errors import DisaError
from streams.settings import Settings, to_ms
from streams.treatment import Treatment

_RECENT_USERS = 4_096
_LEARNED = fields(LearnConfig)


@dataclass(frozen=True, kw_only=True)
class Serving:
    """All that the core knows of its surroundings. Nothing in it is left open."""

    window_ms: int
    grace_ms: int
    requests: bool
    ad_features: bool
    revenue_weight: float
    boost_markup: float
    money_memory_ms: int
    currency: str | None
    exchange_rates: Mapping[str, float]
    placeholder_ids: frozenset[str]
    advertiser_strategy: AdvertiserStrategy

    treatment: Treatment
    obstacle: str | None
    """Why the mode is shadow, although live was asked for or would be."""
    model: Model | None
    has_policy: bool
    """False too for a policy over other deltas, which the settings no longer allow."""
    deltas: tuple[float, ...]
    gap_edges_ms: tuple[int, ...]
    issues_plans: bool
    """Whether δ may change between impressions. Plans are then logged, and the deck explores."""
    dealing: Dealing

    @cached_property
    def place_of(self) -> Callable[[str], tuple[Arm, int]]:
        """A user's arm and ramp bucket. Users come in sessions, so recent ones are remembered."""
        return lru_cache(_RECENT_USERS)(self.treatment.arms.place)

    @cached_property
    def strategy_of(self) -> Callable[[str, str], tuple[int, bool]]:
        """A treated key's strategy, and whether it has that for the experiment."""
        deal = self.dealing.deal
        if not (deal.experiment.share or deal.categories or deal.others.share < 1):
            common = deal.others.first, False
            return lambda _user, _category: common
        return lru_cache(_RECENT_USERS)(deal.place)

    def published_deal(self, crowds: Iterable[str] = ()) -> Deal:
        """What clients are told."""
        untreated = frozenset([*self.placeholder_ids, *map(str.lower, crowds)])
        return structs.replace(
            self.dealing.deal,
            untreated=tuple(sorted(untreated)),
            advertiser_strategy=self.advertiser_strategy,
        )


def resolve(
    settings: Settings,
    model: Model | None = None,
    control: ControlState | None = None,
    *,
    fixed: bool = False,
    offline: bool = False,
    obstacle: str | None = None,
) -> Serving:
    """`offline` is for `Driver` and replays, which spend no money. An `obstacle` forces shadow.

    A `fixed` model was given as a file, and is served with no experiment.
    """
    shape = learn_config(settings, model)
    method, policy = method_of(shape.recipe), model.policy if model else None
    has_policy = policy is not None and policy.deltas == settings.deltas
    frontier = policy.frontier if policy and has_policy else None
    wanted = Objective.of(
        settings.target, settings.min_roas, settings.revenue_weight, settings.boost_markup
    )
    if wanted and not offline and (shape.objective is None or (has_policy and frontier is None)):
        what = f"model {model.version}" if model else f"the {shape.recipe} recipe"
        cure = 'set spend_target = "none"' + " and drop min_roas" * bool(settings.min_roas)
        obstacle = f"{what} cannot hold a spend target: {cure} to serve it without one"
    treatment = Treatment.of(settings, control, offline=offline)
    if obstacle and treatment.mode == "live":
        treatment = replace(treatment, mode="shadow")
    fixed, handed = fixed and model is not None, model is not None and model.on_trial
    exploration = settings.exploration
    exploration = method.defaults.exploration if exploration is None else exploration
    dealing = Dealing(
        settings=settings,
        treatment=treatment,
        model=model,
        has_policy=has_policy,
        fixed=fixed,
        objective=wanted or (frontier.objective if frontier and (fixed or handed) else None),
        stored_control=(control.get("spend_control") if control else None) or SpendControl(),
        exploration=exploration * fixed,
    )
    return Serving(
        window_ms=settings.window_ms,
        grace_ms=settings.grace_ms,
        requests=settings.requests,
        ad_features=settings.ad_features,
        revenue_weight=settings.revenue_weight,
        boost_markup=settings.boost_markup,
        money_memory_ms=settings.money_memory_ms,
        currency=settings.currency,
        exchange_rates=settings.exchange_rates,
        placeholder_ids=settings.placeholders,
        advertiser_strategy=settings.advertiser_strategy,
        treatment=treatment,
        obstacle=obstacle,
        model=model,
        has_policy=has_policy,
        deltas=settings.deltas,
        gap_edges_ms=shape.gap_edges_ms,
        issues_plans=method.recipe.reads_plans,
        dealing=dealing,
    )


def learn_config(settings: Settings, live: Model | None = None) -> LearnConfig:
    """For a round that goes on from `live`, or else for a fresh fit.

    It has every setting that `LearnConfig` has a field for. A target that the recipe cannot hold
    is left out, so that beliefs are learned all the same.
    """
    requests = live.requests if live else settings.requests
    recipe = live.recipe if live else settings.recipe or default_recipe(requests=requests)
    method = method_of(recipe)
    if requests and not method.defaults.reads_requests:
        raise DisaError(f"the {recipe} recipe is for logs without requests: drop one of the two")
    edges = method.defaults.gap_edges_ms
    if settings.gap_edges_s is not None:
        edges = tuple(map(to_ms, settings.gap_edges_s))
    elif method.recipe.reads_plans:
        edges = tuple(edge for edge in edges if edge < settings.window_ms)
    names = [field.name for field in _LEARNED if hasattr(settings, field.name)]
    values: dict[str, Any] = {name: getattr(settings, name) for name in names} | {
        "recipe": recipe,
        "requests": requests,
        "states": live.states if live else settings.states or method.defaults.states,
        "gap_edges_ms": live.gap_edges_ms if live else edges,
        "spend_target": settings.target,
    }
    if requests not in method.defaults.holds_target_if_requests:
        values |= {"spend_target": None, "min_roas": None}
    return LearnConfig(**values)
