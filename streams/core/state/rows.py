"""What the table stores for a key: MessagePack arrays.

Fields are stored by position. Add new ones at the end, with a default. Short sequences are tuples,
as most are empty, and an empty tuple costs nothing to make or to free. Defaults at the end of a
step or a head are not written, so the rarest fields come last.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import extract_tb
from typing import Annotated
from zlib import crc32

from msgspec import Meta, MsgspecError, Struct

from disa_client.arms import Arm
from streams.errors import NEW_DEPLOYMENT, Bug, DisaError
from streams.messages.inputs import IMPRESSION

STATE_FORMAT = 3


class Feedback(Struct, array_like=True, gc=False):
    """An event that earns a reward: a click, purchase or refund, or an impression that has a cost.

    `amount` is the money that it states or, once credited, carries.
    """

    ts: int
    kind: int
    id: str
    amount: float | None
    impression_id: str | None
    content: int | None = None
    """No longer written."""
    line: int | None = None
    """A checksum that tells it from others with its id: of its line, or of its impression's
    variant. Money has none only if it was stored before there were receipts."""
    item: str | None = None
    advertiser: str | None = None


class IssuedAction(Struct, array_like=True, gc=False):
    """A published action, with what its propensities need. Choices index the layout's deltas."""

    id: str
    ts: int
    layout: int
    greedy: bytes
    """The best single choice, then one choice for each cell of the plan, row by row.
    Empty where nothing was chosen: outside the treatment arm, and in mode off."""
    explored: int | None
    """A place among the layout's plans to explore with."""
    served: bool
    """False when the published plan was δ = 1 whatever the choices."""
    after_ms: int = 0
    """Of an action that replaced another: how long after `ts` its cause came."""


class Step(Struct, array_like=True, omit_defaults=True, eq=False, gc=False):
    """A request or an impression. An impression that answers a request is no step of its own, and
    is kept in that request's `shown`. A request has no costs, item, advertiser or credits."""

    ts: int
    kind: int
    id: str
    scenario: str
    bid: float
    price: float
    delta: float
    action_id: str | None
    click_cost: float | None = None
    """What a click costs unless it says, if that is known."""
    expected_cost: float | None = None
    """Its bid × pCTR, if it states both."""
    item: str | None = None
    advertiser: str | None = None
    request: str | None = None
    position: int = 0
    """Its index in its trajectory, so 0 shows where one starts."""
    propensity: float | None = None
    plan: bytes | None = None
    """The plan in force before the step: its layout's id, and then its cells."""
    issued: tuple[IssuedAction, ...] = ()
    default_drawn: bool | None = None
    """None unless `plan` is a default plan."""
    credits: tuple[Feedback, ...] = ()
    clicks: int = 0
    purchases: int = 0
    shown: "tuple[Step, ...]" = ()
    awaits: str | None = None
    """The request that a lone impression names. It joins that request's step if that comes."""
    ads: list[float | None] | None = None


def impressions_of(step: Step) -> tuple[Step, ...]:
    return (step,) if step.kind == IMPRESSION else step.shown


class SeenEvent(Struct, array_like=True, gc=False):
    """An ad of a sealed step, remembered so that its duplicates change nothing."""

    ts: int
    kind: int
    id: str
    content: int | None = None
    """No longer written."""
    item: str | None = None
    advertiser: str | None = None
    request: str | None = None


def variant(shown: Step | SeenEvent) -> tuple[str, str]:
    """What tells apart impressions that share an id, as those of OpenRTB's auctions do."""
    return shown.request or "", shown.item or ""


def variant_checksum(shown: Step) -> int | None:
    return crc32("\0".join(variant(shown)).encode()) if shown.request or shown.item else None


class Waiting(Struct, array_like=True, gc=False):
    """Feedback that has no category, and names an impression that has not come."""

    kind: int
    raw: bytes
    origin: tuple[int, int]
    """Its input partition and offset. Zeros in a table in memory, which is never opened again."""
    punctual: bool


class Paged(Struct, array_like=True, gc=False):
    """What everyday work needs to know of a key's older steps, which lie in page rows."""

    pages: Annotated[int, Meta(ge=0, le=2**16)]
    latest_ts: int
    """None of their events is later."""
    first_end_ts: int | None
    """The last step of the oldest trajectory, if that ends among them."""
    fingerprints: bytes
    """Of all their ids."""
    model_tag: int | None = None
    carry: bytes = b""
    """The filter's state after the last of them, under the tagged model. Of no meaning when the
    next step starts a trajectory."""


class Head(Struct, array_like=True, omit_defaults=True, gc=False):
    """A key's main row."""

    arms_tag: int
    """Of the salt, holdout and ramp by which its user has the next two."""
    arm: Arm
    ramp_bucket: int
    steps: list[Step]
    held: int = 0
    """How many events the steps and `pending` hold."""
    wakes: tuple[int, ...] = ()
    """The deadlines of this key's timers."""
    pending: tuple[Feedback, ...] = ()
    seen: tuple[SeenEvent, ...] = ()
    paged: Paged | None = None


@contextmanager
def reading_rows() -> Iterator[None]:
    try:
        yield
    except (MsgspecError, UnicodeDecodeError) as error:
        raise DisaError(
            f"the table holds a row that no worker wrote: {error}. Delete this worker's data "
            f"folder. If the changelog has the row too, {NEW_DEPLOYMENT}"
        ) from error
    except DisaError:
        raise
    except Exception as error:
        raise Bug(
            f"{error!r} at {extract_tb(error.__traceback__)[-1].name}. Either the table or the "
            "events topic holds something that no worker wrote, or this is a fault in DISA"
        ) from error
