"""The HTTP routes of a worker, the learner or a sink."""

import logging
from collections.abc import Callable, Iterable

from disa_client.wall_clock import now_ms
from streams.messages.status import SinkStatus, WorkerStatus
from streams.ops.telemetry.http import Response, Routes, Server, verdict
from streams.ops.telemetry.metrics import CONTENT_TYPE, Role, Sample, exposition
from streams.ops.telemetry.probes import LatestStatus, stalled, unready
from streams.ops.telemetry.samples import learner_samples, sink_samples, worker_samples
from streams.settings import Settings

log = logging.getLogger(__name__)


def service_routes(role: Role, status: Callable[[], LatestStatus], settings: Settings) -> Routes:
    return {
        "/metrics": lambda: Response(exposition(role, _samples(status())), CONTENT_TYPE),
        "/healthz": lambda: verdict(stalled(status(), settings, now_ms())),
        "/readyz": lambda: verdict(unready(status(), settings, now_ms())),
    }


def serve(routes: Routes, settings: Settings, default_port: int = 0) -> None:
    """Serves them for as long as the process lives."""
    port = default_port if settings.http_port is None else settings.http_port
    log.info("serving %s", Server(settings.http_host, port, routes).url)


def _samples(status: LatestStatus) -> Iterable[Sample]:
    if isinstance(status, WorkerStatus):
        return worker_samples(status, now_ms())
    if isinstance(status, SinkStatus):
        return sink_samples(status)
    return learner_samples(status) if status else ()
