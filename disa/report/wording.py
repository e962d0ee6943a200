"""Numbers and the model's terms, as the page writes them."""

import math
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from disa.model import Model

_UNITS_MS = (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000))
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_AD_QUANTITIES = {"price": "Price", "bid": "Bid", "pctr": "pCTR", "pcvr": "pCVR"}
_TOTALS = {"impressions": "Ads seen", "clicks": "Clicks", "pcvr": "Summed pCVR"}


def percent(share: float | None) -> str:
    """Small shares keep two digits, and only 0 and 1 are written as 0% and 100%."""
    if share is None:
        return "–"
    if 0 < share < 0.0001:
        return "<0.01%"
    if 0.995 <= share < 1 - 1e-9:
        return ">99%"
    digits = 0 if share == 0 or share >= 0.0995 else 1 if share >= 0.00995 else 2
    return f"{share:.{digits}%}"


def amount(value: float, digits: int = 2) -> str:
    return f"{value:z,.{digits}f}".replace("-", "−")


def level(value: float) -> str:
    """At least two significant digits."""
    magnitude = math.floor(math.log10(abs(value))) if value else 0
    return amount(value, min(max(2, 1 - magnitude), 4))


def duration(span_ms: float) -> str:
    unit, size_ms = next((each for each in _UNITS_MS if span_ms >= each[1]), _UNITS_MS[-1])
    return f"{round(span_ms / size_ms, 1 if span_ms >= 1000 else 3):g} {unit}"


def moment(ts_ms: int) -> str:
    try:
        return f"{_EPOCH + timedelta(milliseconds=int(ts_ms)):%Y-%m-%d %H:%M} UTC"
    except OverflowError:
        return f"{ts_ms} ms"


def gap_labels(model: Model) -> list[str]:
    edges = [duration(edge) for edge in model.gap_edges_ms]
    if not edges:
        return ["at any time"]
    between = [f"in {low} to {high}" for low, high in pairwise(edges)]
    return [f"within {edges[0]}", *between, f"after {edges[-1]} or more"]


def feature_label(name: str) -> str:
    """One of the `paper` recipe's binned features."""
    kind, colon, scenario = name.partition(":")
    if colon:
        return f"{_TOTALS[kind]} so far in {scenario}"
    quantity, _, statistic = name.partition("_")
    return f"{_AD_QUANTITIES[quantity]} of the candidates, {statistic}"


def action(delta: float) -> str:
    if delta == 1:
        return "leave alone"
    return f"{'boost' if delta > 1 else 'restrain'} ×{delta:g}"


def input_labels(model: Model) -> list[str]:
    """What each transition table is conditioned on."""
    if model.responses is None:
        return [f"δ = {delta:g}" for delta in model.features.input_deltas]
    if model.infers_lost_auctions:
        shown = ["The ad was ignored", "The ad was clicked", "The item was bought"]
        return ["No ad was shown", *shown]
    return ["No ad was shown", "The ad was shown"]
