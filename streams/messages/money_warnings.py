"""The counts that say where money may be wrong, each with its cure."""

from collections.abc import Mapping

CONFLICT = "money:differing_duplicates"
PRICE_TAKEN = "money:price_from_impression"
QUANTITY_UNUSED = "money:quantity_not_applied"
COST_UNKNOWN = "money:cost_unknown"
WITHOUT_USER = "money:no_user"
UNREADABLE_FIELD = "money:unreadable_field"
FOREIGN = "refused:currency"

WARNINGS = {
    CONFLICT: (
        "{:,} record(s) repeated an id with another amount, and are dead letters (conflict). "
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
    COST_UNKNOWN: (
        "{:,} click(s) have no known cost, and count as free. "
        "Give each click its cost, or each impression its bid."
    ),
    WITHOUT_USER: (
        "{:,} click(s), purchase(s) or refund(s) had no user, and count in neither arm. "
        "Give them the user_id that the ad server looks δ up with."
    ),
    UNREADABLE_FIELD: (
        "{:,} event(s) had an optional field that could not be read, and was taken as absent. "
        "Check their types against docs/schemas."
    ),
}

BUYERS, UNSEEN_BUYERS = "buyers:checked", "buyers:unseen"
"""Of a sample of the purchases: all, and those whose user had lately been shown no ad at all."""
UNKNOWN_AD = "buyers:unknown_impression"
"""Purchases that name an impression which their user was not shown."""

_FEWEST_BUYERS, _HARDLY_ANY = 20, 0.05
_FEWEST_UNKNOWN, _MANY_UNKNOWN = 5, 0.2
_SAME_ID = (
    "user_id must be the id that the ad server looks δ up with, on orders too, or they land in a "
    "random arm. That is usually the cookie's or the device's; give the account as customer_id."
)


def money_warnings(totals: Mapping[str, int]) -> list[str]:
    counted = [text.format(totals[name]) for name, text in WARNINGS.items() if totals.get(name)]
    return counted + id_warnings(totals)


def id_warnings(totals: Mapping[str, int]) -> list[str]:
    """Whether orders seem to come under other ids than ads do."""
    buyers, unknown = totals.get(BUYERS, 0), totals.get(UNKNOWN_AD, 0)
    seen = buyers - totals.get(UNSEEN_BUYERS, 0)
    if buyers >= _FEWEST_BUYERS and seen < _HARDLY_ANY * buyers:
        found = f"only {seen:,} of {buyers:,} buyers had been shown an ad"
        return [f"Buyers' ids and viewers' ids hardly overlap: {found}. {_SAME_ID}"]
    purchases = totals.get("attributed:purchase", 0) + totals.get("unattributed:purchase", 0)
    if unknown >= max(_FEWEST_UNKNOWN, _MANY_UNKNOWN * purchases):
        return [f"{unknown:,} purchases name an impression that their user never saw. {_SAME_ID}"]
    return []
