"""The errors that a user can act on."""

NEW_DEPLOYMENT = (
    "start a new deployment beside this one with its own group and disa.* topics "
    "(docs/guarantees.md, Changing settings)"
)


class DisaError(Exception):
    """A problem with the settings, the input or the surroundings. Its text names the cause."""


class BrokerError(DisaError):
    """The local broker cannot be fetched, started or kept running."""
