"""The `--since` option."""

import re
from datetime import datetime

from streams.errors import DisaError

_UNITS_MS = {"s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def since_ms(text: str, now_ms: int) -> int:
    """From "all", an age such as "10m", or an ISO 8601 time with a zone."""
    if text == "all":
        return 0
    if age := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?)([smhd])", text):
        return max(0, now_ms - round(float(age[1]) * _UNITS_MS[age[2]]))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None:
        raise DisaError(
            f"cannot read --since {text!r}: write an age (30s, 10m, 2h, 7d), "
            "a time with its zone (2025-03-01T12:00Z), or all"
        )
    return max(0, round(moment.timestamp() * 1000))
