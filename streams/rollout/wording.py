"""Models in words. `info` may come from an outside file, so nothing in it is taken on trust."""

from collections.abc import Iterator
from typing import Any

import orjson

from disa.lineage import Lineage
from disa.model import Model
from streams.models.history import Published
from streams.serving import resolve
from streams.settings import Settings
from streams.terminal import choice_lines, columns, printable, utc


def summary(each: Published, live_version: int | None, *, pinned: bool) -> dict[str, Any]:
    info = each.model.info if each.model else {}
    report, lineage = _part(info, "round"), each.model.lineage if each.model else Lineage()
    version = each.model.version if each.model else None
    live = version == live_version and each.problem is None
    return {
        "version": version,
        "ts": each.ts_ms,
        "live": live,
        "pinned": live and pinned,
        "source": lineage.source,
        "restores": lineage.restores,
        "policy": bool(each.model and each.model.policy),
        "trajectories": report.get("trajectories"),
        "log_likelihood": _part(report, "log_likelihood").get("new"),
        "gate": _verdict(each.model) if each.model else None,
        "reason": lineage.reason or None,
        "refused": each.problem and f"offset {each.offset}: {each.problem}",
    }


def table(summaries: list[dict[str, Any]]) -> Iterator[str]:
    shown = ("policy", "trajectories", "log_likelihood", "gate")
    rows = [["version", "", "published", "source", *shown, "note"]]
    for each in summaries:
        state = "pinned" if each["pinned"] else "live" if each["live"] else ""
        source = f"rollback to {each['restores']}" if each["restores"] else each["source"]
        note = f"refused, at {each['refused']}" if each["refused"] else each["reason"] or ""
        cells = [each["version"], state, utc(each["ts"]), source, *map(each.get, shown), note]
        rows.append([_cell(cell) for cell in cells])
    return columns(rows)


def _verdict(model: Model) -> str | None:
    if model.on_trial:
        return "on trial"
    if model.evidence is None:
        return None
    gain = model.evidence.forecast.revenue
    return f"passed, {gain.value:+.1%}" if gain and model.evidence.proven else "experimenting"


def details(model: Model, settings: Settings) -> Iterator[str]:
    report = _part(model.info, "round")
    facts = {
        "version": model.version,
        **{name: getattr(model.lineage, name) or None for name in ("source", "restores", "reason")},
        "recipe": model.recipe,
        "states": model.states,
        "requests": model.requests,
        "scenarios": model.scenarios,
        "initial belief": model.estimator.initial.round(3).tolist(),
        "policy": f"over δ in {list(model.policy.deltas)}" if model.policy else "none, so δ = 1",
    }
    yield from _section("Model", facts)
    yield from _section(
        "Round", {name: value for name, value in report.items() if name != "forecast"}
    )
    dealing = resolve(settings, model, offline=True).dealing
    yield f"Forecast\n  {printable(str(dealing.forecast))}"
    if choices := dealing.choices():
        yield from choice_lines(choices)


def _section(title: str, facts: dict[str, Any]) -> Iterator[str]:
    rows = [["", name, _cell(value)] for name, value in _flat(facts) if value is not None]
    yield title if rows else f"{title}: no report"
    yield from columns(rows)


def _flat(facts: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in facts.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _part(whole: dict[str, Any], name: str) -> dict[str, Any]:
    part = whole.get(name)
    return part if isinstance(part, dict) else {}


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.5g}"
    return value if isinstance(value, str) else orjson.dumps(value).decode()
