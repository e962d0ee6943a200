"""`disa advertisers`."""

import asyncio
from math import isfinite
from typing import Annotated

import typer
from msgspec import json, structs

from disa_client.advertisers import AdvertiserStrategy, Limit
from disa_client.control import ADVERTISER
from disa_client.lookup import deal_under
from streams.cli.options import AsJson, Broker, Config
from streams.errors import DisaError
from streams.messages.inputs import MAX_TEXT_BYTES
from streams.settings import load
from streams.terminal import printable, table

advertisers = typer.Typer(
    name="advertisers", help="Let each advertiser limit δ on its own ads.", no_args_is_help=True
)


@advertisers.command("set")
def set_(
    advertiser: Annotated[str, typer.Argument(metavar="ID", help="Its advertiser_id.")],
    strategy: Annotated[AdvertiserStrategy, typer.Option(help="Which way δ may move its ads.")],
    max_delta: Annotated[
        float | None, typer.Option(metavar="X", help="The greatest δ, under up-and-down.")
    ] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Store an advertiser's choice. Ad servers follow it within seconds."""
    from streams.kafka.control import send_control

    if (
        not 0 < len(advertiser.encode(errors="replace")) <= MAX_TEXT_BYTES
        or not advertiser.isprintable()
    ):
        raise DisaError("an advertiser's id is 1 to 256 bytes of printable text")
    if max_delta is not None and not (isfinite(max_delta) and max_delta >= 1):
        raise DisaError("--max-delta is a number from 1 up; --strategy off leaves its ads alone")
    choice = {ADVERTISER + advertiser: (limit := Limit(strategy, max_delta))}
    asyncio.run(send_control(load(config, broker=broker), choice, "disa advertisers"))
    typer.echo(f"Stored: {printable(advertiser)} is {strategy}, so {_meaning(limit)}.")


@advertisers.command("list")
def list_(as_json: AsJson = False, broker: Broker = None, config: Config = None) -> None:
    """List the advertisers that have chosen, and the default for the others."""
    from streams.kafka.control import read_control

    settings = load(config, broker=broker)
    deal = deal_under(asyncio.run(read_control(settings)), settings.idle_deal)
    chosen = dict(sorted(deal.advertisers.items()))
    if as_json:
        limits = {name: structs.asdict(limit) for name, limit in chosen.items()}
        print(json.encode({"advertisers": limits, "default": deal.advertiser_strategy}).decode())
        return
    listed = [*chosen.items(), ("(all others)", deal.limit(None))]
    rows = [(name, limit.strategy, _meaning(limit)) for name, limit in listed]
    print("\n".join(table(("Advertiser", "Strategy", "Its ads"), rows)))


def _meaning(limit: Limit) -> str:
    lowest, highest = limit.bounds
    if lowest == highest:
        return "δ is always 1"
    return f"δ is at most {highest:g}" if isfinite(highest) else "δ has no limit"
