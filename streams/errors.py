"""The errors that a user can act on."""

from disa_client.errors import DisaError

__all__ = ["NEW_DEPLOYMENT", "BrokerError", "DisaError"]

NEW_DEPLOYMENT = (
    "start a new deployment beside this one with its own group and disa.* topics "
    "(docs/guarantees.md, Changing settings)"
)


class BrokerError(DisaError):
    """The local broker cannot be fetched, started or kept running."""


class Bug(DisaError):
    """An exception that nothing foresaw. It counts as a death at whatever was in hand."""
