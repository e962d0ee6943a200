"""What can be wrong with a log: all of it, or one row."""

from streams.errors import DisaError


class LogError(DisaError):
    """A whole file, or the options for reading it, cannot be used as they are."""


class BadRow(Exception):
    """One row cannot be read. It becomes a refusal, and the run goes on."""

    def __init__(self, detail: str, reason: str = "malformed") -> None:
        super().__init__(detail)
        self.detail = detail
        self.reason = reason


class Ambiguous(Exception):
    """A cell has two readings, and only an option can say which one its file means."""


def quoted(text: str) -> str:
    """Return a file's text in a form that is short, and safe to print."""
    return repr(text if len(text) <= 60 else f"{text[:60]}…")
