"""`disa assess`, `disa replay` and `disa send`: the commands that read logs."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import replace
from inspect import Parameter, signature
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from disa_client.wall_clock import now_ms
from streams.cli.options import Broker, Config, FixedModel
from streams.cli.pages import check_page_path, write_page
from streams.cli.train import describe_round
from streams.errors import DisaError
from streams.settings import Settings, load
from streams.terminal import printable, progress_bars

Files = Annotated[list[Path], typer.Argument(help="JSON Lines, CSV, TSV or Parquet; gzip too.")]
_REFUSALS_SHOWN = 20
# The arguments of `LogFormat.from_options`, each with its metavar and help.
_LOG_OPTIONS = {
    "columns": (
        "FIELD=COLUMN,...",
        "Where a table keeps each field, by header name or position from 1: user_id=1,ts=time.",
    ),
    "kinds": (
        "WORD=KIND,...",
        "The log's words for the kinds: pv=impression,buy=purchase. Other rows are skipped.",
    ),
    "timezone": ("NAME", "The zone of times that have none (UTC if not given)."),
    "format": ("NAME", "disa-paper, for the layout of the DISA paper's own log."),
    "decimal": ("MARK", "point or comma, where a file's numbers leave it open."),
    "date_format": ("FORM", "day-first, month-first, epoch, spreadsheet or a strptime pattern."),
    "encoding": ("NAME", "The encoding of text files (UTF-8 if not given)."),
}


def _with_log_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the `_LOG_OPTIONS` in place of the command's `**log_options`."""
    *parameters, _ = signature(command).parameters.values()
    for name, (metavar, text) in _LOG_OPTIONS.items():
        option = typer.Option(None, metavar=metavar, help=text, rich_help_panel="Reading logs")
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=option, annotation=str))
    vars(command)["__signature__"] = signature(command).replace(parameters=parameters)
    return command


@_with_log_options
def assess(
    files: Files,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write an HTML page, with plots.")
    ] = None,
    config: Config = None,
    **log_options: str | None,
) -> None:
    """Say from an ordinary log whether DISA is worth trying, and how long a test takes."""
    from streams.assess.assessment import assess as assess_log
    from streams.assess.page import render
    from streams.catalog import read_catalog
    from streams.logs import LogFormat, SortedLog

    settings, log_format = load(config), LogFormat.from_options(**log_options)
    if out is not None:
        check_page_path(out, *files)
    _say_unmapped(files, settings)
    with progress_bars() as bars:
        bar = bars.add_task("Reading", total=None)
        given = files, log_format, settings.requests, now_ms()
        with SortedLog(
            *given, on_progress=lambda rows: bars.update(bar, completed=rows), settings=settings
        ) as events:
            bars.update(bar, completed=events.rows, total=events.rows)
            found = assess_log(events, settings, read_catalog(settings), bars)
    typer.echo("\n".join(found.lines()))
    if out is not None:
        write_page(render(found, ", ".join(file.name for file in files)), out)
        typer.echo(f"Wrote {out}.")


@_with_log_options
def replay(
    files: Files,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    model: FixedModel = None,
    learn: Annotated[bool, typer.Option(help="Learn as the log goes by.")] = True,
    broker: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Run through this Kafka and a real worker."),
    ] = None,
    config: Config = None,
    **log_options: str | None,
) -> None:
    """Sort logs by time and run them to the end."""
    from streams.catalog import read_catalog
    from streams.logs import LogFormat, SortedLog
    from streams.models.files import read_model, settings_to_try
    from streams.replay.in_process import replay_in_process
    from streams.replay.results import Results, refuse_overwriting
    from streams.replay.through_kafka import replay_through_kafka

    settings = load(config, broker=broker)
    fixed = None if model is None else read_model(model)
    settings = settings if fixed is None else settings_to_try(fixed, settings)
    refuse_overwriting(out, files)
    log_format, catalog = LogFormat.from_options(**log_options), read_catalog(settings)
    _say_unmapped(files, settings)
    with (
        SortedLog(files, log_format, settings.requests, now_ms(), settings=settings) as events,
        progress_bars() as bars,
    ):
        learning = learn and fixed is None
        with Results(out, settings, events, fixed, learn=learning, keep=model) as results:
            if len(events):
                run = replay_in_process if broker is None else replay_through_kafka
                run(events, settings, catalog, results, bars)
            summary = results.finish()
    for line in _summary_lines(summary, out):
        typer.echo(line)
    if not summary["accepted"]:
        raise DisaError(_nothing_usable(summary, out))


