"""Tells a broken feed from a changing market: have the data changed beyond belief?

The sample slides, so a dead feed would only thin it, a little in each round. Hence each tenth of
it, by time, is judged too. A tenth says less, and so must be further off.
"""

from collections.abc import Iterator

import msgspec
import numpy as np

from disa.steps import Trajectories

Traffic = dict[str, float]

_COUNTED = {
    "clicks": "clicks",
    "purchases": "purchases",
    "cost": "clicks with a cost",
    "revenue": "purchases with revenue",
    "price": "prices above 0",
}
_SIZED = {"cost": "a click's cost", "revenue": "a purchase's revenue"}
_WHOLE_FACTOR, _PART_FACTOR = 4.0, 10.0
_PARTS = 10
_FEWEST_EVENTS = 30
_ERRORS = 3.0
_NEW_WEIGHT = 0.1


def usual_traffic(noted: object) -> Traffic:
    """What a model's `info`, which is free JSON, notes of the traffic that it knows."""
    try:
        return msgspec.convert(noted, Traffic)
    except msgspec.ValidationError:
        return {}


def measure_traffic(data: Trajectories, usual: Traffic | None = None) -> Traffic:
    """Events per impression and their typical money, or `usual` moved a little towards those."""
    found = {name: np.count_nonzero(getattr(data, name)) / _shown(data) for name in _COUNTED}
    for name in _SIZED:
        if len(amounts := (column := getattr(data, name))[column > 0]) >= _FEWEST_EVENTS:
            found[f"typical_{name}"] = np.exp(np.log(amounts).mean())
    return (usual or {}) | {
        name: float(now + (1 - _NEW_WEIGHT) * (((usual or {}).get(name) or now) - now))
        for name, now in found.items()
    }


def drift(usual: Traffic, data: Trajectories) -> str | None:
    """A clause that says what has changed beyond belief."""
    usual = usual or measure_traffic(data)
    by_end = np.argsort(data.ts_ms[data.lengths.cumsum() - 1], kind="stable")
    for change in _changes(usual, data, _WHOLE_FACTOR):
        return change
    for part in reversed(np.array_split(by_end, _PARTS)):
        for change in _changes(usual, data.take(part), _PART_FACTOR):
            return f"in a tenth of them, {change}"
    return None


def _changes(usual: Traffic, data: Trajectories, factor: float) -> Iterator[str]:
    found, shown = measure_traffic(data), _shown(data)
    for name, events in _COUNTED.items():
        expected, seen = usual.get(name, 0) * shown, found[name] * shown
        beyond_chance = seen < expected / 2 - _ERRORS * np.sqrt(max(expected, 0) / 2)
        if expected >= _FEWEST_EVENTS and seen < expected / factor and beyond_chance:
            yield f"{shown:,} impressions have {seen:,.0f} {events}, where {expected:,.0f} is usual"
    for name, amount in _SIZED.items():
        before, now = usual.get(f"typical_{name}"), found.get(f"typical_{name}")
        if before and now and not 1 / _PART_FACTOR < now / before < _PART_FACTOR:
            yield f"{amount} is typically {now:.3g}, where {before:.3g} is usual"


def _shown(data: Trajectories) -> int:
    return max(int(data.shown.sum()), 1)
