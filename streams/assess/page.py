"""An assessment as one HTML page that loads nothing."""

from datetime import date, timedelta

import jinja2
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from disa.report.figures import data_uri
from streams.assess.assessment import MOST_DAYS, Assessment
from streams.assess.outlook import LIFTS_PERCENT, RAMPS
from streams.assess.tally import DAY_MS, Tally


def render(assessment: Assessment, source: str) -> str:
    loader = jinja2.ChoiceLoader(list(map(jinja2.PackageLoader, ("streams.assess", "disa.report"))))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template("assessment.html").render(
        found=assessment,
        source=source,
        traffic=_traffic(assessment.tally) if assessment.tally.days else None,
        waits=_waits(assessment) if assessment.outlooks[0].until_served else None,
    )


def _traffic(tally: Tally) -> str:
    axes, (first_ms, last_ms) = _axes("Events a day"), tally.span_ms()
    for kind, counts in tally.by_day.items():
        if days := sorted(day for day in counts if first_ms // DAY_MS <= day <= last_ms // DAY_MS):
            dates = [date(1970, 1, 1) + timedelta(day) for day in days]
            axes.plot(dates, [counts[day] for day in days], marker=".", label=f"{kind}s")  # type: ignore[arg-type]
    axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))  # type: ignore[no-untyped-call]
    return _finished(axes)


def _waits(assessment: Assessment) -> str:
    axes, outlooks = _axes("Days"), assessment.outlooks
    curves = {"a policy is served": [each.until_served for each in outlooks]}
    for lift in LIFTS_PERCENT:
        curves[f"a lift of {lift}% is shown"] = [each.until_shown[lift] for each in outlooks]
    for label, days in curves.items():
        if all(days):
            axes.plot(RAMPS, [each or 0 for each in days], marker="o", label=label)
    axes.axhline(MOST_DAYS, color="grey", linestyle=":", label="half a year")
    axes.set(xscale="log", xlabel="Ramp: the share of shoppers who are treated")
    axes.set_xticks(RAMPS, [f"{ramp}%" for ramp in RAMPS])
    axes.xaxis.set_minor_formatter(NullFormatter())
    return _finished(axes)


def _axes(quantity: str) -> Axes:
    axes = Figure((7, 3.4), layout="constrained").add_subplot(yscale="log", ylabel=quantity)
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _finished(axes: Axes) -> str:
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return data_uri(axes)
