"""The counts that say where money may be wrong, each with its cure."""

from collections.abc import Mapping

DIFFERING = "money:differing_duplicates"
PRICE_TAKEN = "money:price_from_impression"
QUANTITY_UNUSED = "money:quantity_not_applied"

WARNINGS = {
    DIFFERING: (
        "{:,} duplicate(s) differed from the first in item or money, and were not counted. "
        "If they are lines of one order, give each its line_id."
    ),
    PRICE_TAKEN: (
        "{:,} purchase(s) stated no price, and took the impression's. "
        "To count what was paid, give price or unit_price."
    ),
    QUANTITY_UNUSED: (
        "{:,} purchase(s) or refund(s) had a quantity that was not applied. "
        "It multiplies only unit_price: if the price is that of one unit, give it under that name."
    ),
}


def money_warnings(totals: Mapping[str, int]) -> list[str]:
    return [text.format(totals[name]) for name, text in WARNINGS.items() if totals.get(name)]
