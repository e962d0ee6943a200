"""`disa mode`, `disa models`, `disa topics` and `disa acls`."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Annotated

import typer

from disa_client.settings import Mode
from streams.cli.options import Broker, Config
from streams.errors import DisaError
from streams.settings import load
from streams.terminal import printable

ReasonOption = Annotated[str, typer.Option(metavar="TEXT", help="Why; it is kept with the change.")]
Pin = Annotated[bool, typer.Option("--pin", help="Also stop the learner from replacing it.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
LiveUnless = Annotated[int | None, typer.Argument(help="The live model, if not given.")]

models = typer.Typer(
    name="models", help="See the published models, and choose the live one.", no_args_is_help=True
)


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        typer.echo(printable(line))


def _run(lines: AsyncIterator[str]) -> None:
    async def tell() -> None:
        async for line in lines:
            _print([line])

    asyncio.run(tell())


def _checked(reason: str) -> str:
    if len(reason) > 1_000 or not reason.isprintable():
        raise DisaError("--reason must be one line of at most 1,000 printable characters")
    return reason


def mode(
    mode: Annotated[Mode | None, typer.Argument(help="Leave it out to see the mode.")] = None,
    ramp: Annotated[
        float | None,
        typer.Option(metavar="PERCENT", help="The share of users to treat; 5 at first."),
    ] = None,
    reason: ReasonOption = "",
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Go to shadow, live or off, on every worker and on the actions already cached."""
    from streams.rollout.mode import set_mode, show_mode

    settings = load(config, broker=broker, ramp=ramp)  # which checks the ramp
    if mode is None and ramp is None:
        _run(show_mode(settings))
    else:
        _run(set_mode(settings, mode, ramp, _checked(reason)))


@models.command("list")
def list_(
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many.")] = 20,
    as_json: Json = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """List the models, newest first."""
    from streams.rollout.listing import list_models

    _run(list_models(load(config, broker=broker), limit, as_json=as_json))


@models.command()
def show(
    version: LiveUnless = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Save the model too.")] = None,
    as_json: Json = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Show a model, with its round's report and the gate's verdict."""
    from streams.rollout.listing import show_model

    _run(show_model(load(config, broker=broker), version, out, as_json=as_json))


@models.command()
def rollback(
    version: Annotated[int | None, typer.Argument(help="The one before, if not given.")] = None,
    pin: Pin = False,
    reason: ReasonOption = "",
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Make an earlier model live again. The learner forgets what it has learned since."""
    from streams.rollout.steering import roll_back

    _run(roll_back(load(config, broker=broker), version, _checked(reason), pin=pin))


@models.command()
def pin(
    version: LiveUnless = None,
    reason: ReasonOption = "",
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Keep a model live until `unpin`. An earlier one is rolled back to first."""
    from streams.rollout import steering

    _run(steering.pin(load(config, broker=broker), version, _checked(reason)))


@models.command()
def unpin(reason: ReasonOption = "", broker: Broker = None, config: Config = None) -> None:
    """Let the learner publish again."""
    from streams.rollout import steering

    _run(steering.unpin(load(config, broker=broker), _checked(reason)))


@models.command()
def publish(
    file: Annotated[Path, typer.Argument(help="A model, as `disa train` writes it.")],
    pin: Pin = False,
    reason: ReasonOption = "",
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Check a model file, and make it live."""
    from streams.rollout.steering import publish_file

    _run(publish_file(load(config, broker=broker), file, _checked(reason), pin=pin))


@models.command()
def refit(reason: ReasonOption = "", broker: Broker = None, config: Config = None) -> None:
    """Have the learner fit a model from nothing, and adopt it whole."""
    from streams.rollout import steering

    _run(steering.refit(load(config, broker=broker), _checked(reason)))


def topics(
    create: Annotated[bool, typer.Option("--create", help="Make those that are missing.")] = False,
    commands: Annotated[
        bool, typer.Option("--commands", help="Print kafka-topics.sh commands; connect to nothing.")
    ] = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Check that the topics exist with the configuration that they need, or make them."""
    from streams.provisioning.topics import check_topics, topic_commands

    settings = load(config, broker=broker)
    if create and commands:
        raise DisaError("give --create or --commands, not both")
    if commands:
        _print(topic_commands(settings))
    else:
        _run(check_topics(settings, create=create))


def acls(
    role: Annotated[str | None, typer.Argument(help="Every role, if not given.")] = None,
    principal: Annotated[
        str | None, typer.Option(metavar="User:NAME", help="Print kafka-acls.sh commands for it.")
    ] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """List the Kafka ACLs that each role needs. It connects to nothing."""
    from streams.provisioning.acls import acl_lines

    _print(acl_lines(load(config, broker=broker), role, principal))
