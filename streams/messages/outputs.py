"""The messages that the stream publishes, version 1. docs/messages.md explains each field."""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import blake2b
from typing import Literal, NamedTuple, cast

from msgspec import Raw, Struct, json

from disa_client.arms import Arm
from streams.messages.inputs import MAX_BYTES, Reason

OUTPUTS = ("actions", "rewards", "trajectories", "dead-letters")
encode = json.Encoder().encode
_SHORT_HASH, _LONG_HASH = blake2b(digest_size=8), blake2b(digest_size=16)

RewardKind = Literal["impression", "click", "purchase", "refund"]
Group = Arm | Literal["crowd"]
"""A user's arm. A crowd is in none."""
Record = tuple[bytes | None, bytes]
"""A Kafka key and value."""


class Action(Struct, omit_defaults=True, gc=False):
    v: Literal[1]
    id: str
    user_id: str
    category_id: str
    ts: int
    expires_at: int
    delta: float
    gap_edges_ms: tuple[int, ...]
    plan: Raw
    belief: list[float] | None
    arm: Group
    ramp_bucket: int
    model: int | None
    shadow_delta: float | None = None
    shadow_plan: Raw | None = None
    strategy: str | None = None
    experiment: bool = False
    reissued: bool = False


class Reward(Struct, gc=False):
    v: Literal[1]
    id: str
    kind: RewardKind
    ts: int
    user_id: str | None
    category_id: str | None
    attributed: bool
    step_id: str | None
    scenario: str | None
    delta: float | None
    cost: float
    revenue: float
    reward: float
    arm: Group | None
    key: str = ""
    refunded: float = 0.0
    item_id: str | None = None
    advertiser_id: str | None = None
    credit: Literal["click", "view"] | None = None
    cause: str | None = None


class TrajectoryStep(Struct, omit_defaults=True, gc=False):
    id: str
    ts: int
    scenario: str
    shown: bool
    clicks: int
    purchases: int
    bid: float
    price: float
    delta: float
    cost: float
    revenue: float
    reward: float
    belief: list[float] | None
    model: int | None
    action_id: str | None
    propensity: float | None
    next_delta: float | None
    next_propensity: float | None
    shadow_delta: float | None = None
    ads: list[float | None] | None = None
    next_plan: str | None = None
    expected_cost: float | None = None
    item_id: str | None = None
    advertiser_id: str | None = None


class PlanLayoutMessage(Struct, gc=False):
    scenarios: tuple[str, ...]
    gap_edges_ms: tuple[int, ...]
    deltas: tuple[float, ...]


class Trajectory(Struct, omit_defaults=True, gc=False):
    v: Literal[1]
    id: str
    user_id: str
    category_id: str
    arm: Group
    end: Literal["window", "cap"]
    steps: list[TrajectoryStep]
    plan_layout: PlanLayoutMessage | None = None
    default_plan: str | None = None
    default_drawn: bool = False


class TopicSource(NamedTuple):
    topic: str
    partition: int
    offset: int


class FileSource(NamedTuple):
    file: str
    line: int


Source = TopicSource | FileSource


class DeadLetter(Struct, gc=False):
    v: Literal[1]
    id: str
    reason: Reason
    detail: str
    kind: str | None
    source: dict[str, str | int]
    text: str | None
    bytes: str | None
    truncated: bool


def short_hash(data: bytes) -> str:
    hashed = _SHORT_HASH.copy()
    hashed.update(data)
    return hashed.hexdigest()


def long_hash(data: bytes) -> str:
    hashed = _LONG_HASH.copy()
    hashed.update(data)
    return hashed.hexdigest()


def file_dead_letter(
    reason: str,
    detail: str,
    file: str,
    line: int,
    raw: bytes,
    kind: str | None = None,
    part: str | None = None,
) -> Record:
    within = {"part": part} if part else None
    return dead_letter(cast(Reason, reason), detail, kind, FileSource(file, line), raw, within)


def dead_letter(
    reason: Reason,
    detail: str,
    kind: str | None,
    source: Source,
    raw: bytes | None,
    within: Mapping[str, str] | None = None,
) -> Record:
    """Its id depends on the source alone, so a repeat has the same.

    `within` tells apart the letters of one record. It has `part` where a mapping refused and `raw`
    is the shop's record, or `event` where `raw` is one of the events that the mapping gave.
    """
    place = source._asdict() | dict(within or {})
    letter = DeadLetter(
        1,
        id=short_hash(encode(place)),
        reason=reason,
        detail=detail[:500],
        kind=kind,
        source=place,
        text=None if raw is None else raw[:1024].decode(errors="replace"),
        bytes=None if raw is None else b64encode(raw[:MAX_BYTES]).decode(),
        truncated=raw is not None and len(raw) > MAX_BYTES,
    )
    return None, encode(letter)
