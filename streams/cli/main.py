"""The `disa` command."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from streams.cli import (
    advertisers,
    broker,
    compare,
    demo,
    evaluate,
    export,
    ops,
    replay,
    report,
    rollout,
    services,
    sources,
    train,
)
from streams.errors import DisaError

app = typer.Typer(
    help="DISA Streams: infers shoppers' intent from Kafka topics, and says when to boost ads.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_GROUPS: dict[str, list[Callable[..., object] | typer.Typer]] = {
    "Try it, on your own machine": [
        demo.demo,
        replay.assess,
        broker.broker,
        replay.replay,
        replay.send,
    ],
    "Set up a deployment": [rollout.topics, rollout.acls, sources.sources],
    "Run a deployment": [
        *(
            services.run,
            services.worker,
            services.learner,
            services.sink,
            ops.dashboard,
            ops.monitor,
        ),
    ],
    "Operate it": [
        *(
            ops.status,
            rollout.mode,
            rollout.models,
            ops.explain,
            ops.tail,
            ops.resend,
            ops.acknowledge,
        ),
        *(advertisers.advertisers, sources.skip, sources.forget),
    ],
    "Measure it, as an analyst": [ops.lift, ops.power, report.report, compare.compare],
    "Train models": [train.train, export.export, evaluate.evaluate],
}
for group, commands in _GROUPS.items():
    for command in commands:
        if isinstance(command, typer.Typer):
            app.add_typer(command, rich_help_panel=group)
        else:
            app.command(rich_help_panel=group)(command)


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"disa {version('disa-streams')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the release."),
    ] = False,
) -> None:
    from streams.kafka.mends import mend_aiokafka

    mend_aiokafka()


def main() -> None:
    # The matrices are small, and BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)  # it logs what it retries or raises
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app(prog_name="disa")
    except (DisaError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
