"""`disa broker`."""

import signal
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from streams import settings
from streams.cli.options import Config


def broker(
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="The first node's port, on 127.0.0.1.")
    ] = 9092,
    directory: Annotated[
        Path, typer.Option("--dir", help="The folder for Kafka's data and its log.")
    ] = Path("disa-kafka"),
    config: Config = None,
    nodes: Annotated[int, typer.Option(min=1, max=5, help="How many nodes to run.")] = 1,
    other_port: Annotated[
        list[int] | None,
        typer.Option(min=1, max=65535, help="Once for each further node; else the next ports."),
    ] = None,
    controller_port: Annotated[
        list[int] | None,
        typer.Option(min=1, max=65535, help="Once for each node; else free ports."),
    ] = None,
) -> None:
    """Run Apache Kafka on this machine until stopped. The first use fetches it."""
    from streams.broker import LocalBroker
    from streams.broker.cluster import LocalCluster

    settings.load(config)
    ports = [port, *(other_port or range(port + 1, port + nodes))]
    cluster = LocalCluster(directory, nodes, ports, controller_port or ())
    alone = LocalBroker(directory, port)
    alone.controller_port = cluster.nodes[0].controller_port
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    kafka = cluster if nodes > 1 else alone
    with suppress(KeyboardInterrupt), kafka:
        typer.echo(f"Kafka is ready on {kafka.address}, with its data in {kafka.directory}")
        kafka.wait()
