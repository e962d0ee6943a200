"""The `disa` command."""

import logging
import os
import signal
import sys

import typer

from streams.cli import (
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
_COMMANDS = (
    *(demo.demo, broker.broker, services.worker, services.learner, replay.replay, replay.send),
    *(train.train, export.export, ops.tail, ops.status, ops.resend, ops.lift, ops.monitor),
    *(ops.dashboard, ops.acknowledge, rollout.mode, rollout.topics, rollout.acls, sources.forget),
    *(ops.power, services.sink),
)
for command in _COMMANDS:
    app.command()(command)
for module in (evaluate, compare, report):
    module.register(app)
app.add_typer(rollout.models, name="models")
app.add_typer(sources.sources, name="sources")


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
