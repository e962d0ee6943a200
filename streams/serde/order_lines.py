"""What an order's lines need to know of each other. A line is an event's fields, as mapped."""

from collections import Counter
from decimal import Decimal
from typing import Any

Line = dict[str, Any]


def name_lines(lines: dict[int, Line]) -> None:
    """`lines` are by position. That names one with no `line_id`, but its item tells it apart.

    So an order that is sent again, with its lines in another order, is still the same order.
    """
    occurrences: Counter[str] = Counter()
    for position, line in lines.items():
        if line.get("line_id") is None:
            line["line_id"] = position
            if (item := line.get("item_id")) is not None:
                occurrences[f"{item}"] += 1
                line["occurrence"] = occurrences[f"{item}"]


def scale_to_total(lines: list[Line], total: float) -> None:
    """Gives each line its part of the total, by its amount or, if none has one, its quantity."""
    weights = [_amount(line) for line in lines]
    if sum(weights) == Decimal(repr(total)) and all(weights):
        return
    if not sum(weights):
        weights = [abs(Decimal(repr(line.get("quantity") or 1))) for line in lines]
    whole = sum(weights)
    for line, weight in zip(lines, weights, strict=True):
        line["price"] = float(Decimal(repr(total)) * weight / whole)
        line.pop("unit_price", None)
        line.pop("quantity", None)


def _amount(line: Line) -> Decimal:
    if "price" in line:
        return Decimal(repr(line["price"]))
    return Decimal(repr(line.get("unit_price", 0))) * Decimal(repr(line.get("quantity", 1)))
