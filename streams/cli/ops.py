"""`disa tail`, `status`, `explain`, `resend`, `lift`, `power`, `monitor` and `dashboard`."""

import asyncio
import os
import sys
from typing import Annotated, Literal, NoReturn, get_args

import typer
from msgspec import json, structs, to_builtins

from disa_client.wall_clock import now_ms
from streams.cli.options import AsJson, Broker, Config, HttpPortOption, LogFormatOption
from streams.errors import DisaError
from streams.lines import bounded_lines
from streams.ops.records.since import since_ms
from streams.process.service import run_service, start_logging
from streams.settings import Settings, load
from streams.terminal import printable

MONITOR_PORT = 9464
DASHBOARD_PORT = 8050
_FAULTS_SHOWN = 20

Output = Literal["rewards", "actions", "trajectories", "dead-letters"]
_SINCE = typer.Option(metavar="WHEN", help="An age (10m, 2h, 7d), a time with its zone, or all.")


def tail(
    topic: Annotated[Output | None, typer.Argument(help="Leave it out with --user.")] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Only this user.")] = None,
    category: Annotated[str | None, typer.Option(metavar="ID", help="Only this category.")] = None,
    scenario: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one.")] = None,
    since: Annotated[str | None, _SINCE] = None,
    follow: Annotated[bool, typer.Option(help="Wait for more, or stop at the end.")] = True,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Watch a topic, or one user across all topics. In a pipe it prints JSON Lines."""
    from streams.ops.records.entries import Filter
    from streams.ops.records.tail import Tail

    if topic is None and user is None:
        raise DisaError(f"name a topic ({', '.join(get_args(Output))}), or give --user")
    start_ms = since_ms(since or ("0s" if follow else "all"), now_ms())
    wanted = Filter(user, category, scenario)
    reading = Tail(load(config, broker=broker), topic, wanted)
    try:
        asyncio.run(reading.run(start_ms, follow=follow))
    except BrokenPipeError:  # as after `| head`; the flush at exit must not fail again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def status(as_json: AsJson = False, broker: Broker = None, config: Config = None) -> None:
    """Show lag, watermarks, models and dead letters. Exits with 1 when unhealthy."""
    from streams.ops.health.findings import findings
    from streams.ops.health.status import is_healthy, read_report, report_lines

    report = asyncio.run(read_report(load(config, broker=broker)))
    found = findings(report)
    if as_json:
        verdict = {"healthy": is_healthy(found), "findings": found}
        print(json.encode(verdict | structs.asdict(report)).decode())
    else:
        print("\n".join(report_lines(report, found)))
    raise typer.Exit(0 if is_healthy(found) else 1)


def explain(
    user: Annotated[str, typer.Argument(metavar="USER", help="The shopper's user_id.")],
    category: Annotated[
        str | None, typer.Argument(metavar="[CATEGORY]", help="Else all in which they were active.")
    ] = None,
    advertiser: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Also give this one's limit. Repeatable.")
    ] = None,
    since: Annotated[str, _SINCE] = "1d",
    as_json: AsJson = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Say why a shopper sees what they see: their arm, strategy, events, belief and δ."""
    from streams.ops.explain import explanation, reading, sentences

    settings = load(config, broker=broker)
    facts = asyncio.run(reading.read_facts(settings, user, since_ms(since, now_ms())))
    found = explanation.explain(facts, settings, category, advertiser or [], now_ms())
    lines = map(printable, sentences.sentences(found))
    print(json.encode(found).decode() if as_json else "\n".join(lines))


def resend(
    letters: Annotated[
        typer.FileBinaryRead,
        typer.Argument(metavar="FILE", help="From `disa tail dead-letters`; - is standard input."),
    ],
    skip_unmended: Annotated[
        bool, typer.Option("--skip-unmended", help="Send the good ones, even if others are not.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check them.")] = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Send mended dead letters back to their input topics."""
    from streams.catalog import read_catalog
    from streams.ops.health.status import read_report
    from streams.ops.records.resend import check_letters, send

    settings = load(config, broker=broker)
    report = asyncio.run(read_report(settings, backlog=False))
    mended, faults = check_letters(
        bounded_lines(letters, letters.name), settings, report, read_catalog(settings)
    )
    for fault in faults[:_FAULTS_SHOWN]:
        print(printable(fault), file=sys.stderr)
    if faults and not skip_unmended:
        count = f"{len(faults):,} of {len(faults) + len(mended):,} letters are not mended"
        raise DisaError(f"{count}, so nothing was sent; --skip-unmended sends the others")
    if mended and not dry_run:
        asyncio.run(send(mended, settings))
    print(f"{'Would send' if dry_run else 'Sent'} {len(mended):,}; skipped {len(faults):,}.")


def lift(
    since: Annotated[str, _SINCE] = "all",
    by: Annotated[
        Literal["advertiser", "category", "scenario"] | None,
        typer.Option(help="Spend and revenue of each, by arm."),
    ] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV; it goes with --by.")] = False,
    by_stage: Annotated[
        bool, typer.Option("--by-stage", help="Each mode and ramp apart, and the live ones pooled.")
    ] = False,
    as_json: AsJson = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Compare revenue, cost and ROI per user between treatment and the holdout."""
    from streams.ops.monitor import lift as arms
    from streams.ops.monitor.answer import earning

    settings, asked_ms = load(config, broker=broker), since_ms(since, now_ms())
    if (by and by_stage) or (as_csv and (as_json or not by)):
        raise DisaError("--csv goes with --by, and not with --json; --by-stage goes with neither")
    if by:
        from streams.ops.monitor.breakdown import read_breakdown

        breakdown = asyncio.run(read_breakdown(settings, asked_ms, by))
        fields = {"since": breakdown.start_ms, "rows": breakdown.records()}
        lines = [breakdown.as_csv().removesuffix("\n")] if as_csv else list(breakdown.lines())
    elif by_stage:
        stages = asyncio.run(arms.read_by_stage(settings, asked_ms))
        fields, lines = arms.stage_fields(stages), list(arms.stage_lines(stages))
    else:
        comparison, start_ms = asyncio.run(arms.read_comparison(settings, asked_ms))
        result = comparison.lift()
        fields = {"since": start_ms} | to_builtins(result)
        lines = list(arms.lift_lines(result, start_ms))
        if start_ms > asked_ms:
            lines.append(
                "This starts at the last change of mode or ramp. --by-stage goes further back."
            )
        lines.append(earning(result))
    print(json.encode(fields).decode() if as_json else "\n".join(lines))


def power(
    lift: Annotated[
        float, typer.Option(metavar="PERCENT", help="The change to see, such as 5 for 5%.")
    ] = 5,
    chance: Annotated[float, typer.Option("--power", help="The chance of seeing it.")] = 0.8,
    ramp: Annotated[float | None, typer.Option(help="Unless it is the one in force.")] = None,
    holdout: Annotated[float | None, typer.Option(help="Unless it is the setting.")] = None,
    since: Annotated[str, _SINCE] = "7d",
    as_json: AsJson = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Say how many days a test must run, from the variance of the traffic so far."""
    from streams.ops.monitor.power import power_lines, read_power

    if not 0.001 <= lift <= 10_000:
        raise DisaError("--lift is a percentage from 0.001 to 10,000")
    if not 0.5 <= chance < 1:
        raise DisaError("--power is a chance from 0.5 to below 1")
    settings = load(config, broker=broker, ramp=ramp, holdout=holdout)
    result = asyncio.run(read_power(settings, since_ms(since, now_ms()), lift, chance, ramp))
    print(json.encode(result).decode() if as_json else "\n".join(power_lines(result)))


def monitor(
    http_port: HttpPortOption = None,
    log_format: LogFormatOption = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Serve the metrics of spend, lift and health (on port 9464 unless told)."""
    settings = load(config, broker=broker, http_port=http_port, log_format=log_format)
    _run_monitor(settings, page=False)


def dashboard(
    port: Annotated[
        int | None, typer.Option("--port", "--http-port", metavar="PORT", help="8050 unless told.")
    ] = None,
    log_format: LogFormatOption = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Serve the live page. It is also a monitor."""
    _run_monitor(load(config, broker=broker, http_port=port, log_format=log_format), page=True)


def _run_monitor(settings: Settings, *, page: bool) -> NoReturn:
    from streams.ops.monitor.dashboard import page_routes
    from streams.ops.monitor.service import Monitor
    from streams.ops.telemetry.endpoints import serve

    async def run() -> None:
        watcher = Monitor(settings)
        routes = {**(page_routes(watcher) if page else {}), **watcher.routes()}
        serve(routes, settings, DASHBOARD_PORT if page else MONITOR_PORT)
        await watcher.run()

    start_logging(settings)
    run_service(run())


def acknowledge(
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Stored with it.")] = "",
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Clear the problem of records that were lost or refused, or of a topic made again."""
    from streams.ops.health.acknowledge import acknowledge_losses

    typer.echo(asyncio.run(acknowledge_losses(load(config, broker=broker), reason)))
