"""What a shop wants to know first: is DISA earning, and what should be done next?"""

from math import isfinite

from msgspec import Struct

from disa.evidence import Change
from disa.lift import Contrast, Lift
from streams.ops.health.finding import Finding
from streams.ops.health.report import Report


class Answer(Struct, frozen=True):
    mode: str
    earning: str
    next_step: str
    notes: list[str]
    """Of a pin, a rollback, or traffic that has ended."""


def earning(lift: Lift | None) -> str:
    """The arms' difference in revenue and in cost, as parts of the holdout's."""
    if lift and lift.mismatch:
        return "No verdict: the arms' sizes are off, so they cannot be compared."
    if lift is None or (revenue := _change(lift.net_revenue or lift.revenue)) is None:
        return "Too early to tell: too few shoppers have bought."
    verdict = "No difference in revenue is shown yet"
    if revenue.low > 0 or revenue.high < 0:
        verdict = "DISA is earning" if revenue.low > 0 else "DISA is losing revenue"
    spend = _change(lift.cost)
    return f"{verdict}: revenue {revenue}" + (f", at a spend of {spend}." if spend else ".")


def _change(contrast: Contrast) -> Change | None:
    if not (isfinite(contrast.low) and contrast.holdout > 0):
        return None
    return Change(
        *(x / contrast.holdout for x in (contrast.difference, contrast.low, contrast.high))
    )


def answer(report: Report, found: list[Finding], lift: Lift | None, notes: list[str]) -> Answer:
    mode = {
        "live": f"Live for {report.ramp:g}% of the shoppers outside the holdout.",
        "shadow": "In shadow: DISA watches, and changes no ad.",
        "off": "Off: DISA changes no ad.",
    }.get(report.mode, "The mode is unknown, as no worker has reported it.")
    ended = bool(report.totals.get("in")) and not report.last_minute.get("in") and not report.lag
    if ended and report.inputs:
        notes = [*notes, "Traffic has ended: no event came in the last minute. The result stands."]
    live = report.mode == "live"
    earns = earning(lift) if live else "DISA earns nothing until it is live."
    return Answer(mode, earns, _next_step(report, found, lift), notes)


def _next_step(report: Report, found: list[Finding], lift: Lift | None) -> str:
    if any(finding.level == "problem" for finding in found):
        return "Mend the problem below."
    if not report.totals.get("accepted"):
        return "Send your ad server's events to Kafka."
    if report.mode != "live":
        return (
            "Run `disa mode live`, which starts a test on 5% of the shoppers unless you set a ramp."
        )
    if lift and lift.mismatch:
        return "Check that the ad server reports all shoppers alike, whatever their arm."
    served = bool(report.forecast and report.forecast.served)
    if lift and (lift.net_revenue or lift.revenue).high < 0:
        if served:
            return "Run `disa mode shadow`, and then see `disa lift --by category`."
        return (
            "This is what the experiment costs. Keep the ramp as it is, or run `disa mode shadow`."
        )
    grow = " A larger `disa mode --ramp` shortens it." if report.ramp < 100 else ""
    if not served:
        return f"Wait while the experiment tries boosting and holding back.{grow}"
    if lift and (lift.net_revenue or lift.revenue).low > 0:
        return "Treat more shoppers, with `disa mode --ramp`." if grow else "Nothing: let it run."
    return f"Wait until the holdout confirms the forecast.{grow}"
