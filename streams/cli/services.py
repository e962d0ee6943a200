"""`disa run`, `disa worker`, `disa learner` and `disa sink`."""

import os
import signal
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streams.cli.ops import DASHBOARD_PORT
from streams.cli.options import Broker, Config, DataDir, FixedModel, HttpPortOption, LogFormatOption
from streams.process.service import run_service, start_logging
from streams.settings import Settings, load

if TYPE_CHECKING:
    from streams.learner.service import Learner
    from streams.ops.telemetry.metrics import Role
    from streams.sink.service import Sink
    from streams.worker.service import Worker


def run(
    local: Annotated[
        bool, typer.Option("--local", help="Start Kafka too, on this machine.")
    ] = False,
    data_dir: DataDir = Path("disa-run"),
    port: Annotated[int | None, typer.Option(help="The dashboard's: 8050 unless told.")] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Run a whole small deployment: worker, learner, dashboard, and the sink if Redis is set."""
    from streams.run import run_deployment

    settings = load(config, broker=broker, http_port=port)
    with suppress(KeyboardInterrupt):
        port = settings.http_port or DASHBOARD_PORT
        run_deployment(settings, data_dir, port, typer.echo, local=local)


def worker(
    data_dir: DataDir = Path("disa-worker"),
    model: FixedModel = None,
    http_port: HttpPortOption = None,
    log_format: LogFormatOption = None,
    broker: Broker = None,
    config: Config = None,
    bounded: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Turn events into actions, rewards and trajectories. Start more workers to scale out."""
    _stop_at_once()
    from streams.models.files import read_model, settings_for
    from streams.worker.service import Worker

    settings = load(config, broker=broker, http_port=http_port, log_format=log_format)
    start_logging(settings)
    fixed = None if model is None else read_model(model)
    if fixed is not None:
        settings = settings_for(fixed, settings)
    run_service(_observed("worker", Worker(settings, data_dir, fixed, bounded=bounded), settings))


def learner(
    data_dir: DataDir = Path("disa-learner"),
    http_port: HttpPortOption = None,
    log_format: LogFormatOption = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Learn from the trajectory topic, and publish models. Run one."""
    _stop_at_once()
    from streams.learner.service import Learner

    settings = load(config, broker=broker, http_port=http_port, log_format=log_format)
    start_logging(settings)
    run_service(_observed("learner", Learner(settings, data_dir), settings))


def sink(
    redis: Annotated[
        str | None, typer.Option(metavar="URL", help="redis://HOST:PORT/DB, or rediss:// for TLS.")
    ] = None,
    http_port: HttpPortOption = None,
    log_format: LogFormatOption = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Keep the actions in Redis or Valkey, for ad servers. Several sinks share the work."""
    _stop_at_once()
    from streams.sink.service import Sink

    flags = {"http_port": http_port, "log_format": log_format, "redis_url": redis}
    settings = load(config, broker=broker, **flags)
    start_logging(settings)
    run_service(_observed("sink", Sink(settings), settings))


def _stop_at_once() -> None:
    """Until the service listens for signals itself, it has nothing to finish."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(0))


async def _observed(role: "Role", service: "Worker | Learner | Sink", settings: Settings) -> None:
    if settings.http_port is not None:
        from streams.ops.telemetry.endpoints import serve, service_routes

        serve(service_routes(role, lambda: service.status, settings), settings)
    await service.run()
