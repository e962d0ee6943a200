"""What a click costs once δ has reordered an auction.

δ changes the order, and never a bid, so no price is worked out from a δ. Under a second price, the
next ad's boosted score could charge more than the bid, and dividing by the winner's own boost
would charge a fraction of what the slot is worth.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from disa_client.errors import DisaError

Auction = Literal["first-price", "second-price"]


def click_prices(
    ranked: Sequence[Mapping[str, Any]], auction: Auction = "second-price", reserve: float = 0.0
) -> list[float | None]:
    """For each ad, in the order that `rank` gave. None means a bid under the reserve: drop it.

    Under a first price an ad pays its bid. Under a second price it pays the least bid with which
    it would have matched, without any δ, the best ad that ranks below it. That is never more than
    its bid, and never less than the reserve.
    """
    if auction not in get_args(Auction):
        raise DisaError(f"the auction is first-price or second-price, and not {auction!r}")
    if not reserve >= 0:
        raise DisaError(f"the reserve must be 0 or more, and not {reserve!r}")
    prices: list[float | None] = []
    best_below = 0.0
    for ad in reversed(ranked):
        bid, pctr = float(ad.get("bid") or 0), float(1 if ad.get("pctr") is None else ad["pctr"])
        if bid < reserve:
            prices.append(None)
            continue
        if auction == "first-price" or best_below > pctr * bid:
            prices.append(bid)
        else:
            prices.append(min(bid, max(reserve, best_below and best_below / pctr)))
        best_below = max(best_below, pctr * bid)
    return prices[::-1]
