"""From an action, the mode and the ramp to a δ. Every client goes by this, wherever it reads."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

from msgspec import Meta, MsgspecError, Raw, Struct, json, structs

from disa_client.arms import Arm, Arms, ramp_limit
from disa_client.control import ControlState
from disa_client.deal import DEFAULT_ID, Deal

T = TypeVar("T")

UNREADABLE = (MsgspecError, ValueError, RecursionError)
LATEST_MS = 2**48 - 1
"""In the year 10889. A time that fits in six bytes."""

Time = Annotated[int, Meta(ge=0, le=LATEST_MS)]
Expiry = Annotated[int, Meta(ge=0)]
Bucket = Annotated[int, Meta(ge=0, lt=2**16)]
_Row = tuple[Annotated[float, Meta(gt=0)], ...]
_decode_rows = json.Decoder(dict[str, _Row]).decode


class Choice(NamedTuple):
    """What to apply, and to report back as `delta` and `action_id`."""

    delta: float
    action_id: str | None


NOTHING = Choice(1.0, None)


class Plan(Struct, frozen=True, gc=False):
    """Keys share a plan, and plans share their parts."""

    gap_edges_ms: tuple[int, ...]
    scenarios: tuple[str, ...]
    rows: tuple[_Row, ...]

    def delta(self, scenario: str, gap_ms: int) -> float:
        for name in (scenario, "*"):
            if name in self.scenarios:
                row = self.rows[self.scenarios.index(name)]
                return row[bisect_right(self.gap_edges_ms, gap_ms)]
        return 1.0


class Action(Struct, gc=False):
    """As much of an action message as a look-up needs."""

    v: Literal[1]
    id: str
    ts: Time
    expires_at: Expiry
    gap_edges_ms: tuple[int, ...]
    plan: Raw
    ramp_bucket: Bucket = 0

    def checked_plan(self) -> Plan:
        """Raises one of `UNREADABLE`."""
        return read_plan(self.gap_edges_ms, bytes(self.plan))


decode_action = json.Decoder(Action).decode
decode_key = json.Decoder(tuple[str, str]).decode

Found = tuple[str, int, int, int, Plan]
"""An action's id, ts, expires_at, ramp_bucket and plan."""


@lru_cache(maxsize=10_000)
def read_plan(edges: tuple[int, ...], plan_json: bytes) -> Plan:
    rows = _decode_rows(plan_json)
    if any(len(row) != len(edges) + 1 for row in rows.values()) or list(edges) != sorted(edges):
        raise ValueError("the plan does not fit gap_edges_ms")
    return Plan(_shared(edges), _shared(tuple(rows)), tuple(map(_shared_row, rows.values())))


def _same(part: T) -> T:
    return part


# Two caches, since the edges (1, 10) and the row (1.0, 10.0) are equal as keys.
_shared: Callable[[Any], Any] = lru_cache(maxsize=100)(_same)
_shared_row: Callable[[_Row], _Row] = lru_cache(maxsize=10_000)(_same)


class Serving(NamedTuple):
    """What holds for all keys."""

    mode: str
    ramp: float
    deal: Deal | None = None

    def choose(
        self, found: Found | None, user_id: str, category_id: str, scenario: str, now_ms: int
    ) -> Choice:
        """A key with no action has its strategy's default plan, or else δ = 1."""
        if found is not None:
            action_id, ts, expires_at, ramp_bucket, plan = found
            if now_ms <= expires_at:
                treated = self._treats(ramp_bucket)
                return Choice(plan.delta(scenario, now_ms - ts) if treated else 1.0, action_id)
        if self.deal is None or self.mode != "live":
            return NOTHING
        try:
            return self._default(self.deal, user_id, category_id, scenario)
        except UnicodeError:  # half a surrogate pair, which no event may hold either
            return NOTHING

    def _default(self, deal: Deal, user_id: str, category_id: str, scenario: str) -> Choice:
        arm, ramp_bucket = deal.experiment.arms.place(user_id)
        if arm != "treatment" or not self._treats(ramp_bucket) or deal.leaves_alone(user_id):
            return NOTHING
        strategy = deal.strategies[deal.place(user_id, category_id)[0]]
        if (plan := strategy.plan) is None:
            return NOTHING
        return Choice(plan.get(scenario, plan["*"]), DEFAULT_ID + strategy.name)

    def limited(self, choice: Choice, advertiser_id: object) -> Choice:
        """Within what the ad's advertiser allows."""
        if choice.delta == 1 or self.deal is None:
            return choice
        return Choice(self.deal.limit(advertiser_id).clip(choice.delta), choice.action_id)

    def arm(self, user_id: str, idle: Deal) -> Arm | None:
        """None for an id that is no one person's. `idle` stands in for a deal that is missing."""
        deal = self.deal or idle
        if deal.leaves_alone(user_id):
            return None
        experiment = deal.experiment
        ramp = min(self.ramp, experiment.ramp or self.ramp)
        return Arms(experiment.salt, experiment.holdout, ramp).of(user_id)

    def ranked(
        self, ads: list[dict[str, Any]], choices: Mapping[str, Choice]
    ) -> list[dict[str, Any]]:
        """Gives each ad its category's choice, and sorts them."""
        for ad in ads:
            choice = choices[str(ad["category_id"])]
            ad["delta"], ad["action_id"] = self.limited(choice, ad.get("advertiser_id"))
        return sorted(ads, key=_rank_score, reverse=True)

    def _treats(self, ramp_bucket: int) -> bool:
        return self.mode == "live" and ramp_bucket < ramp_limit(self.ramp)


NOT_SERVING = Serving("off", 0)


def serving_under(control: ControlState, mode: str, ramp: float, idle: Deal) -> Serving:
    """`mode`, `ramp` and the `idle` deal hold unless the control topic says otherwise."""
    return Serving(mode, ramp, deal_under(control, idle))._replace(**control.overrides)


def deal_under(control: ControlState, idle: Deal) -> Deal:
    """With the advertisers' own limits."""
    deal = control.deal or idle
    return structs.replace(deal, advertisers=deal.advertisers | control.advertisers)


def copied(candidates: Iterable[Mapping[str, Any]]) -> tuple[list[dict[str, Any]], list[str]]:
    """The ads, and their categories. Each is looked up once, so that its ads agree."""
    ads = [dict(candidate) for candidate in candidates]
    return ads, list(dict.fromkeys(str(ad["category_id"]) for ad in ads))


def _rank_score(ad: dict[str, Any]) -> float:
    pctr = ad.get("pctr")
    return float((1.0 if pctr is None else pctr) * (ad.get("bid") or 0.0) * ad["delta"])
