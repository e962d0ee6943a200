"""A log of impressions as the `censored` recipe's episodes: what was seen, and under which plans.

A key that is restrained may go unseen for longer than the window, so its trajectories are joined.
The plans count as issued, whether or not each was applied: that is what issuing them brings about.
"""

from dataclasses import dataclass, replace

import numpy as np

from disa.arrays import Floats, Ints, first_rows, rows_of
from disa.plans import Choices, Layout
from disa.recipes.features import Features
from disa.recipes.funnel import responses
from disa.steps import Trajectories, same_delta

CUT, SEALED, GONE = range(3)
"""How an episode ends: nothing is known, or no impression came in the window, or none ever."""

MOST_STEPS = 40
_JOINED_WINDOWS = 4
"""A key that comes back later than this starts a new episode."""
_FOLLOWED_SHARE = 0.8
_MOST_WEIGHT = 4.0


@dataclass(frozen=True, kw_only=True, eq=False)
class Episodes:
    """`cells` [wait, bin, scenario] are the distinct waits: a plan, and then a default plan.

    `wait`, `gap`, `scenario` and `response` are per step, and the others per episode. `last_wait`
    follows the last step. `followed` says whether the ad system applies the plans at all.
    """

    cells: Choices
    followed: bool
    wait: Ints
    gap: Ints
    scenario: Ints
    response: Ints
    lengths: Ints
    last_wait: Ints
    ending: Ints
    weight: Floats

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, chosen: Ints) -> "Episodes":
        rows = rows_of(self.lengths, chosen)
        per_step = {n: getattr(self, n)[rows] for n in ("wait", "gap", "scenario", "response")}
        others = ("lengths", "last_wait", "ending", "weight")
        return replace(self, **per_step, **{name: getattr(self, name)[chosen] for name in others})


def by_key(data: Trajectories) -> Trajectories:
    """All of a key's trajectories under its first one's id, so that no split parts them."""
    order = np.lexsort((data.ts_ms[first_rows(data.lengths)], data.keys))
    keys, firsts = np.unique(data.keys[order], return_index=True)
    return replace(data, id_hash=data.id_hash[order[firsts]][keys.searchsorted(data.keys)])


def build_episodes(features: Features, data: Trajectories) -> Episodes:
    window_ms = features.bounds_ms[-1]
    data = _sealed(data, window_ms)
    data = data.take(np.lexsort((data.ts_ms[first_rows(data.lengths)], data.keys)))
    firsts, lasts = first_rows(data.lengths), data.lengths.cumsum() - 1
    starts_ms, ends_ms = data.ts_ms[firsts], data.ts_ms[lasts]
    # Only where a return would be in the log is one joined, and its absence believed.
    watched = ends_ms + _JOINED_WINDOWS * window_ms <= ends_ms.max()
    reach_ms = np.where(watched, _JOINED_WINDOWS * window_ms, window_ms)
    joins = (data.keys[1:] == data.keys[:-1]) & (starts_ms[1:] - ends_ms[:-1] <= reach_ms[:-1])
    heads, tails = np.flatnonzero(np.append(True, ~joins)), np.flatnonzero(np.append(~joins, True))

    plans, issued, default, followed = _plans(features, data)
    pairs = np.concatenate([np.roll(issued, 1), issued]) * len(plans) + np.tile(default, 2)
    distinct, waits = np.unique(pairs, return_inverse=True)
    plan, fallback = np.divmod(distinct, len(plans))
    gap = np.searchsorted(features.bounds_ms, np.diff(data.ts_ms, prepend=0), side="right")
    gap[firsts[heads]] = len(features.bounds_ms)

    whole = lasts[tails] - firsts[heads] + 1
    lengths = np.minimum(whole, MOST_STEPS)
    rows = np.repeat(firsts[heads] - first_rows(lengths), lengths) + np.arange(lengths.sum())
    ending = np.where(watched[tails], GONE, SEALED)
    return Episodes(
        cells=np.concatenate([plans[plan], plans[fallback, :1]], axis=1),
        followed=followed,
        wait=waits[rows],
        gap=gap[rows],
        scenario=features.scenario_codes(data)[rows],
        response=responses(data)[rows],
        lengths=lengths,
        last_wait=waits[len(gap) + lasts[tails]],
        ending=np.where((whole > lengths) | data.capped[tails], CUT, ending),
        weight=_truncation_weights(starts_ms, ends_ms)[heads],
    )


def _sealed(data: Trajectories, window_ms: int) -> Trajectories:
    """Without the last window, in which a replay seals trajectories that the log's end cut off."""
    ends_ms = data.ts_ms[data.lengths.cumsum() - 1]
    early = ends_ms <= ends_ms.max() - window_ms
    return data.take(early) if early.mean() >= 0.5 else data


def _truncation_weights(starts_ms: Ints, ends_ms: Ints) -> Floats:
    """Makes up for the trajectories that are still open, which are the long ones.

    One is in the log if it ends within the log's span. With keys arriving evenly, the chance of
    that is the share of starting times from which its duration would fit.
    """
    durations, span = ends_ms - starts_ms, starts_ms.max() - starts_ms.min()
    earliest = np.maximum(starts_ms.min(), ends_ms.min() - durations)
    room = np.minimum(starts_ms.max(), ends_ms.max() - durations) - earliest
    if not span or not room.max():
        return np.ones(len(room))
    weights: Floats = 1 / np.maximum(room / room.max(), 1 / _MOST_WEIGHT)
    weights /= weights.mean()
    return weights


def _plans(features: Features, data: Trajectories) -> tuple[Choices, Ints, Ints, bool]:
    """Plans [plan, gap, scenario]; by step, the one issued and the default; and if they count.

    An ad server may read an action's single δ and not its plan. If it reads neither, δ was 1.
    """
    layout, firsts = features.layout, first_rows(data.lengths)
    for view in (data, replace(data, next_plan=None)):
        (in_force, plans), issued = view.plans_in_force(), view.plans_issued()[0]
        cells = np.array([plan.on(layout).T for plan in plans])
        gap = np.searchsorted(layout.gap_edges_ms, np.diff(data.ts_ms, prepend=0), side="right")
        gap[firsts] = 0
        if _are_applied(layout, cells[in_force, gap, features.scenario_codes(data)], data):
            return cells, issued, np.repeat(in_force[firsts], data.lengths), True
    nothing = np.zeros(len(data.ts_ms), np.int64)
    return (
        np.full((1, *layout.shape[::-1]), layout.nearest((1.0,)), np.uint8),
        nothing,
        nothing,
        False,
    )


def _are_applied(layout: Layout, planned: Choices, data: Trajectories) -> bool:
    """Whether the δ other than 1 that the impressions report are ours."""
    telling = data.delta != 1
    ours = same_delta(data.delta[telling], np.take(layout.deltas, planned[telling]))
    return bool(ours.sum() >= max(_FOLLOWED_SHARE * len(ours), 1))
