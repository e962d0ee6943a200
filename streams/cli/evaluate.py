"""`disa evaluate`."""

import asyncio
import json
import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec import to_builtins
from rich.console import Console
from rich.table import Table

from disa.evidence import Evidence, Forecast
from streams.cli.frontier import plot_frontier, show_frontier
from streams.cli.options import AsJson, Broker, Config, Data
from streams.errors import DisaError
from streams.settings import Settings, load
from streams.terminal import choice_lines, printable

if TYPE_CHECKING:
    from disa.model import Model

Evaluation = dict[str, Any]

_TITLES = {
    "model_based": "Played against the model, refitted to this log; best first",
    "fitted_q": "Fitted Q evaluation, best first",
    "doubly_robust": "Doubly robust",
    "importance_sampling": "Importance sampling",
}
_COLUMNS = {
    "reward": "Reward",
    "revenue": "Credited revenue",
    "cost": "Cost",
    "roi": "Credited ROI",
}


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="The model file to judge.")],
    data: Data,
    live: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The live model. With --broker it is read from Kafka."),
    ] = None,
    held_out: Annotated[
        bool, typer.Option("--held-out", help="Use only the tenth that training never sees.")
    ] = False,
    per_price: Annotated[
        bool, typer.Option("--per-price", help="Count money per 100 of each item's price.")
    ] = False,
    frontier: Annotated[
        bool, typer.Option("--frontier", help="Also show the revenue at each level of spend.")
    ] = False,
    plot: Annotated[
        Path, typer.Option(metavar="FILE", help="Where --frontier draws: PNG, SVG or PDF.")
    ] = Path("frontier.png"),
    as_json: AsJson = False,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Show what a model was shown to cause, and what its policy would be credited with."""
    from disa.causal.explanation import spend_levels
    from disa.evaluation import report
    from disa.method_table import method_of
    from streams.models.files import read_model, settings_of_log
    from streams.serving import learn_config
    from streams.trajectories.sources import read_trajectories

    settings, candidate = load(config, broker=broker), read_model(model)
    if candidate.policy is None:
        raise DisaError(
            f"the model in {model} has no policy to evaluate: it leaves δ at 1. "
            "A policy is trained on a log that explored other values"
        )
    incumbent = read_model(live) if live else None
    if broker and not live:
        deployed = settings if config else settings_of_log(candidate, settings)
        incumbent = _live_model(deployed)
    log = read_trajectories(data, settings)
    if held_out and not len(log := method_of(candidate.recipe).split(log)[1]):
        raise DisaError(f"none of the trajectories in {data} is held out")
    shape = learn_config(settings, candidate).under(
        "funnel",
        requests=not log.shown.all() or settings.requests,
        deltas=candidate.policy.deltas,
        spend_target=None,
        min_roas=None,
    )
    found = report.evaluate(candidate, incumbent, log, shape, per_price=per_price)
    if broker and incumbent is None:
        found["notes"].append("No model has been published, so the live policy is δ = 1.")
    evidence = candidate.evidence or Evidence(Forecast(False, "No experiment has tested it."))
    found["forecast"] = to_builtins(evidence.forecast)
    if frontier:
        found["frontier"] = spend_levels(candidate, settings.target)
        if found["frontier"] is None:
            raise DisaError(f"the model in {model} has no frontier: train it with a spend_target")
        plot_frontier(found["frontier"], plot)
    if as_json:
        typer.echo(json.dumps(found, ensure_ascii=False, allow_nan=False))
        return
    typer.echo(f"What it causes, by the experiment: {printable(str(evidence.forecast))}")
    for line in choice_lines(evidence.forecast.categories) if evidence.forecast.categories else ():
        typer.echo(line)
    _show(found)
    if frontier:
        show_frontier(found["frontier"], plot)


def _live_model(settings: Settings) -> "Model | None":
    """The model as workers serve it: a policy over other deltas than the settings' is not."""
    from streams.models.live import open_live

    async def read() -> "Model | None":
        async with open_live(settings) as live:
            return live.model

    model = asyncio.run(read())
    if model and model.policy and model.policy.deltas != settings.deltas:
        return replace(model, policy=None)
    return model


def _show(found: Evaluation) -> None:
    unit = "" if found["unit"] == "money" else f" and per {found['unit']}"
    typer.echo(
        "\nWhat its policy is credited with, by the log. This counts purchases that would have "
        "come with no ad, so it is no forecast of a gain.\n"
        f"{found['trajectories']:,} trajectories with {found['decisions']:,} decisions.\n"
        f"Figures are per trajectory{unit}, with 95% intervals."
    )
    for method in ["model_based"] if found["method"] == "model_based" else list(_TITLES)[1:]:
        _show_method(found, method)
    typer.echo("\n" + "\n".join(_conclusions(found) + found["notes"]))


def _show_method(found: Evaluation, method: str) -> None:
    table = Table("Policy", box=None, pad_edge=False)
    weighted = method == "importance_sampling"
    for heading in (*_COLUMNS.values(), *["Effective"] * weighted):
        table.add_column(heading, justify="right", overflow="fold")
    abstained: dict[str, list[str]] = {}
    for name in dict.fromkeys([*found["ranking"], *found["policies"]]):
        policy, label = found["policies"][name], _label(found, name)
        if reason := policy[method].get("abstained"):
            abstained.setdefault(reason, []).append(label)
        else:
            sample = [f"{policy['effective_sample']:,.0f}"] if weighted else []
            table.add_row(label, *(_figure(policy[method][each]) for each in _COLUMNS), *sample)
    if method == found["method"]:
        table.add_row("(as logged)", *(_figure(found["logged"][each]) for each in _COLUMNS))
    typer.echo(f"\n{_TITLES[method]}")
    if table.rows:
        Console(highlight=False).print(table)
    for reason, labels in abstained.items():
        typer.echo(f"No estimate for {', '.join(labels)}: {reason}.")


def _label(found: Evaluation, name: str) -> str:
    return f"{name} {found[name]}" if name in ("model", "live") else name


def _figure(interval: dict[str, float] | None) -> str:
    """Two digits of the interval's reach, and the value to match."""
    if interval is None:
        return "-"
    value, reach = interval["value"], interval["high"] - interval["value"]
    if not 1e-6 < reach < 1e9:
        return f"{value:.4g} ± {reach:.2g}"
    decimals = max(0, 1 - math.floor(math.log10(reach)))
    return f"{value:,.{decimals}f} ± {reach:,.{decimals}f}"


def _conclusions(found: Evaluation) -> list[str]:
    model = _label(found, "model")
    if not found["supported"]:
        reason = found["policies"]["model"][found["method"]]["abstained"]
        return [f"This log cannot support an answer for {model}: {reason}."]
    sentences = []
    for name, gain in found["gain"].items():
        if gain is None:
            outcome = "this log cannot support an answer"
        else:
            side = "better" if gain["low"] > 0 else "worse" if gain["high"] < 0 else None
            outcome = (
                f"{side or 'no clear difference'}, with a credited reward gain of {_figure(gain)}"
            )
        sentences.append(f"{model.capitalize()} against {_label(found, name)}: {outcome}.")
    return sentences
