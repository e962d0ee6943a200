"""Findings about what comes in: records lost, topics that stall, clocks, and money left over."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from streams.core.repartition.cuts import CUT_BACK
from streams.ops.health.cluster import under
from streams.ops.health.finding import Finding
from streams.ops.health.report import InputRow, Report

_STALLED_S = 30
_SKEWED_S = 10
_ENOUGH_EVENTS = 20
_UNATTRIBUTED = {
    "before_impression": "dated over grace_s before their impression: check the producers' clocks",
    "after_window": "dated over window_s after their impression",
    "unknown_impression": "naming an impression that has not come, or that was sealed",
    "late": "dated over window_s behind the watermark",
    "no_user": "with no user",
    "no_impression": "with no impression before them",
}


def input_findings(report: Report) -> Iterator[Finding]:
    for place, count in sorted(report.lost.items()):
        if place.startswith(CUT_BACK):
            log = place.removeprefix(CUT_BACK)
            text = f"{log} was cut back by {count:,} offsets, as after an unclean election."
            effect = "It is read on from there, but Kafka has lost records that it had confirmed."
            cure = "Send that time's events again if you can, and run `disa acknowledge`."
            yield Finding("problem", f"{text} {effect} {cure}", "lost", log, count)
            continue
        text = f"Kafka deleted {count:,} offsets of {place} before they were read."
        cure = "Send those events again if you can, lengthen the topic's retention, and run"
        yield Finding("problem", f"{text} {cure} `disa acknowledge`.", "lost", place, count)
    yield from _retention(report)
    topics = defaultdict(list)
    for row in report.inputs:
        topics[row.topic].append(row)
    for topic, rows in topics.items():
        yield from _timing(report, topic, rows)
    yield from _outcomes(Counter(report.last_minute), Counter(report.totals))


def _retention(report: Report) -> Iterator[Finding]:
    at_risk: Counter[str] = Counter()
    for unread in report.unread:
        at_risk[unread.topic] += unread.at_risk or 0
    for topic, count in (+at_risk).items():
        text = f"{count:,} unread offsets of {topic} have used up half of its retention."
        cure = "Start or add workers, or lengthen the retention, before Kafka deletes them."
        yield Finding("warning", f"{text} {cure}", "near_retention", topic, count)
    hidden = [unread.topic for unread in report.unread if unread.at_risk is None]
    if report.unread_fault or hidden:
        cause = (
            report.unread_fault or f"the configuration of {hidden[0]} is hidden; see `disa acls`"
        )
        text = f"Nothing would warn of lag that nears retention: {cause}."
        yield Finding("warning", text, "retention_unwatched")


def _timing(report: Report, topic: str, rows: list[InputRow]) -> Iterator[Finding]:
    progress = [row.progress for row in rows if row.progress is not None]
    silent_s = min(row.silent_s for row in rows)
    stalled_s = min(_STALLED_S, 3 * report.idle_s or _STALLED_S)
    others_flow = any(row.silent_s < stalled_s / 2 for row in report.inputs if row.topic != topic)
    in_use = progress or any(row.offset for row in rows)
    if in_use and others_flow and silent_s >= stalled_s:
        text = f"{topic} has been silent for {silent_s:,.0f} s while other inputs flow."
        limit = f"results stay exact for {report.max_stall_s:,.0f} s (max_stall_s)"
        yield Finding(
            "warning", f"{text} If its producer has stalled, {limit}.", "stalled", topic, silent_s
        )
    if (ahead_s := (max(progress, default=0) - report.ts) / 1000) > _SKEWED_S:
        text = f"Clock skew: the events of {topic} are dated {ahead_s:,.0f} s ahead of this clock."
        effect = (
            f"Feedback over {report.grace_s:g} s (grace_s) before its impression earns nothing."
        )
        cure = "Set that producer's clock."
        yield Finding("warning", f"{text} {effect} {cure}", "skew", topic, ahead_s)


def _outcomes(recent: Counter[str], totals: Counter[str]) -> Iterator[Finding]:
    counts = recent if recent["in"] else totals
    none_taken = not counts["accepted"] + counts["duplicate"]
    telling = counts["in"] >= _ENOUGH_EVENTS or not totals["accepted"]
    if counts["in"] and under(counts, "refused") and none_taken and telling:
        text = f"All of the last {counts['in']:,} records were refused."
        cure = "`disa tail dead-letters` says why."
        yield Finding("problem", f"{text} {cure}", "all_refused", amount=counts["in"])
    for cause, count in under(recent, "unattributed_as").items():
        if cause == "before_impression" or count >= max(_ENOUGH_EVENTS, recent["accepted"] / 10):
            text = f"In the last minute, {count:,} clicks and purchases were unattributed,"
            text += f" {_UNATTRIBUTED.get(cause, cause)}."
            yield Finding("warning", text, "unattributed", cause, count)
    if behind := under(recent, "behind_as"):
        kinds = ", ".join(f"{count:,} {kind}s" for kind, count in behind.items())
        cure = "Raise grace_s if they are out of order, or max_stall_s if their producer stalled."
        text = f"In the last minute, {kinds} came behind the watermark. {cure}"
        yield Finding("warning", text, "behind", amount=sum(behind.values()))
