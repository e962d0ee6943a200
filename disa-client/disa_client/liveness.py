"""Whether the workers stand behind the actions that they have published.

One live worker is not enough. The keys of a partition that nobody runs keep their old actions
through a rollback, and so do those of a partition that is still replacing them.
"""

from typing import Literal

from msgspec import MsgspecError, Struct, json

from disa_client.settings import Mode

STATUS_EVERY_S = 2.0
MAX_SILENCE_S = 30.0
"""After this long without the workers, a client serves δ = 1 unless it is told otherwise."""


class _Partition(Struct):
    partition: int
    recovered: bool = False
    reissuing: bool = False
    untried: bool = False


class _WorkerStatus(Struct):
    """As much of a worker's status message as a client needs."""

    role: Literal["worker"]
    v: Literal[1]
    ts: int
    state: str
    progress_ms: int
    mode: Mode
    ramp: float
    partitions: list[_Partition]
    table_partitions: int = 0


_decode = json.Decoder(_WorkerStatus).decode


class Liveness:
    def __init__(self) -> None:
        self.heard_ms = 0
        """When any worker last reported."""
        self.sound_ms = 0
        """Since then, every partition has been reported as run, with no action left to replace."""
        self.preparing = False
        """Does the last report come from a worker that is not that far yet?"""
        self.mode: Mode = "shadow"
        self.ramp = 0.0
        """Both as the last report has them."""
        self._sound_ms: dict[int, int] = {}

    def take(self, value: bytes | None, now_ms: int) -> None:
        """Takes a record of the status topic."""
        try:
            status = _decode(value or b"")
        except (MsgspecError, UnicodeError, RecursionError):
            return  # another role's
        self.mode, self.ramp = status.mode, status.ramp
        self.heard_ms = max(self.heard_ms, min(status.ts, now_ms))
        moved_ms = min(status.ts, status.progress_ms, now_ms)
        recovered = [p for p in status.partitions if p.recovered]
        sound = [p.partition for p in recovered if not (p.reissuing or p.untried)]
        for number in sound:
            self._sound_ms[number] = max(self._sound_ms.get(number, 0), moved_ms)
        self.preparing = status.state == "joining" or len(sound) < len(status.partitions)
        count = status.table_partitions or max(self._sound_ms, default=0) + 1
        whole = len(self._sound_ms) >= count
        self.sound_ms = min(self._sound_ms.get(n, 0) for n in range(count)) if whole else 0
