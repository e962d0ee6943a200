"""The newest action of each key. A key without one has the default plan, or else δ = 1."""

import logging
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, MsgspecError, Raw, Struct, json

from streams.errors import DisaError
from streams.messages.arms import ramp_limit
from streams.messages.control import ControlState
from streams.messages.default_plan import DefaultPlan

log = logging.getLogger(__name__)

_Delta = Annotated[float, Meta(gt=0)]
_Plan = dict[str, tuple[_Delta, ...]]
_UNREADABLE = (MsgspecError, ValueError, RecursionError)


class Choice(NamedTuple):
    """What to apply, and to report back as `delta` and `action_id`."""

    delta: float
    action_id: str | None


class _Action(Struct, gc=False):
    v: Literal[1]
    id: str
    ts: int
    expires_at: int
    gap_edges_ms: tuple[int, ...]
    plan: Raw
    ramp_bucket: int = 0


class _Entry(Struct, gc=False):
    id: str
    ts: int
    expires_at: int
    ramp_bucket: int
    table: tuple[tuple[int, ...], _Plan]


_NOTHING = Choice(1.0, None)
_decode_action = json.Decoder(_Action).decode
_decode_key = json.Decoder(tuple[str, str]).decode


@lru_cache(maxsize=10_000)
def _table(edges: tuple[int, ...], plan_json: bytes) -> tuple[tuple[int, ...], _Plan]:
    """Few plans are distinct, so keys share them."""
    plan = json.decode(plan_json, type=_Plan)
    if any(len(row) != len(edges) + 1 for row in plan.values()) or list(edges) != sorted(edges):
        raise ValueError("the plan does not fit gap_edges_ms")
    return edges, plan


class ActionCache:
    """Feed it from your own consumer, or use `Client`. One thread may feed while others read."""

    def __init__(self, mode: str = "live", ramp: float = 100) -> None:
        """`mode` and `ramp` hold unless the control topic says otherwise."""
        self.invalid = 0
        """Action messages that could not be used."""
        self._entries: OrderedDict[tuple[str, str], _Entry] = OrderedDict()
        self._control = ControlState()
        self._defaults: dict[str, Any] = {"mode": mode, "ramp": ramp}
        self._obey()

    def __len__(self) -> int:
        return len(self._entries)

    def put_action(self, key: bytes | None, value: bytes | None) -> None:
        """Takes a record of the action topic. A bad one still ends the key's older action."""
        name = entry = None
        try:
            name = _decode_key(key or b"")
            if value is not None:
                action = _decode_action(value)
                table = _table(action.gap_edges_ms, bytes(action.plan))
                entry = _Entry(action.id, action.ts, action.expires_at, action.ramp_bucket, table)
        except _UNREADABLE:
            self.invalid += 1
        if name is not None and entry is not None:
            self._entries[name] = entry
            self._entries.move_to_end(name)
        elif name is not None:
            self._entries.pop(name, None)

    def put_control(self, key: bytes | None, value: bytes | None) -> None:
        """Takes a record of the control topic. It acts on the actions already cached."""
        try:
            self._control.take(key, value)
        except DisaError as error:
            log.error("%s", error)
        self._obey()

    def _obey(self) -> None:
        in_force = self._defaults | self._control.overrides
        self._served_below = ramp_limit(in_force["ramp"]) if in_force["mode"] == "live" else 0
        self._default_plan: DefaultPlan | None = self._control.get("default_plan")

    def expire(self, now_ms: int) -> None:
        """Frees the oldest entries, as far as they have expired."""
        entries = self._entries
        while entries and next(iter(entries.values())).expires_at < now_ms:
            entries.popitem(last=False)

    def lookup(
        self, user_id: str | int, category_id: str | int, scenario: str | int, now_ms: int
    ) -> Choice:
        entry = self._entries.get((str(user_id), str(category_id)))
        if entry is None or now_ms > entry.expires_at:
            return self._by_default(str(user_id), str(scenario))
        edges, plan = entry.table
        row = plan.get(str(scenario)) or plan.get("*")
        if row is None or entry.ramp_bucket >= self._served_below or not self._trusted():
            return Choice(1.0, entry.id)
        return Choice(row[bisect_right(edges, now_ms - entry.ts)], entry.id)

    def _by_default(self, user_id: str, scenario: str) -> Choice:
        if (published := self._default_plan) is None:
            return _NOTHING
        default, ramp_bucket = published.of(user_id)
        if default is None or ramp_bucket >= self._served_below or not self._trusted():
            return _NOTHING
        return Choice(default.plan.get(scenario, default.plan["*"]), default.id)

    def rank(
        self,
        user_id: str | int,
        candidates: Iterable[Mapping[str, Any]],
        scenario: str | int,
        now_ms: int,
    ) -> list[dict[str, Any]]:
        """Copies of the candidates with `delta` and `action_id`, best pCTR × bid × δ first.

        A missing `pctr` counts as 1 and a missing `bid` as 0. Ties keep their order.
        """
        choices: dict[str, Choice] = {}  # one look-up a category, so that its ads agree
        ads = []
        for candidate in candidates:
            category = str(candidate["category_id"])
            if category not in choices:
                choices[category] = self.lookup(user_id, category, scenario, now_ms)
            ads.append({**candidate, **choices[category]._asdict()})
        return sorted(ads, key=_rank_score, reverse=True)

    def _trusted(self) -> bool:
        return True


def _rank_score(ad: dict[str, Any]) -> float:
    pctr = ad.get("pctr")
    return float((1.0 if pctr is None else pctr) * (ad.get("bid") or 0.0) * ad["delta"])
