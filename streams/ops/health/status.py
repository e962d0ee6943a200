"""`disa status`: reads the last minutes of the status topic, and words the report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from math import isinf

from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Reader
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.kafka.backlog import open_backlog
from streams.messages.status import LATENCY_BUCKETS_S
from streams.ops.health.cluster import HISTORY_MS, Cluster, under
from streams.ops.health.finding import Finding
from streams.ops.health.mode import Rollout
from streams.ops.health.report import Report, make_report
from streams.ops.health.sinks import sink_summary
from streams.settings import Settings
from streams.terminal import choice_lines, moment, printable, span, table

_Section = tuple[Sequence[str], Sequence[Sequence[object]]]  # headings and rows


async def read_report(settings: Settings, *, backlog: bool = True) -> Report:
    cluster, rollout = Cluster(), Rollout(settings)
    counts = await partition_counts(settings, ["status", "control"])
    async with Reader.of(settings, {"control": counts["control"]}) as reader:
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                rollout.take(message, now_ms())
    async with Reader.of(settings, {"status": counts["status"]}) as reader:
        reader.seek(await reader.offsets_at(now_ms() - HISTORY_MS))
        asked_ms = now_ms()
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                cluster.take(message.value)
    if backlog:
        try:
            async with open_backlog(settings) as look:
                cluster.unread = await look()
        except DisaError as error:
            cluster.unread_fault = str(error)
    return make_report(cluster, rollout, asked_ms)


def is_healthy(found: list[Finding]) -> bool:
    return all(finding.level != "problem" for finding in found)


def report_lines(report: Report, found: list[Finding]) -> Iterator[str]:
    """The verdict comes last, where a long report cannot scroll it away."""
    for section in (_processes, _inputs, _partitions):
        headings, rows = section(report)
        if rows:
            yield from table(headings, rows)
            yield ""
    yield from _summary(report)
    yield ""
    if report.forecast and report.forecast.categories:
        yield from choice_lines(report.forecast.categories)
        yield ""
    for finding in found:
        yield f"{finding.level}: {printable(finding.text)}"
    yield "Healthy." if is_healthy(found) else "Unhealthy."


def _processes(report: Report) -> _Section:
    rows = [
        (p.role, p.name, p.state, p.model, p.mode, f"{span(p.heard_s)} ago")
        for p in report.processes
    ]
    return ("Process", "Name", "State", "Model", "Mode", "Heard"), rows


def _inputs(report: Report) -> _Section:
    rows = [
        (f"{i.topic}[{i.partition}]", i.state, i.lag, moment(i.progress), f"{span(i.silent_s)} ago")
        for i in report.inputs
    ]
    return ("Input", "State", "Lag", "Event time (UTC)", "Last record"), rows


def _partitions(report: Report) -> _Section:
    rows = []
    for p in report.partitions:
        behind = None if p.watermark is None else span((report.ts - p.watermark) / 1000)
        progress = (p.lag, moment(p.watermark), behind, p.held_by)
        rows.append((p.partition, p.state, *progress, p.keys, p.worker))
    of_progress = ("Lag", "Watermark (UTC)", "Behind", "Held by")
    return ("Partition", "State", *of_progress, "Keys", "Worker"), rows


def _summary(report: Report) -> Iterator[str]:
    totals, recent = Counter(report.totals), Counter(report.last_minute)
    letters = ", ".join(f"{count:,} {reason}" for reason, count in report.dead_letters.items())
    lines = {
        "Mode": report.mode + f", ramp {report.ramp:g}%" * (report.mode != "unknown"),
        "Events": (
            f"{totals['in']:,} in = {totals['accepted']:,} accepted + {totals['duplicate']:,} "
            f"duplicate + {sum(report.dead_letters.values()):,} refused; "
            f"{totals['behind']:,} behind the watermark"
        ),
        "Unread": f"{report.lag:,} offsets of the inputs" if report.lag else None,
        "Last minute": f"{recent['in']:,} events, {recent['actions']:,} actions{_latency(report)}",
        "Served from": ", ".join(
            f"{totals[f'served:{how}']:,} {how}"
            for how in ("fresh", "stale", "first", "unreported")
        ),
        "Dead letters": letters or "none",
        "Skipped": ", ".join(f"{n:,} {why}" for why, n in under(totals, "skipped").items()),
        "Erased": f"{totals['erased']:,} keys" if totals["erased"] else None,
        "Redis": sink_summary(report),
        "Last round": report.last_round,
        "Forecast": report.forecast and str(report.forecast),
        "Spend": report.spend.sentence() if report.spend else None,
        "Target": report.spend.target.sentence() if report.spend and report.spend.target else None,
    }
    return (f"{name:<14}{printable(text)}" for name, text in lines.items() if text)


def _latency(report: Report) -> str:
    if report.latency_p99_s is None:
        return ""
    if isinf(report.latency_p99_s):
        return f"; the slowest took over {LATENCY_BUCKETS_S[-1]:g} s"
    return f"; 99% within {report.latency_p99_s:g} s"
