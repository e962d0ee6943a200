"""The study's plots. Bars and bands are 95% intervals over seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from disa.study.compare.estimates import Figures, SeedEstimate, label
from disa.study.compare.plan import SWEEPS, Cell
from disa.study.compare.tables import METRICS, SYMBOLS, VISIT_GROUPS, visit_rows
from disa.study.envs.simulator_fit import TARGETS

_VIEW_COLOURS = {"": "0.55", "paper": "C0", "ten": "C9", "funnel": "C1"}
_METHOD_COLOURS = {"manual": "0.55", "optimum": "k", "dqn": "C2", "em-dqn": "C4", "adrqn": "C5"}
_SCORE = "Score: reward per episode, per 100 of price"
_AXIS_NAMES = {"reward": "Score", "log_likelihood": "Held-out log-likelihood per step"}


def _panels(rows: int, columns: int, title: str, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    figure = Figure((max(3.6 * columns, 6), height * rows + 0.6), layout="constrained")
    figure.suptitle(title)
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _legend(figure: Figure) -> Figure:
    handles, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, names, loc="outside lower center", ncols=len(names), frameon=False)
    return figure


def _line(axes: Axes, cell: Cell, x: Sequence[float], estimates: list[SeedEstimate]) -> None:
    mean, margin = np.array(estimates).T
    colour = _METHOD_COLOURS.get(cell.method, _VIEW_COLOURS[cell.view])
    axes.plot(x, mean, marker="o", markersize=3, color=colour, label=label(cell))
    axes.fill_between(x, mean - margin, mean + margin, color=colour, alpha=0.12, linewidth=0)


def methods(figures: Figures) -> Figure:
    """Every method's score in every environment."""
    study = figures.study
    rows = {label(cell): cell for env in study.envs for cell in study.headline(env)}
    order = sorted(rows, key=lambda name: list(_VIEW_COLOURS).index(rows[name].view))
    figure, panels = _panels(1, len(study.envs), f"{_SCORE} (simulated)", 0.24 * len(rows))
    figure.set_figwidth(2.2 * len(panels) + 3)
    for axes, env in zip(panels, study.envs, strict=True):
        for cell in study.headline(env):
            mean, margin = figures.absolute(cell, "reward")
            place, colour = order.index(label(cell)), _VIEW_COLOURS[cell.view]
            axes.barh(place, mean, xerr=margin, color=colour, error_kw={"linewidth": 1})
        axes.set(title=env, ylim=(len(order) - 0.4, -0.6))
        axes.set_yticks(range(len(order)), order if axes is panels[0] else [""] * len(order))
    return figure


def _sweep(axes: Axes, figures: Figures, env: str, name: str, metric: str) -> None:
    study = figures.study
    x = np.multiply(SWEEPS[name], study.budget.episodes if name == "share" else 1).tolist()
    for cells in study.sweep(env, name):
        _line(axes, cells[0], x, [figures.absolute(cell, metric) for cell in cells])
    for anchor in (study.cell(env, "manual"), figures.optimum(env)):
        if anchor and metric in METRICS:
            level, colour = figures.absolute(anchor, metric).mean, _METHOD_COLOURS[anchor.method]
            axes.axhline(level, color=colour, linestyle="--", linewidth=1, label=label(anchor))
    if name in ("share", "markup"):
        axes.set_xscale("log")
        axes.minorticks_off()
    axes.set_xticks(x, [f"{value:,g}" for value in x])
    axes.set_xlabel("Training episodes" if name == "share" else SYMBOLS[name])
    axes.set_ylabel(_AXIS_NAMES.get(metric) or METRICS[metric])


def sweeps(figures: Figures, env: str) -> Figure:
    """Tables 1 and 3, Figure 7 and the choice of the number of states."""
    figure, panels = _panels(2, 3, f"Sweeps in {env} (simulated)")
    shown = [(name, "reward") for name in ("discount", "vectors", "markup", "states")]
    for axes, (name, metric) in zip(panels, [*shown, ("states", "log_likelihood")], strict=False):
        _sweep(axes, figures, env, name, metric)
    places = range(len(VISIT_GROUPS))
    for cell in visit_rows(figures, env):
        _line(panels[-1], cell, places, figures.by_visits(cell))
    panels[-1].set_xticks(places, VISIT_GROUPS)
    panels[-1].set(xlabel="Requests in the episode", ylabel="Score")
    return _legend(figure)


def learning_curves(figures: Figures, env: str) -> Figure:
    """Figure 10. Each point is trained afresh, with updates in proportion to its episodes."""
    figure, panels = _panels(1, 3, f"Learning curves in {env} (simulated)")
    for axes, metric in zip(panels, ("reward", "cost", "roi"), strict=True):
        _sweep(axes, figures, env, "share", metric)
    return _legend(figure)


def calibration(report: dict[str, Any]) -> Figure:
    figure, panels = _panels(1, 2, "The simulator on held-out impressions, by fifths")
    for axes, target in zip(panels, TARGETS, strict=True):
        predicted, observed = 100 * np.array(report[target]["calibration"]).T
        axes.axline((0, 0), slope=1, color="0.55", linestyle="--", linewidth=1)
        axes.plot(predicted, observed, marker="o")
        axes.set(title=target, xlabel="Predicted %", ylabel="Observed %")
    return figure
