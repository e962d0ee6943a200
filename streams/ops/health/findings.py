"""What is wrong in a report."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from streams.messages.money_warnings import money_warnings
from streams.messages.remade import remade_sentence
from streams.ops.health.cluster import under
from streams.ops.health.finding import Finding
from streams.ops.health.inputs import input_findings
from streams.ops.health.report import Report
from streams.ops.health.sinks import sink_findings
from streams.terminal import first_few

_ENOUGH_STEPS = 20
_SLOW_S = 30
_NAMED = 8
_STRAY_SHARE = 0.005


def findings(report: Report) -> list[Finding]:
    """Problems come first."""
    checks = (_spend, _workers, _inputs, _partitions, _helpers, _traffic, _money, _arms)
    found = [finding for check in checks for finding in check(report)]
    found += [*_own_topics(report), *input_findings(report), *sink_findings(report)]
    return sorted(found, key=lambda finding: finding.level)


def _spend(report: Report) -> Iterator[Finding]:
    spend = report.spend
    if report.tripped is not None:
        dropped = f"The mode was dropped to shadow by the {report.tripped}."
        advice = "Set the mode again with `disa mode` when you have looked."
        yield Finding("problem", f"{dropped} {advice}")
    if spend is not None and spend.alert:
        limit = spend.ceiling_ratio if spend.over_ceiling else spend.alert_ratio
        yield Finding("problem", f"Spend alert: {spend.sentence()}. The limit is {limit:g}.")
    if report.obstacle and report.mode == "live":
        yield Finding("problem", f"The mode is live, but δ is 1: {report.obstacle}.")
    elif report.obstacle:
        yield Finding("warning", f"In mode live δ would still be 1: {report.obstacle}.")
    if report.mode in ("shadow", "off") or report.obstacle or spend is None:
        return
    if spend.target and spend.target.state in ("unreachable", "unserved"):
        yield Finding("warning", f"The objective is not met: {spend.target.sentence()}.")
    if spend.blind:
        yield Finding("warning", f"Spend is not guarded, as {spend.sentence()}.")


def _workers(report: Report) -> Iterator[Finding]:
    up = [row for row in report.processes if row.role == "worker" and row.state != "silent"]
    if not up:
        hint = "Check that one runs, and that broker and topic_prefix here are the same as its own."
        yield Finding("problem", f"No worker reports. {hint}")
    elif not report.partitions:
        yield Finding("problem", "No worker has been given a partition yet.")
    for row in up:
        if row.state == "stalled":
            yield Finding("problem", f"Worker {row.name} has stopped making progress.")
        if row.refused_models:
            count = f"{row.refused_models} model message(s)"
            yield Finding("warning", f"Worker {row.name} refused {count}; its log says why.")
    if len({row.model for row in up}) > 1:
        yield Finding("warning", "The workers serve different models.")
    if len({row.mode for row in up}) > 1:
        yield Finding("warning", "The workers are in different modes.")


def _own_topics(report: Report) -> Iterator[Finding]:
    for role, topic in report.remade.items():
        yield Finding("problem", remade_sentence(role, topic), "remade", topic)
    if report.gave_up and not report.remade:
        yield Finding("warning", "Worker {} could not go on: {}".format(*report.gave_up), "gave_up")


def _money(report: Report) -> Iterator[Finding]:
    yield from (Finding("warning", text) for text in money_warnings(report.totals))
    if report.foreign:
        text = f"{report.foreign:,} event(s) in another currency are dead letters, and not counted."
        cure = "Set currency and exchange_rates, `disa resend` them, and run `disa acknowledge`."
        yield Finding("problem", f"{text} {cure}")
    if poisoned := report.dead_letters.get("poison"):
        text = (
            f"{poisoned:,} event(s) were set aside as dead letters, as a worker died twice at each."
        )
        yield Finding("warning", text)
    if report.crowds:
        named = first_few(list(map(repr, report.crowds)), _NAMED)
        text = f"These ids are crowds, with far more traffic than a person has: {named}."
        yield Finding("warning", f"{text} They get δ = 1, and are in neither arm.")


def _arms(report: Report) -> Iterator[Finding]:
    if report.spend and report.spend.mismatch:
        text = f"The arms' split is off beyond chance: {report.spend.mismatch}."
        cure = "Check that the ad system reports all users alike, whatever their arm."
        yield Finding("problem", f"{text} No lift can be trusted. {cure}")
    recent = Counter(report.last_minute)
    treated = recent["served:to_holdout"]
    if treated >= max(_ENOUGH_STEPS, _STRAY_SHARE * sum(under(recent, "served").values())):
        text = f"In the last minute the ad system applied a δ to the holdout {treated:,} times."
        cure = "Its events must carry the user_id that it looks δ up with."
        yield Finding("problem", f"{text} The arms are mixed, so no lift can be trusted. {cure}")


def _inputs(report: Report) -> Iterator[Finding]:
    for topic, fault in sorted({(row.topic, row.fault) for row in report.inputs if row.fault}):
        yield Finding("problem", f"{topic} is held, and nothing is lost: {fault}.")


def _partitions(report: Report) -> Iterator[Finding]:
    alike: dict[Finding, list[str]] = defaultdict(list)
    for row in report.partitions:
        holder = f"the watermark waits for {row.held_by}, {row.cause}"
        finding = {
            "unowned": Finding("problem", "no worker has taken over"),
            "recovering": Finding("problem", "still recovering"),
            "stuck": Finding("problem", f"stuck; {holder}"),
            "held": Finding("warning", holder),
        }.get(row.state)
        if finding is not None:
            alike[finding].append(str(row.partition))
    for finding, numbers in alike.items():
        named = first_few(numbers, _NAMED)
        noun = "Partitions" if len(numbers) > 1 else "Partition"
        yield Finding(finding.level, f"{noun} {named}: {finding.text}.")


def _helpers(report: Report) -> Iterator[Finding]:
    for row in report.processes:
        if row.state == "silent":
            since = f"{row.heard_s:.0f} s ago, and did not say that it stopped"
            yield Finding("warning", f"The {row.role} {row.name} last reported {since}.")
    if not any(row.role == "learner" and row.state != "silent" for row in report.processes):
        yield Finding("warning", "No learner reports, so the model stays as it is.")
    if report.last_round and report.last_round.startswith("dropped"):
        yield Finding("warning", f"The learner's last round was {report.last_round}")
    if report.last_round and report.last_round.startswith("held"):
        yield Finding("problem", f"The learner's last round was {report.last_round}")


def _traffic(report: Report) -> Iterator[Finding]:
    recent = Counter(report.last_minute)
    if refused := under(recent, "refused"):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in refused.items())
        yield Finding("warning", f"Dead letters in the last minute: {reasons}.")
    served = recent if recent["served:unreported"] >= _ENOUGH_STEPS else Counter(report.totals)
    applied = served["served:fresh"] + served["served:stale"]
    if served["served:unreported"] >= _ENOUGH_STEPS and not applied and report.mode != "off":
        advice = "Until its events carry delta and action_id, no policy can be learned."
        yield Finding("warning", f"The ad system reports no applied actions. {advice}")
    defaults = recent if recent["in"] else Counter(report.totals)
    if report.mode == "live" and defaults["default:missed"] >= max(
        _ENOUGH_STEPS, defaults["default:applied"]
    ):
        missing = (
            "The ad server does not apply default plans, or does not report them. So a key is "
            "treated only after its first impression, and about half of the gain is lost. Upgrade "
            "its client, or have it read the deal (docs/serving.md)."
        )
        yield Finding("warning", missing, "no_default_plans")
    if (report.latency_p99_s or 0) > _SLOW_S:
        yield Finding("warning", f"Events wait over {_SLOW_S} s; {report.lag:,} are unread.")
