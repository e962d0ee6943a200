"""The study's tables, as rows of text."""

from itertools import pairwise
from typing import Any

from disa.study.compare.estimates import PAPER_ORDER, Figures, SeedEstimate, label
from disa.study.compare.plan import SWEEPS, Cell
from disa.study.compare.rollout import VISIT_EDGES
from disa.study.envs.simulator_fit import TARGETS

ResultTable = list[list[str]]
METRICS = {"revenue": "Revenue", "cost": "Cost", "roi": "ROI", "reward": "Reward"}
SYMBOLS = {"discount": "γ", "vectors": "n", "markup": "β", "states": "States", "share": "Budget"}
VISIT_GROUPS = (
    *(str(a) if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(VISIT_EDGES)),
    f"{VISIT_EDGES[-1]}+",
)
_SCORE_HEADER = [*(f"{name} %" for name in METRICS.values()), "Score", "Optimal gain %"]


def markdown(table: ResultTable) -> str:
    """The first row is the header. A column that is n/a throughout is left out."""
    columns = [column for column in zip(*table, strict=True) if set(column[1:]) != {"n/a"}]
    header, *rows = zip(*columns, strict=True)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _scores(figures: Figures, cell: Cell) -> list[str]:
    relative = [figures.against_manual(cell, metric) for metric in METRICS]
    estimates = (*relative, figures.absolute(cell, "reward"), figures.share_of_gain(cell))
    return [each.text() for each in estimates]


def methods(figures: Figures, env: str) -> ResultTable:
    table = [["Method", *_SCORE_HEADER, "Tuned to"]]
    for cell in figures.study.headline(env):
        knob = figures.results[cell]["knob"]
        table.append([label(cell), *_scores(figures, cell), "" if knob is None else f"{knob:g}"])
    return table


def sweep(figures: Figures, env: str, name: str) -> ResultTable:
    """A row for each value and method, between manual bid and the optimum."""
    study, rows = figures.study, list[tuple[str, Cell]]()
    rows.append(("", study.cell(env, "manual")))
    if name == "discount":
        rows.append(("", study.cell(env, "bandit", "paper")))
    for value, *cells in zip(SWEEPS[name], *study.sweep(env, name), strict=True):
        rows += [(f"{value:g}", cell) for cell in cells]
    if optimum := figures.optimum(env):
        rows.append(("", optimum))
    heading = {"markup": ["Steps boosted %"], "states": ["Log-likelihood per step"]}.get(name, [])
    return [[SYMBOLS[name], "Method", *_SCORE_HEADER, *heading]] + [
        [value, label(cell), *_scores(figures, cell), *_aside(figures, cell, name)]
        for value, cell in rows
    ]


def _aside(figures: Figures, cell: Cell, name: str) -> list[str]:
    if name == "markup":
        return [SeedEstimate.of(100 * figures.values(cell, "boosted")).text()]
    if name == "states":
        return [figures.absolute(cell, "log_likelihood").text(3) if cell.method == "disa" else ""]
    return []


def visit_rows(figures: Figures, env: str) -> list[Cell]:
    shown = ("manual", "disa", "optimum")
    return [c for c in figures.study.headline(env) if c.method in shown and c.view != "ten"]


def visits(figures: Figures, env: str) -> ResultTable:
    return [["Requests", *VISIT_GROUPS]] + [
        [label(cell), *(each.text() for each in figures.by_visits(cell))]
        for cell in visit_rows(figures, env)
    ]


def ordering(figures: Figures, env: str) -> ResultTable:
    """Each of the paper's "A beats B", on its observations and on `funnel`'s."""
    table = [["The paper has", "Lead in score", "Verdict", "Lead in ROI", "Verdict"]]
    for view in ("paper", "funnel"):
        cells = [figures.study.cell(env, m, "" if m == "manual" else view) for m in PAPER_ORDER]
        for first, second in pairwise(cells):
            score, roi = (figures.lead(first, second, metric) for metric in ("reward", "roi"))
            claim = f"{label(first)} above {label(second)}"
            table.append([claim, score.text(), verdict(score), roi.text(2), verdict(roi)])
    return table


def verdict(lead: SeedEstimate) -> str:
    if lead == (0, 0):
        return "tied"
    if lead.mean > lead.margin:
        return "holds"
    return "reversed" if lead.mean < -lead.margin else "not shown"


def simulator(report: dict[str, Any]) -> ResultTable:
    header = ["Held out", "Positives", "AUC", "95% interval", "Predicted", "Observed"]
    table = [[*header, "Log loss", "Log loss of a constant"]]
    for target in TARGETS:
        each = report[target]
        ranking = [f"{each['auc']:.3f}", "{:.3f} to {:.3f}".format(*each["auc_interval"])]
        rates = [f"{each[name]:.2%}" for name in ("predicted", "observed")]
        losses = [f"{each[name]:.4f}" for name in ("log_loss", "constant_log_loss")]
        table.append([target, f"{each['positives']:,}", *ranking, *rates, *losses])
    return table
