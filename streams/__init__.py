"""DISA Streams: shoppers' hidden intent, inferred from Kafka topics, turned into ad actions."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streams.driver import Driver

__all__ = ["Driver"]


def __getattr__(name: str) -> object:
    """Imports `Driver` on first use, so that the client and the commands start without NumPy."""
    if name == "Driver":
        from streams.driver import Driver

        return Driver
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
