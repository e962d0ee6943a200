"""What goes wrong with the local broker."""

from streams.errors import DisaError


class BrokerError(DisaError):
    """The local broker cannot be fetched, started or kept running."""
