"""Lays the findings out as one HTML page that loads nothing."""

from functools import cache
from typing import Any, NamedTuple

import jinja2

from disa.methods.planning.training import sees_no_losses
from disa.report import figures, wording
from disa.report.check import FEWEST_HELD_OUT
from disa.report.colours import delta_colours, stage_colours, state_colours
from disa.report.findings import Findings
from disa.report.profile import was_learned


class LeftOut(NamedTuple):
    """The log's feedback that is in no trajectory."""

    clicks: int
    purchases: int


def render(
    findings: Findings, source: str, left_out: LeftOut | None = None, refunded: float | None = None
) -> str:
    """The page. `source` names the data. `refunded` was taken off its revenue, if that is known."""
    return _template().render(
        vars(findings),
        source=source,
        left_out=left_out,
        refunded=refunded,
        fewest_held_out=FEWEST_HELD_OUT,
        colours=state_colours(findings.states),
        gap_labels=wording.gap_labels(findings.model),
        least_arrow=figures.least_arrow(findings.model.states),
        transitions=_transitions(findings),
        **_stages(findings),
        **_policy(findings),
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("disa.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in ("percent", "amount", "level", "duration", "moment", "feature_label", "action"):
        environment.filters[name] = getattr(wording, name)
    return environment.get_template("page.html")


def _transitions(findings: Findings) -> list[dict[str, Any]]:
    """Each input's label and, where it was learned, its table and diagram."""
    model, inputs = findings.model, list[dict[str, Any]]()
    for label, table in zip(wording.input_labels(model), model.estimator.transition, strict=True):
        learned = was_learned(table) and not (sees_no_losses(model) and not inputs)
        drawn = learned and 1 < model.states <= figures.MOST_DRAWN_STATES
        diagram = figures.transition_diagram(table, findings.states) if drawn else None
        inputs.append({"label": label, "table": table, "learned": learned, "diagram": diagram})
    return inputs


def _stages(findings: Findings) -> dict[str, Any]:
    colours, scatter = stage_colours(findings.stages, findings.states), None
    if findings.projection:
        track = findings.paths[0].beliefs
        scatter = figures.belief_scatter(findings.projection, findings.states, colours, track)
    return {"stage_colours": colours, "scatter": scatter}


def _policy(findings: Findings) -> dict[str, Any]:
    if findings.plan_map and findings.model.policy:
        return {"delta_colours": delta_colours(findings.model.policy.deltas)}
    if (found := findings.policy_map) is None:
        return {}
    return {
        "delta_colours": delta_colours(found.policy.deltas),
        "simplexes": [(panel, figures.policy_simplex(found, panel)) for panel in found.panels],
    }
