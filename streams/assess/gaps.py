"""What a log lacks for going live, each with its cure."""

from collections.abc import Iterator
from typing import NamedTuple

from streams.assess.tally import Tally
from streams.messages.money_warnings import COST_UNKNOWN, PRICE_TAKEN, WARNINGS, id_warnings
from streams.ops.monitor.comparison import FEWEST_USERS
from streams.terminal import first_few

_TOLERATED_SHARE = 0.05
_FEWEST_DAYS = 0.9
_NAMED = 3


class Gap(NamedTuple):
    text: str
    blocks: bool = True
    """Whether the experiment could not work until it is mended."""


def find_gaps(tally: Tally) -> list[Gap]:
    """Those that block come first."""
    gaps = [
        *_kinds(tally),
        *_length(tally),
        *map(Gap, id_warnings(tally.counts)),
        *_money(tally),
        *_others(tally),
    ]
    return sorted(gaps, key=lambda gap: not gap.blocks)


def _kinds(tally: Tally) -> Iterator[Gap]:
    cure = "Add them to the log, or name their word in --kinds."
    if not tally.impressions and not tally.refused_for_category:
        yield Gap(f"There are no impressions. {cure}")
    if not tally.purchases.count:
        yield Gap(f"There are no purchases. DISA needs all, with or without an ad. {cure}")
    if not tally.costs.count:
        yield Gap(f"There are no clicks, and no impression has a cost. {cure}")


def _length(tally: Tally) -> Iterator[Gap]:
    if not tally.purchases.count:
        return
    if tally.days < _FEWEST_DAYS or tally.purchases.count < FEWEST_USERS:
        held = f"{tally.purchases.count:,} purchases in {tally.days:.1f} days"
        yield Gap(f"The log is too short to go by, with {held}. Give a week or more.")


def _money(tally: Tally) -> Iterator[Gap]:
    costs, purchases = tally.costs, tally.purchases
    free = tally.counts[COST_UNKNOWN] if costs.total else costs.count
    if free:
        text = f"{free:,} clicks have no cost. Give each its cost, or each impression its bid."
        yield Gap(text, free > _TOLERATED_SHARE * costs.count)
    if unpriced := purchases.count - purchases.stated:
        text = f"{unpriced:,} purchases have no price. Give each its price, or its unit_price."
        yield Gap(text, unpriced > _TOLERATED_SHARE * purchases.count)
    said = (COST_UNKNOWN, PRICE_TAKEN) if unpriced else (COST_UNKNOWN,)
    for name, text in WARNINGS.items():
        if tally.counts[name] and name not in said:
            yield Gap(text.format(tally.counts[name]), blocks=False)
    if foreign := tally.refusals["currency"]:
        yield Gap(f"{foreign:,} events are in another currency. Set currency and exchange_rates.")


def _others(tally: Tally) -> Iterator[Gap]:
    cure = "Give each a category_id, or an item_id and a catalog."
    if ads := tally.refused_for_category:
        yield Gap(
            f"{ads:,} ads have no category. {cure}", ads > _TOLERATED_SHARE * tally.impressions
        )
    if sales := tally.uncategorised_purchases:
        blocks = sales > _TOLERATED_SHARE * tally.purchases.count
        yield Gap(f"{sales:,} purchases have no category. {cure}", blocks)
    if crowds := sorted(tally.crowds):
        named = first_few(list(map(repr, crowds)), _NAMED)
        text = f"These ids have far more traffic than a person has: {named}. They will get δ = 1."
        yield Gap(f"{text} If one is shared, give each of its shoppers an id.", blocks=False)
