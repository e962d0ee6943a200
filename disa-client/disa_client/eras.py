"""Which leader wrote which stretch of a partition's log."""

from typing import NamedTuple


class Era(NamedTuple):
    """From `start` on, the log holds what the leader of this epoch wrote."""

    epoch: int
    start: int
    cut_ms: int = 0
    """If the log was found to have been cut back to `start`: when."""
