"""`disa train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from streams.cli.options import Broker, Config
from streams.errors import DisaError
from streams.settings import load


def train(
    trajectories: Annotated[
        str, typer.Argument(help="JSON Lines, a replay's folder, an export, or kafka.")
    ],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    parent: Annotated[
        Path | None, typer.Option("--from", metavar="MODEL", help="Blend one round into this.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    config: Config = None,
    broker: Broker = None,
) -> None:
    """Fit a first model to trajectories, or run one blended round."""
    from streams.learner.buffer import run_round
    from streams.models.files import read_model, settings_of_log, write_model
    from streams.trajectories.sources import read_trajectories

    settings = load(config, broker=broker)
    live = None if parent is None else read_model(parent)
    data = read_trajectories(trajectories, settings)
    if live is not None:
        settings = settings_of_log(live, settings)
    elif not settings.requests and not data.shown.all():
        typer.echo("Some steps were not shown, so this trains with requests = true.")
        settings = settings.model_copy(update={"requests": True})
    result = run_round(live, data, settings, seed)
    if result.model is None:
        raise DisaError(f"no model was written. {result.report['reason']}")
    write_model(result.model, out)
    typer.echo(f"Wrote model {result.model.version} to {out}, from {len(data):,} trajectories.")
    for sentence in describe_round(result.report):
        typer.echo(sentence)


def describe_round(report: dict[str, Any]) -> list[str]:
    scores = report["log_likelihood"]
    sentences = [report["reason"], report["policy"]]
    if report["policy_trained"]:
        sentences.append("A log cannot show what it causes. Once published, it is put to the test.")
    if users := report.get("users_left_out"):
        sentences.append(f"{users:,} users with implausibly many steps were left out.")
    if steps := report.get("steps_capped"):
        sentences.append(f"The money of {steps:,} outlying steps was capped for learning.")
    if scores["new"] is not None and scores["one_state"] is not None:
        sentences.append(
            f"Held-out log-likelihood per step: {scores['new']:.4f}, "
            f"against {scores['one_state']:.4f} with one state."
        )
    return sentences
