"""`disa report`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from streams.cli.options import Broker, Config, Data
from streams.cli.pages import check_page_path, write_page
from streams.errors import DisaError
from streams.settings import load

_VERDICTS = {
    "found": "Hidden states found: {labels}.",
    "shallow": "No hidden state found beyond the last step: the states have numbers, not names.",
    "none": "No hidden state found: the model does not clearly beat one without.",
    "untested": "There are too few trajectories to check that the states are real.",
}


def report(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")],
    data: Data,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML page to write.")],
    user: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Show this user's paths in place of examples. Repeatable."),
    ] = None,
    config: Config = None,
    broker: Broker = None,
) -> None:
    """Write one HTML page that explains a model's states, its policy and the credit for sales."""
    from streams.models.files import read_model
    from streams.trajectories.refunds import Refunds
    from streams.trajectories.sources import trajectory_records

    settings = load(config, broker=broker)
    check_page_path(out, model, Path(data), Path(data) / "trajectories.jsonl")
    fitted, records = read_model(model), trajectory_records(data, settings)
    with Console(stderr=True).status("Reading the trajectories and drawing the page"):
        from disa.report import ReportError, examine, render
        from disa.report.page import LeftOut
        from streams.replay.results import read_unattributed

        refunds = Refunds(data, settings)
        try:
            findings = examine(fitted, refunds.net(records), user or ())
        except ReportError as error:
            raise DisaError(f"cannot report on {data}: {error}") from None
        counts = read_unattributed(Path(data), findings.totals.trajectories)
        left_out = LeftOut(*counts) if counts else None
        write_page(render(findings, Path(data).resolve().name, left_out, refunds.taken_off), out)
    typer.echo(f"Wrote {out}, from {findings.totals.trajectories:,} trajectories.")
    labels = ", ".join(state.label for state in findings.states)
    typer.echo(_VERDICTS[findings.check.verdict].format(labels=labels))
    if seen := findings.foresight:
        scores = f"AUC {seen.belief:.3f} against {seen.counts:.3f}"
        typer.echo(f"The belief foretells a purchase {seen.verdict} than three counts: {scores}.")
    for warning in findings.warnings:
        typer.echo(f"warning: {warning}", err=True)
