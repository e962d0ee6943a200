"""Opens a key's older rows, as of formats 1 and 2, in which a step held its impressions apart.

A table may be far too large to rewrite at once, so a key is converted when it is next read.
"""

from collections.abc import Callable
from typing import Annotated

from msgspec import Meta, Struct, msgpack

from streams.core.state.rows import Feedback, Head, IssuedAction, SeenEvent, Step
from streams.messages.inputs import IMPRESSION


class _Impression(Struct, array_like=True):
    ts: int
    id: str
    bid: float | None
    price: float
    credits: tuple[Feedback, ...]
    expected_cost: float | None = None
    item: str | None = None
    advertiser: str | None = None
    request: str | None = None


class _Step(Struct, array_like=True):
    ts: int
    kind: int
    id: str
    scenario: str
    bid: float
    price: float
    delta: float
    action_id: str | None
    impressions: list[_Impression]
    issued: tuple[IssuedAction, ...]
    propensity: float | None = None
    position: int = 0
    clicks: int = 0
    purchases: int = 0
    awaits: str | None = None
    ads: list[float | None] | None = None
    plan: bytes | None = None
    default_drawn: bool | None = None


class _Spilled(Struct, array_like=True):
    pages: Annotated[int, Meta(ge=0, le=2**16)]
    latest_ts: int
    first_end_ts: int | None
    model_tag: int | None = None
    carry: bytes = b""
    shelf: list[_Step] = []
    """The steps between the pages and the head's own."""


class _Head(Struct, array_like=True):
    steps: list[_Step]
    pending: tuple[Feedback, ...]
    seen: tuple[SeenEvent, ...]
    fingerprints: bytes
    held: int
    wakes: tuple[int, ...]
    spilled: _Spilled | None


def flattened(row: bytes, read_pages: Callable[[int], list[bytes]]) -> Head:
    """The head with all of its steps. Its arm is still to be filled in."""
    old = msgpack.decode(row, type=_Head)
    if old.spilled is not None:
        pages = [msgpack.decode(page, type=list[_Step]) for page in read_pages(old.spilled.pages)]
        old.steps[:0] = [step for steps in (*pages, old.spilled.shelf) for step in steps]
    steps = list(map(_flat_step, old.steps))
    return Head(-1, "waiting", 0, steps, old.held, old.wakes, old.pending, old.seen)


def _flat_step(old: _Step) -> Step:
    step = Step(
        old.ts,
        old.kind,
        old.id,
        old.scenario,
        old.bid,
        old.price,
        old.delta,
        old.action_id,
        position=old.position,
        propensity=old.propensity,
        plan=old.plan,
        issued=old.issued,
        default_drawn=old.default_drawn,
        clicks=old.clicks,
        purchases=old.purchases,
        awaits=old.awaits,
        ads=old.ads,
    )
    if old.kind != IMPRESSION:
        step.shown = tuple(
            Step(ad.ts, IMPRESSION, ad.id, old.scenario, 0.0, ad.price, old.delta, None)
            for ad in old.impressions
        )
    for flat, ad in zip(step.shown or (step,), old.impressions, strict=False):
        flat.click_cost, flat.expected_cost, flat.credits = ad.bid, ad.expected_cost, ad.credits
        flat.item, flat.advertiser, flat.request = ad.item, ad.advertiser, ad.request
    return step
