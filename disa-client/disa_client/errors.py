"""The error that a user can act on."""


class DisaError(Exception):
    """A problem with the settings, the input or the surroundings. Its text names the cause."""


class OutageError(DisaError):
    """Kafka does not answer. Unlike a wrong password, that may pass by itself."""
