"""Where `send` and `resend` may write events in the flat form."""

from collections.abc import Iterable

from streams.errors import DisaError
from streams.settings import Settings


def require_flat(settings: Settings, roles: Iterable[str]) -> None:
    """A source's topic is the shop's, in the shop's own form: nothing is ever written to it."""
    for role in roles:
        if (topic := settings.topic(role)) in settings.source_topics:
            raise DisaError(
                f"{role} cannot be sent to {topic}, which a [[source]] reads in another form; "
                f"that needs a deployment whose topic_{role} names a topic of its own"
            )
