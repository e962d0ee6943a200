"""Works out a user's δ with the ad server's own look-up, and why it is what it is. No I/O."""

from bisect import bisect_right

from msgspec import Struct

from disa_client.advertisers import Limit
from disa_client.deal import Deal
from disa_client.liveness import MAX_SILENCE_S
from disa_client.lookup import NOT_SERVING, Found, Serving, read_plan, serving_under
from streams.ops.explain.reading import Facts, Seen
from streams.settings import Settings

LAST_EVENTS = 8
_NO_WORKER = (
    f"no worker has been ready for {MAX_SILENCE_S:g} s, so ad servers use no action. "
    "See `disa status`"
)


class Belief(Struct):
    model: int | None
    chances: dict[str, float]
    """By the state's name under that model."""


class InCategory(Struct):
    category_id: str
    strategy: str | None
    """None for a user who is not treated."""
    in_experiment: bool
    events: list[Seen]
    belief: Belief | None
    deltas: dict[str, float]
    """By scenario, with `*` for all others."""
    action_id: str | None
    until: int | None
    """When δ next changes by itself. A default plan has None: it lasts until an ad is shown."""
    why_1: str | None
    """Set if any δ is 1."""
    limits: dict[str, Limit]
    """Of the advertisers in `events` or asked for, and under `*` of all that have not chosen."""


class Explanation(Struct):
    user_id: str
    ts: int
    mode: str
    ramp: float | None
    arm: str | None
    why_1: str | None
    """Set if δ is 1 in every category."""
    categories: list[InCategory]


def explain(
    facts: Facts, settings: Settings, category_id: str | None, advertisers: list[str], now_ms: int
) -> Explanation:
    workers, orders = facts.workers, facts.control.overrides
    serving = serving_under(facts.control, workers.mode, workers.ramp, settings.idle_deal)
    known = workers.heard_ms or "mode" in orders
    arm = serving.arm(facts.user_id, settings.idle_deal)
    if now_ms - workers.sound_ms < 1000 * MAX_SILENCE_S:
        in_force, why_1 = serving, _why_untreated(facts, serving, arm)
    else:
        in_force, why_1 = NOT_SERVING, _NO_WORKER
    active = {event.category_id for event in facts.events.values()} | facts.actions.keys()
    names = sorted(filter(None, active)) if category_id is None else [category_id]
    return Explanation(
        facts.user_id,
        now_ms,
        serving.mode if known else "unknown",
        serving.ramp if workers.heard_ms or "ramp" in orders else None,
        arm,
        why_1,
        [_in_category(facts, in_force, name, why_1, advertisers, now_ms) for name in names],
    )


def _why_untreated(facts: Facts, serving: Serving, arm: str | None) -> str | None:
    if serving.mode != "live":
        return f"the mode is {serving.mode}"
    if facts.obstacle:
        return facts.obstacle
    return {
        None: "this id is a placeholder or a crowd, and no one person's",
        "holdout": "this shopper is in the holdout, with which the treated are compared",
        "waiting": f"this shopper is outside the ramp of {serving.ramp:g}%",
    }.get(arm)


def _in_category(
    facts: Facts, serving: Serving, name: str, why_1: str | None, asked: list[str], now_ms: int
) -> InCategory:
    action, deal = facts.actions.get(name), serving.deal
    found: Found | None = None
    strategy, in_experiment, until, scenarios, belief = None, False, None, ["*"], None
    if action and now_ms <= action.expires_at:
        plan = read_plan(action.gap_edges_ms, bytes(action.plan))
        found = action.id, action.ts, action.expires_at, action.ramp_bucket, plan
        strategy, in_experiment = action.strategy, action.experiment
        scenarios, until = list(plan.scenarios), _next_change(found, now_ms)
    elif deal and not why_1:
        place, in_experiment = deal.place(facts.user_id, name)
        strategy, scenarios = deal.strategies[place].name, list(deal.strategies[place].plan or "*")
    if action and action.belief:
        numbers = [f"state {index}" for index in range(len(action.belief))]
        names = facts.state_names.get(action.model or 0, numbers)
        belief = Belief(action.model, dict(zip(names, action.belief, strict=False)))
    choices = {each: serving.choose(found, facts.user_id, name, each, now_ms) for each in scenarios}
    deltas = {scenario: choice.delta for scenario, choice in choices.items()}
    own = sorted((e for e in facts.events.values() if e.category_id == name), key=lambda e: e.ts)
    events = own[-LAST_EVENTS:]
    reason = why_1 or _why_left_alone(strategy, in_experiment=in_experiment, has_action=bool(found))
    return InCategory(
        name,
        None if why_1 else strategy,
        in_experiment and not why_1,
        events,
        belief,
        deltas,
        next(iter(choices.values())).action_id,
        None if why_1 else until,
        reason if 1 in deltas.values() else None,
        _limits(deal, [*asked, *filter(None, (event.advertiser_id for event in events))]),
    )


def _next_change(found: Found, now_ms: int) -> int:
    _, ts_ms, expires_at, _, plan = found
    edges = plan.gap_edges_ms
    column = bisect_right(edges, now_ms - ts_ms)
    for later in range(column + 1, len(edges) + 1):
        if any(row[later] != row[column] for row in plan.rows):
            return min(ts_ms + edges[later - 1], expires_at)
    return expires_at


def _why_left_alone(strategy: str | None, *, in_experiment: bool, has_action: bool) -> str:
    if strategy == "neutral":
        why = "as the experiment's control" if in_experiment else "as nothing is shown to earn more"
        return f"ads are left alone here, {why}"
    if has_action:
        return "the strategy chose that, for this scenario and this long after the last ad"
    return "no ad was shown here lately, and nothing is planned for the first one"


def _limits(deal: Deal | None, advertisers: list[str]) -> dict[str, Limit]:
    if deal is None:
        return {}
    limits = {name: deal.limit(name) for name in advertisers} | {"*": deal.limit(None)}
    return {name: limit for name, limit in limits.items() if limit != Limit("up-and-down")}
