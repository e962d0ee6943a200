"""`disa export`."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from streams.cli.options import Broker, Config
from streams.errors import DisaError
from streams.messages.inputs import SECONDS_BELOW
from streams.settings import load
from streams.trajectories.manifest import Filters, Format, Manifest

_EVERY_S = 30.0
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class ArmOption(StrEnum):  # Typer takes no list of a Literal
    TREATMENT = "treatment"
    HOLDOUT = "holdout"
    WAITING = "waiting"


def export(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    source: Annotated[
        str, typer.Argument(help="kafka, a replay's folder, JSON Lines, or another export.")
    ] = "kafka",
    rewards: Annotated[
        bool, typer.Option("--rewards", help="Write the rewards instead, as one Parquet file.")
    ] = False,
    format: Format = "parquet",
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Compute beliefs under this model, not the source's."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Trajectories that start at or after this.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Trajectories that start before this.")
    ] = None,
    arm: Annotated[list[ArmOption] | None, typer.Option(help="Only this arm; repeat it.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Export until stopped.")] = False,
    every: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", help="How often --follow commits; 30 if not given."),
    ] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Write trajectories as a replay buffer for trainers, or rewards for finance."""
    from streams.export.job import Job, run
    from streams.models.files import read_model

    settings = load(config, broker=broker)
    if every is not None and not (follow and 0 < every <= 86_400):
        raise DisaError("--every goes with --follow, and takes seconds above 0, up to a day")
    filters = _filters(since, until, arm or [])
    if rewards:
        from streams.export.rewards import FILE, export_rewards

        if follow or model or format != "parquet":
            raise DisaError(
                "--rewards writes Parquet once: leave out --follow, --model and --format"
            )
        typer.echo(
            f"{out / FILE} holds {export_rewards(source, out, filters, settings):,} rewards."
        )
        return
    fixed = None if model is None else read_model(model)
    job = Job(source, out, format, filters, fixed, (every or _EVERY_S) if follow else None)
    manifest = run(job, settings, _show_commit if follow else lambda _: None)
    for line in _summary(manifest, out):
        typer.echo(line)


def _filters(since: str | None, until: str | None, arms: list[ArmOption]) -> Filters:
    since_ms, until_ms = _time_ms(since, "--since"), _time_ms(until, "--until")
    if since_ms is not None and until_ms is not None and since_ms >= until_ms:
        raise DisaError("--since must be before --until")
    return Filters(since_ms, until_ms, tuple(sorted({arm.value for arm in arms})))


def _time_ms(text: str | None, option: str) -> int | None:
    """As an event's `ts`; also a date or a time without a zone, in UTC."""
    if text is None:
        return None
    try:
        if text.isdecimal() and len(text) != len("20231114"):
            return int(text) * (1000 if int(text) < SECONDS_BELOW else 1)
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise DisaError(
            f"{option} {text!r} is not a time: write 2023-11-14, 2023-11-14T22:00+01:00, "
            "or epoch seconds or milliseconds"
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)


def _show_commit(manifest: Manifest) -> None:
    typer.echo(f"Committed: {manifest.counts.trajectories:,} trajectories in all.", err=True)


def _summary(manifest: Manifest, out: Path) -> Iterator[str]:
    counts, requests = manifest.counts, manifest.settings.requests
    yield (
        f"{out} holds {counts.trajectories:,} trajectories as {manifest.format}: "
        f"{counts.steps:,} steps and {counts.transitions:,} transitions "
        f"(requests = {str(requests).lower()})."
    )
    if manifest.models.beliefs is not None:
        yield f"Beliefs are computed under model {manifest.models.beliefs}."
    elif requests and manifest.models.logged:
        yield "The source has no model, so beliefs are as logged. --model FILE computes them."
    else:
        yield "The source has no model, so belief is null. --model FILE computes it."
    if counts.other_deltas:
        yield f"{counts.other_deltas:,} decisions have a δ outside deltas, and so no action index."
    if counts.filtered_out:
        yield f"The filters left out {counts.filtered_out:,} trajectories."
    if counts.unreadable:
        yield f"{counts.unreadable:,} records were not trajectories, and were skipped."
