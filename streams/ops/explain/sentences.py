"""An explanation, as support would read it out."""

from collections.abc import Iterator

from disa_client.advertisers import Limit
from streams.ops.explain.explanation import Explanation, InCategory
from streams.ops.explain.reading import Seen
from streams.terminal import moment

_ARMS = {
    "treatment": "is in the treated arm",
    "holdout": "is in the holdout",
    "waiting": "is waiting outside the ramp",
    None: "is in no arm",
}
_STRATEGIES = {
    "neutral": "leaves ads alone",
    "restrain": "holds ads back",
    "boost": "boosts ads",
    "boost-until-click": "boosts ads, and holds them back after a click",
    "explore": "tries δ at random, so that the model can learn",
    "policy": "follows a policy that was handed over",
}
_VERBS = {"impression": "saw", "click": "clicked", "purchase": "bought", "refund": "returned"}


def sentences(found: Explanation) -> Iterator[str]:
    ramp = "" if found.ramp is None else f", at a ramp of {found.ramp:g}%"
    yield f"The mode is {found.mode}{ramp}. The shopper {found.user_id!r} {_ARMS[found.arm]}."
    if found.why_1:
        yield f"δ is 1 in every category, because {found.why_1}."
    if not found.categories:
        yield "No recent event of theirs was found. Check the id, give --since, or name a category."
    for category in found.categories:
        yield ""
        yield f"In the category {category.category_id!r}:"
        yield from (f"  {text}" for text in _in_category(category, treated=not found.why_1))


def _in_category(found: InCategory, *, treated: bool) -> Iterator[str]:
    if found.strategy:
        how = "The experiment dealt them" if found.in_experiment else "They are served"
        does = _STRATEGIES.get(found.strategy, "chooses δ by the belief")
        yield f"{how} the strategy {found.strategy}, which {does}."
    yield from map(_event, found.events) if found.events else ["No recent event was found."]
    if found.belief is None:
        yield "DISA has no belief about their intent: that needs a trained model, and a recent ad."
    else:
        likeliest = sorted(found.belief.chances.items(), key=lambda each: -each[1])[:3]
        listed = ", ".join(f'{chance:.0%} "{name}"' for name, chance in likeliest)
        yield f"Model {found.belief.model} believes: {listed}."
    if not treated:
        return
    until = (
        "an ad is shown"
        if found.until is None
        else f"{moment(found.until)} UTC, or their next event"
    )
    yield f"δ is now {_deltas(found.deltas)}, until {until}."
    if found.why_1:
        yield f"It is 1 because {found.why_1}."
    for name, limit in found.limits.items():
        whose = "advertisers that have not chosen" if name == "*" else f"the advertiser {name!r}"
        yield f"For {whose}, {_limit(limit)}."


def _event(event: Seen) -> str:
    if event.kind in ("impression", "click"):
        what = f"an ad for {event.item_id!r}" if event.item_id else "an ad"
    else:
        what = repr(event.item_id) if event.item_id else "an item"
    where = f" in {event.scenario!r}" if event.scenario and event.kind == "impression" else ""
    delta = f", at δ = {event.delta:g}" if event.delta and event.kind == "impression" else ""
    amount = f", for {event.amount:,.2f}" if event.amount else ""
    return f"At {moment(event.ts)} UTC they {_VERBS[event.kind]} {what}{where}{delta}{amount}."


def _deltas(deltas: dict[str, float]) -> str:
    usual = deltas.get("*", 1.0)
    others = [f"{delta:g} in {name!r}" for name, delta in deltas.items() if delta != usual]
    return ", ".join([*others, f"{usual:g} elsewhere"]) if others else f"{usual:g}"


def _limit(limit: Limit) -> str:
    if limit.strategy == "off":
        return "δ is always 1, as DISA is turned off"
    return f"δ is at most {limit.bounds[1]:g}"
