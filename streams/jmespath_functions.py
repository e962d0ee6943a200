"""JMESPath's functions, and one that amounts need: the language cannot subtract."""

from decimal import Decimal

from jmespath import functions


class Functions(functions.Functions):
    @functions.signature({"types": ["number", "string", "null"], "variadic": True})
    def _func_minus(self, first: float | str | None, *others: float | str | None) -> float | None:
        """The first less the others, in decimal. A missing first gives null, and any other is 0."""
        if first in (None, ""):
            return None
        return float(Decimal(str(first)) - sum(Decimal(str(each or 0)) for each in others))
