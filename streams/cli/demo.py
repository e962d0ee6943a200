"""`disa demo`."""

from typing import Annotated

import typer

from streams.cli.options import Config
from streams.settings import load


def demo(
    shoppers: Annotated[
        int, typer.Option(min=1_000, help="How many to measure, once a gain is served.")
    ] = 40_000,
    seconds: Annotated[
        float | None, typer.Option(min=30, help="End sooner if it takes this long.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the simulated shoppers.")] = 0,
    config: Config = None,
    requests: Annotated[bool, typer.Option("--requests", help="With the requests topic.")] = False,
    stay: Annotated[
        bool, typer.Option("--stay", help="Keep Kafka and the dashboard up at the end.")
    ] = False,
) -> None:
    """Run the whole loop on a local Kafka, with a simulated ad system."""
    from streams.demo.run import run_demo

    settings = load(config, requests=requests or None)
    run_demo(settings, shoppers, seconds, seed, stay=stay)
