"""Brings an event's amounts into the deployment's currency."""

from collections.abc import Mapping
from decimal import Decimal

from streams.messages.inputs import MAX_AMOUNT, Event, Refusal


class Exchange:
    def __init__(self, currency: str | None, rates: Mapping[str, float]) -> None:
        self.currency = currency
        """Unless it is set, the first code that has no rate."""
        self._rates = {code: Decimal(repr(rate)) for code, rate in rates.items()}

    def rate(self, event: Event) -> Decimal | None:
        """None for the deployment's own currency, whose code it takes off the event."""
        if event.currency in self._rates and event.currency != self.currency:
            return self._rates[event.currency]
        self.currency = self.currency or event.currency
        if event.currency != self.currency:
            raise Refusal(
                "currency",
                f"its amounts are in {event.currency}, and the deployment's in {self.currency}; "
                f"add {event.currency} to the setting exchange_rates, or correct currency",
            )
        event.currency = None
        return None


def convert(event: Event, rate: Decimal) -> None:
    """In decimal, so that 100 at 0.087 are 8.7."""

    def converted(amount: float | None) -> float | None:
        return amount and min(float(Decimal(repr(amount)) * rate), MAX_AMOUNT)

    event.amount = converted(event.amount)
    for ad in event.ads:
        ad.bid, ad.price = converted(ad.bid), converted(ad.price)
