"""All that a monitor knows at one moment. It never changes, so the HTTP thread may read it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from math import isfinite
from typing import TypeVar

from msgspec import Struct

from disa.lift import Lift
from streams.messages.status import ModelSummary, Spend
from streams.ops.health.cluster import Point
from streams.ops.health.finding import Finding
from streams.ops.health.report import Report
from streams.ops.monitor.answer import Answer
from streams.ops.monitor.audience import State
from streams.ops.monitor.money import Money
from streams.ops.monitor.versions import Version
from streams.ops.telemetry.metrics import Sample

Counted = TypeVar("Counted", int, float)


class Intent(Struct):
    """The users whose likeliest state has this name, under the model that made their belief."""

    name: str
    response: list[float] | None
    """P(none, click, purchase | shown)"""
    share: float = 0.0


class View(Struct, frozen=True):
    answer: Answer
    report: Report
    findings: list[Finding]
    spend: Spend
    since_ms: int
    """Where `lift` begins. `spend`, `users`, `states` and `deltas` are of the spend window."""
    lift: Lift | None
    loading: bool
    users: int
    states: list[Intent]
    deltas: list[tuple[float, float]]
    model: ModelSummary | None
    """The one that is served."""
    model_is_from_file: bool
    versions: list[Version]
    rates: list[Point]
    money: list[dict[str, float]]
    takings: list[tuple[str, str, Money]]
    """By arm and scenario, since this monitor started."""
    scenarios: list[tuple[str, str, Money]]
    """By scenario and arm, since `since_ms`."""
    unreadable: int


def shares(counts: Counter[Counted], most: int = 16) -> list[tuple[Counted, float]]:
    return sorted((value, count / counts.total()) for value, count in counts.most_common(most))


def intents(counts: Counter[State], models: Mapping[int | None, ModelSummary]) -> list[Intent]:
    named: dict[str, Intent] = {}
    for (version, index), count in sorted(counts.items(), key=lambda each: -(each[0][0] or 0)):
        intent = Intent(f"state {index} of an earlier model", None)
        if (model := models.get(version)) and index < len(model.state_names):
            response = model.responses[index] if model.responses else None
            intent = Intent(model.state_names[index], response)
        named.setdefault(intent.name, intent).share += count / counts.total()
    return [named[name] for name in sorted(named)]


def monitor_samples(view: View) -> Iterator[Sample]:
    spend, report = view.spend, view.report
    yield "disa_spend_ratio", (), spend.ratio
    yield "disa_spend_ratio_low", (), spend.low
    yield "disa_spend_limit_ratio", ("alert",), spend.alert_ratio
    yield "disa_spend_limit_ratio", ("ceiling",), spend.ceiling_ratio
    yield "disa_spend_alert", (), spend.alert
    yield "disa_spend_tripped", (), report.tripped is not None
    yield "disa_spend_blind", (), report.mode in ("live", "unknown") and spend.blind is not None
    if target := spend.target:
        yield "disa_spend_limit_ratio", ("target",), target.spend_target
        yield "disa_spend_multiplier", (), target.multiplier
        yield "disa_spend_target_unmet", (), target.state in ("unreachable", "unserved")
    for measure in ("revenue", "cost", "reward", "roi") if view.lift else ():
        contrast = getattr(view.lift, measure)
        bounds = {"estimate": contrast.difference, "low": contrast.low, "high": contrast.high}
        for bound, value in bounds.items():
            yield "disa_lift", (measure, bound), value if isfinite(value) else None
    yield "disa_users", (), view.users
    for arm, scenario, money in view.takings:
        yield "disa_cost_total", (arm, scenario), money.cost
        yield "disa_revenue_total", (arm, scenario), money.revenue
        yield "disa_view_credited_revenue_total", (arm, scenario), money.view_credited
    workers = [row for row in report.processes if row.role == "worker" and row.state != "silent"]
    yield "disa_workers", (), len(workers)
    yield "disa_problems", (), sum(finding.level == "problem" for finding in view.findings)
    for finding in view.findings:
        if finding.kind is not None:
            yield "disa_finding", (finding.kind, finding.subject), finding.amount
    yield "disa_unread_offsets", (), report.lag
    yield "disa_monitor_unreadable_total", (), view.unreadable