@_with_log_options
def send(
    files: Files,
    rate: Annotated[
        float | None, typer.Option(min=0.001, help="Events a second (at full speed if not given).")
    ] = None,
    speed: Annotated[
        float | None, typer.Option(min=0.001, help="Follow the log's own clock, this much faster.")
    ] = None,
    broker: Broker = None,
    config: Config = None,
    **log_options: str | None,
) -> None:
    """Publish logs to the input topics, in order of time."""
    from streams.logs import LogFormat, SortedLog
    from streams.replay.sending import Pace, send_log

    settings = load(config, broker=broker)
    if rate is not None and speed is not None:
        raise DisaError("give --rate or --speed, not both")
    log_format = LogFormat.from_options(**log_options)
    if not settings.reads("refund"):
        log_format = replace(log_format, refunds=False)
    _say_unmapped(files, settings)
    with (
        SortedLog(files, log_format, settings.requests, now_ms(), settings=settings) as events,
        progress_bars() as bars,
    ):
        asyncio.run(send_log(events, settings, Pace(rate, speed), bars))
        for refusal in islice(events.refusals(), _REFUSALS_SHOWN):
            typer.echo("{2}, line {3}: {0}: {1!r}".format(*refusal), err=True)
        skipped = sum(events.skipped.values())
        typer.echo(
            f"Sent {len(events):,} events; {events.refused:,} rows went to dead letters, "
            f"and {skipped:,} of other kinds were skipped."
        )
        if "refund" in events.skipped and not log_format.refunds:
            typer.echo("To send refunds too, set topic_refunds here and for the workers.")
        if not len(events):
            raise DisaError("no row could be used")


def _say_unmapped(files: list[Path], settings: Settings) -> None:
    for file in files if settings.source else ():
        if not any(source.takes_file(file) for source in settings.source):
            note = f"No [[source]] has files that match {file.name}: it is read in the flat form."
            typer.echo(printable(note), err=True)


def _summary_lines(summary: dict[str, Any], out: Path) -> Iterator[str]:
    def split(counts: dict[str, int]) -> str:
        return ", ".join(f"{count:,} {name!r}" for name, count in counts.items()).join("()")

    def row(name: str, count: int, note: str = "") -> str:
        return f"{name:<16}{count:>12,}  {note.removesuffix('()')}".rstrip()

    yield row("rows read", summary["rows"])
    if summary["events"] != summary["rows"]:
        yield row("events in them", summary["events"])
    yield row("  accepted", summary["accepted"])
    yield row("  duplicates", summary["duplicates"])
    yield row("  dead letters", summary["dead_letters"], split(summary["dead_letters_by_reason"]))
    yield row("  skipped", summary["skipped"], split(summary["skipped_by_kind"]))
    yield row("trajectories", summary["trajectories"], f"steps in them: {summary['steps']:,}")
    for kind in ("clicks", "purchases"):
        attributed, unattributed = summary[kind]["attributed"], summary[kind]["unattributed"]
        note = f"{attributed:,} attributed, {unattributed:,} unattributed"
        if kind == "purchases":
            views = summary["view_credit"]
            credited = f"{attributed - views:,} credited to a click, {views:,} to a view"
            note = f"{credited}, {unattributed:,} unattributed"
        yield row(kind, attributed + unattributed, note)
    if summary["refunds"]:
        yield row("refunds", summary["refunds"])
    yield row("actions", summary["actions"])
    if summary["last_round"] is not None:
        yield f"Model {summary['model']}. " + " ".join(describe_round(summary["last_round"]))
    yield f"The results are in {out}."
    yield from (f"warning: {text}" for text in summary["warnings"])


def _nothing_usable(summary: dict[str, Any], out: Path) -> str:
    if summary["first_refusal"]:
        return f"no row could be used: {summary['first_refusal']}. See {out / 'dead-letters.jsonl'}"
    if summary["dead_letters"]:
        return f"no row could be used. See {out / 'dead-letters.jsonl'}"
    if summary["skipped_by_kind"].get("untaken"):
        return "no row could be used: no source takes any. See `disa sources check`"
    if summary["skipped"]:
        return "no row could be used: all are of other kinds. See --kinds, and the setting requests"
    return "no row could be used: the files hold none"
