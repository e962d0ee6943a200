"""`disa replay` and `disa send`: the commands that read logs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streams.cli import log_options as log
from streams.cli.options import Broker, Config, FixedModel
from streams.cli.progress import progress_bars
from streams.cli.train import describe_round
from streams.errors import DisaError
from streams.settings import Settings, load
from streams.wall_clock import now_ms

if TYPE_CHECKING:
    from streams.logs import SortedLog

Files = Annotated[list[Path], typer.Argument(help="JSON Lines, CSV, TSV or Parquet; gzip too.")]
_FORMAT_OPTIONS = ("columns", "kinds", "timezone", "format", "decimal", "date_format", "encoding")
_REFUSALS_SHOWN = 20


def replay(
    context: typer.Context,
    files: Files,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    model: FixedModel = None,
    learn: Annotated[bool, typer.Option(help="Learn as the log goes by.")] = True,
    broker: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Run through this Kafka and a real worker."),
    ] = None,
    config: Config = None,
    columns: log.Columns = None,
    kinds: log.Kinds = None,
    timezone: log.Timezone = None,
    format: log.FormatOption = None,
    decimal: log.Decimal = None,
    date_format: log.DateFormat = None,
    encoding: log.Encoding = None,
) -> None:
    """Sort logs by time and run them to the end."""
    from streams.models.files import read_model, settings_for
    from streams.replay.in_process import replay_in_process
    from streams.replay.results import Results, refuse_overwriting
    from streams.replay.through_kafka import replay_through_kafka

    settings = load(config, broker=broker)
    fixed = None if model is None else read_model(model)
    if fixed is not None:
        settings = settings_for(fixed, settings)
    refuse_overwriting(out, files)
    with _sorted_log(context, files, settings) as events, progress_bars() as bars:
        learning = learn and fixed is None
        with Results(out, settings, events, fixed, learn=learning, keep=model) as results:
            if len(events):
                run = replay_in_process if broker is None else replay_through_kafka
                run(events, settings, results, bars)
            summary = results.finish()
    for line in _summary_lines(summary, out):
        typer.echo(line)
    if not summary["accepted"]:
        raise DisaError(_nothing_usable(summary, out))


def send(
    context: typer.Context,
    files: Files,
    rate: Annotated[
        float | None, typer.Option(min=0.001, help="Events a second (at full speed if not given).")
    ] = None,
    speed: Annotated[
        float | None, typer.Option(min=0.001, help="Follow the log's own clock, this much faster.")
    ] = None,
    broker: Broker = None,
    config: Config = None,
    columns: log.Columns = None,
    kinds: log.Kinds = None,
    timezone: log.Timezone = None,
    format: log.FormatOption = None,
    decimal: log.Decimal = None,
    date_format: log.DateFormat = None,
    encoding: log.Encoding = None,
) -> None:
    """Publish logs to the input topics, in order of time."""
    import asyncio

    from streams.replay.sending import Pace, send_log

    settings = load(config, broker=broker)
    if rate is not None and speed is not None:
        raise DisaError("give --rate or --speed, not both")
    with _sorted_log(context, files, settings) as events, progress_bars() as bars:
        asyncio.run(send_log(events, settings, Pace(rate, speed), bars))
        for _, refusal in zip(range(_REFUSALS_SHOWN), events.refusals(), strict=False):
            typer.echo("{2}, line {3}: {0}: {1!r}".format(*refusal), err=True)
        skipped = sum(events.skipped.values())
        typer.echo(
            f"Sent {len(events):,} events; {events.refused:,} rows went to dead letters, "
            f"and {skipped:,} of other kinds were skipped."
        )
        if not len(events):
            raise DisaError("no row could be used")


@contextmanager
def _sorted_log(
    context: typer.Context, files: list[Path], settings: Settings
) -> Iterator["SortedLog"]:
    from streams.logs import LogFormat, SortedLog

    log_format = LogFormat.from_options(**{name: context.params[name] for name in _FORMAT_OPTIONS})
    with SortedLog(files, log_format, settings.requests, now_ms()) as events:
        yield events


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
        yield row(kind, attributed + unattributed, note)
    yield row("actions", summary["actions"])
    if summary["last_round"] is not None:
        yield f"Model {summary['model']}. " + " ".join(describe_round(summary["last_round"]))
    yield f"The results are in {out}."


def _nothing_usable(summary: dict[str, Any], out: Path) -> str:
    if summary["first_refusal"]:
        return f"no row could be used: {summary['first_refusal']}. See {out / 'dead-letters.jsonl'}"
    if summary["skipped"]:
        return "no row could be used: all are of other kinds. See --kinds, and the setting requests"
    return "no row could be used: the files hold none"
