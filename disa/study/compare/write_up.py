"""Writes a finished study: `study.md` with its plots, and every figure in `figures.csv`."""

import csv
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from disa.study.compare import plots, tables
from disa.study.compare.estimates import Figures
from disa.study.compare.plan import SWEEPS, Study
from disa.study.compare.store import ResultStore

_SWEEP_TITLES = {
    "discount": "Table 1: by the discount γ",
    "vectors": "Table 3: by the number of vectors n",
    "markup": "By the β of training, all scored under the same β",
    "states": "By the number of states",
    "share": "Learning curves: by the share of the episodes and updates",
}
_CELL_COLUMNS = ("env", "method", "view", *SWEEPS)


def write_up(
    study: Study, store: ResultStore, simulator: dict[str, Any] | None, out: Path
) -> list[str]:
    """Write the files, and return a summary for the terminal."""
    figures = Figures(study, store.results)
    parts = ["# The study", _preamble(study), _image(plots.methods(figures), out, "methods")]
    if simulator:
        parts += ["## The learned simulator", tables.markdown(tables.simulator(simulator))]
        parts.append(_image(plots.calibration(simulator), out, "calibration"))
    for env in study.envs:
        parts += _section(figures, env, out)
    (out / "study.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    _write_csv(figures, out / "figures.csv")
    return [*_summary(figures, simulator), f"The tables and plots are in {out / 'study.md'}."]


def _preamble(study: Study) -> str:
    budget, config = study.budget, study.config
    return (
        f"All scores are simulated. Each method had {budget.episodes:,} episodes and "
        f"{budget.updates:,} updates, and was scored on {budget.test_episodes:,} fresh episodes. "
        f"± is a 95% interval over {study.seeds} seeds. Percentages are of manual bid (δ = 1), and "
        "are left out where that is not above 0. The score is the reward per episode per 100 of "
        f"price, with λ = {config.revenue_weight:g} and β = {config.boost_markup:g}. Methods "
        "marked (funnel) have that recipe's observations, reward scale and discount; the others "
        'have the paper\'s. "Tuned to" is the learning rate, or for CEM the share of the elite.'
    )


def _image(figure: Figure, out: Path, name: str) -> str:
    figure.savefig(out / f"{name}.png", dpi=90)
    return f"![{figure.get_suptitle()}]({name}.png)"


def _section(figures: Figures, env: str, out: Path) -> Iterator[str]:
    yield from (f"## {env}", tables.markdown(tables.methods(figures, env)))
    yield from ("### The paper's ordering", tables.markdown(tables.ordering(figures, env)))
    yield from ("### Score by visit count", tables.markdown(tables.visits(figures, env)))
    if env in figures.study.swept:
        for name, title in _SWEEP_TITLES.items():
            yield from (f"### {title}", tables.markdown(tables.sweep(figures, env, name)))
        yield _image(plots.sweeps(figures, env), out, f"sweeps-{env}")
        yield _image(plots.learning_curves(figures, env), out, f"learning-{env}")


def _write_csv(figures: Figures, path: Path) -> None:
    cells = (cell for stage in figures.study.stages() for cell in stage)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*_CELL_COLUMNS, "metric", "mean", "margin", "percent", "percent_margin"])
        for cell in (each for each in cells if each.seed == 1):
            for metric in tables.METRICS:
                numbers = (*figures.absolute(cell, metric), *figures.against_manual(cell, metric))
                known = ["" if math.isnan(each) else f"{each:.6g}" for each in numbers]
                writer.writerow([*(getattr(cell, name) for name in _CELL_COLUMNS), metric, *known])


def _summary(figures: Figures, simulator: dict[str, Any] | None) -> Iterator[str]:
    study = figures.study
    columns = {"manual bid": ("manual", ""), "DISA": ("disa", "paper")}
    columns |= {"funnel": ("disa", "funnel"), "ADRQN (funnel)": ("adrqn", "funnel")}
    yield f"Simulated reward per episode per 100 of price, ± 95% over {study.seeds} seeds:"
    yield " " * 10 + "".join(f"{name:>16}" for name in columns)
    for env in study.envs:
        scores = (figures.absolute(study.cell(env, *row), "reward") for row in columns.values())
        yield f"{env:<10}" + "".join(f"{each.text():>16}" for each in scores)
    if simulator:
        click, purchase = simulator["click"]["auc"], simulator["purchase"]["auc"]
        yield f"The simulator's held-out AUC: {click:.3f} for clicks, {purchase:.3f} for purchases."
