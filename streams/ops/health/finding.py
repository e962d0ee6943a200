"""One thing that is wrong. A problem makes the deployment unhealthy; a warning does not."""

from typing import Literal

from msgspec import Struct

Kind = Literal[
    "lost",
    "near_retention",
    "retention_unwatched",
    "remade",
    "stalled",
    "skew",
    "all_refused",
    "no_default_plans",
    "unattributed",
    "behind",
    "gave_up",
    "kafka_silent",
]
"""Each of these has an alert rule of its own."""


class Finding(Struct, frozen=True, omit_defaults=True):
    level: Literal["problem", "warning"]
    text: str
    kind: Kind | None = None
    subject: str = ""
    """A topic, a partition or a cause."""
    amount: float = 1
    """Offsets, events or seconds, as the text says."""
