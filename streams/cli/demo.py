"""`disa demo`."""

from typing import Annotated

import typer

from streams.cli.options import Config
from streams.settings import load


def demo(
    shoppers: Annotated[
        int, typer.Option(min=1_000, help="How many to measure, once there is a policy.")
    ] = 40_000,
    seconds: Annotated[float, typer.Option(min=30, help="End sooner if it takes this long.")] = 270,
    seed: Annotated[int, typer.Option(min=0, help="Of the simulated shoppers.")] = 0,
    config: Config = None,
) -> None:
    """Run the whole loop on a local Kafka, with a simulated ad system."""
    from streams.demo.run import run_demo

    run_demo(load(config), shoppers, seconds, seed)
