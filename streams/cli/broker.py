"""`disa broker`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from streams import settings
from streams.cli.options import Config


def broker(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port, on 127.0.0.1.")] = 9092,
    directory: Annotated[
        Path, typer.Option("--dir", help="The folder for Kafka's data and its log.")
    ] = Path("disa-kafka"),
    config: Config = None,
) -> None:
    """Run Apache Kafka on this machine until stopped. The first use fetches it."""
    from streams.broker import LocalBroker

    settings.load(config)
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalBroker(directory, port) as kafka:
        typer.echo(f"Kafka is ready on {kafka.address}, with its data in {kafka.directory}")
        kafka.wait()
