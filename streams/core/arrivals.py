"""An event as the engine takes it."""

from streams.messages.inputs import Event
from streams.messages.outputs import Source

Arrival = tuple[Event, bytes | None, Source | tuple[int, int]]
"""An event, its bytes, and where it came from; a bare pair is an input partition and an offset."""


def in_order(arrivals: list[Arrival]) -> list[Arrival]:
    """A stable sort by time saves reordering steps. Of duplicates, the earliest comes first."""
    return sorted(arrivals, key=lambda arrival: (arrival[0].ts, arrival[0].kind))
