"""`disa worker` and `disa learner`."""

from pathlib import Path
from typing import Annotated

import typer

from streams.cli.options import Broker, Config, DataDir, FixedModel
from streams.settings import load


def worker(
    data_dir: DataDir = Path("disa-worker"),
    model: FixedModel = None,
    broker: Broker = None,
    config: Config = None,
    bounded: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Turn events into actions, rewards and trajectories. Start more workers to scale out."""
    from streams.models import read_model, settings_for
    from streams.runtime.service import run_service
    from streams.runtime.worker import Worker

    settings = load(config, broker=broker)
    fixed = None if model is None else read_model(model)
    if fixed is not None:
        settings = settings_for(fixed, settings)
    run_service(Worker(settings, data_dir, fixed, bounded=bounded).run())


def learner(
    data_dir: DataDir = Path("disa-learner"), broker: Broker = None, config: Config = None
) -> None:
    """Learn from the trajectory topic, and publish models. Run one."""
    from streams.runtime.learner import Learner
    from streams.runtime.service import run_service

    run_service(Learner(load(config, broker=broker), data_dir).run())
