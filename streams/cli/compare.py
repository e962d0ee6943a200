"""`disa compare`."""

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streams.cli.options import Broker, Config
from streams.errors import DisaError
from streams.settings import load
from streams.terminal import progress_bars

if TYPE_CHECKING:
    from disa.study.compare.plan import Study
    from disa.study.compare.store import ResultStore

_LEARNED = "learned"
_STUDIED_SETTINGS = ("states", "blend", "deltas", "gap_edges_ms", "revenue_weight", "boost_markup")


def _size(least: int, text: str) -> Any:
    return typer.Option(min=least, metavar="N", help=text, rich_help_panel="Budget")


def compare(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The results. A stopped run resumes.")],
    data: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Trajectories to fit a simulator to."),
    ] = None,
    envs: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="Of reference, helpful, costly, market, learned."),
    ] = None,
    sweeps: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="Where to sweep, or none. By default the first."),
    ] = None,
    ad_features: Annotated[
        bool, typer.Option("--ad-features", help="Also give every method the ten features.")
    ] = False,
    price: Annotated[float, typer.Option(help="The price of a logged step that has none.")] = 100,
    bid: Annotated[float, typer.Option(help="The bid of a logged step that has none.")] = 5,
    jobs: Annotated[int, typer.Option(min=1, max=64, help="Processes to run at once.")] = 2,
    full: Annotated[
        bool, typer.Option("--full", help="Five seeds, and more of all.", rich_help_panel="Budget")
    ] = False,
    seeds: Annotated[int | None, _size(3, "Repeats of each figure.")] = None,
    episodes: Annotated[int | None, _size(100, "Episodes in each training log.")] = None,
    updates: Annotated[int | None, _size(1, "Gradient steps of each method.")] = None,
    test_episodes: Annotated[int | None, _size(100, "Episodes behind each score.")] = None,
    broker: Broker = None,
    config: Config = None,
) -> None:
    """Run the paper's study in simulation, and write its tables and plots."""
    names = _environments(envs, data)
    swept = () if sweeps == "none" else _chosen("--sweeps", sweeps or names[0], names)
    settings = load(config, broker=broker)
    if len(settings.deltas) < 2:
        raise DisaError("deltas holds only δ = 1, which leaves the methods nothing to choose")
    for option, amount in (("--price", price), ("--bid", bid)):
        if not (math.isfinite(amount) and amount > 0):
            raise DisaError(f"{option} must be a finite amount above 0, not {amount:g}")

    from disa.study.compare.from_log import learned_environment
    from disa.study.compare.plan import FULL, QUICK, Study
    from disa.study.compare.store import ResultStore, StudyError, claim
    from disa.study.envs.catalogue import BUILT_IN
    from streams.serving import learn_config
    from streams.trajectories.sources import read_trajectories

    sizes = {"episodes": episodes, "updates": updates, "test_episodes": test_episodes}
    budget = replace(FULL if full else QUICK, **{k: v for k, v in sizes.items() if v is not None})
    log = None if data is None else read_trajectories(data, settings)
    plain = {"recipe": "funnel", "spend_target": "none", "min_roas": None}
    learning, known, judged = learn_config(settings.model_copy(update=plain)), dict(BUILT_IN), None
    try:
        studied = {name: getattr(learning, name) for name in _STUDIED_SETTINGS}
        claim(out, "study.json", asdict(budget) | studied)
        if log is not None:
            typer.echo(f"Making a simulator of {len(log):,} trajectories.", err=True)
            epochs = budget.simulator_epochs
            known[_LEARNED], judged = learned_environment(log, out, epochs, price, bid)
        study = Study(
            envs={name: known[name] for name in names},
            swept=swept,
            budget=budget,
            config=learning,
            seeds=seeds or (5 if full else 3),
            ad_features=ad_features,
        )
        _run(study, ResultStore(out), jobs, judged, out)
    except StudyError as error:
        raise DisaError(str(error)) from None


def _run(study: "Study", store: "ResultStore", jobs: int, judged: Any, out: Path) -> None:
    from disa.study.compare.runner import missing, run
    from disa.study.compare.write_up import write_up

    with progress_bars() as bars:
        task = bars.add_task("Training and scoring", total=missing(study, store))
        for _ in run(study, store, jobs):
            bars.advance(task)
    for line in write_up(study, store, judged, out):
        typer.echo(line)


def _environments(envs: str | None, data: str | None) -> tuple[str, ...]:
    from disa.study.envs.catalogue import BUILT_IN

    if envs is None:
        return (*BUILT_IN, _LEARNED) if data else tuple(BUILT_IN)
    names = _chosen("--envs", envs, (*BUILT_IN, _LEARNED))
    if (_LEARNED in names) != (data is not None):
        raise DisaError("--data and the environment learned go together: give both or neither")
    return names


def _chosen(option: str, text: str, known: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for name in text.split(",")))
    for name in names:
        if name not in known:
            raise DisaError(f"{option} names {name!r}, which is not one of {', '.join(known)}")
    return names
