"""When a process is healthy, and when it is ready. Each says why not, or None.

A process that is still starting is healthy, because every step of a start has its own time limit.
"""

from disa_client.liveness import STATUS_EVERY_S
from streams.messages.status import LearnerStatus, SinkStatus, WorkerStatus
from streams.settings import Settings

LatestStatus = WorkerStatus | LearnerStatus | SinkStatus | None
_JOIN_S = 30


def patience_s(settings: Settings) -> float:
    """Half of `stall_s`, so that a stall shows before the process gives up and exits."""
    return max(settings.stall_s / 2, 2 * STATUS_EVERY_S)


def stalled(status: LatestStatus, settings: Settings, now_ms: int) -> str | None:
    if status is None:
        return None
    moved_ms = status.progress_ms if isinstance(status, WorkerStatus) else status.ts
    still_s = (now_ms - moved_ms) / 1000
    joining_s = _JOIN_S + settings.session_timeout_s if status.state == "joining" else 0
    if still_s > patience_s(settings) + joining_s:
        return f"no progress for {still_s:.0f} s while {status.state}"
    return None


def unready(status: LatestStatus, settings: Settings, now_ms: int) -> str | None:
    if status is None:
        return "starting"
    if isinstance(status, SinkStatus) and status.state != "serving":
        return status.cause or status.state
    if status.state in ("joining", "recovering", "stopped"):
        return status.state
    return stalled(status, settings, now_ms)
