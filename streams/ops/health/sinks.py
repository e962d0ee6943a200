"""What `disa status` says of each Redis that sinks fill."""

from collections.abc import Iterator

from streams.messages.status import SinkStatus
from streams.ops.health.cluster import is_up
from streams.ops.health.finding import Finding
from streams.ops.health.report import Report


def sink_summary(report: Report) -> str:
    parts = []
    for address, sinks in _by_redis(report).items():
        state = "serving" if any(sink.state == "serving" for sink in sinks) else "not serving"
        lag = sum(sink.lag for sink in sinks)
        parts.append(f"{address} is {state}, with {len(sinks)} sink(s) and a lag of {lag:,}")
    return "; ".join(parts)


def sink_findings(report: Report) -> Iterator[Finding]:
    for address, sinks in _by_redis(report).items():
        causes = sorted({sink.cause for sink in sinks if sink.cause})
        if not any(sink.state == "serving" for sink in sinks):
            why = "; ".join(causes) or ("its sinks are starting" if sinks else "no sink reports")
            yield Finding(
                "problem", f"Ad servers that read {address} get δ = 1: {why.rstrip('.')}."
            )
        elif causes:
            yield Finding(
                "warning", f"A sink of {address} does not serve: {causes[0].rstrip('.')}."
            )
        if any(sink.evicting for sink in sinks):
            effect = "each time δ is 1 until it has been filled anew. Give it more memory"
            yield Finding("problem", f"Redis at {address} evicts keys, and {effect}.")
        elif policy := next((s.evicting_policy for s in sinks if s.evicting_policy), None):
            cure = "Set maxmemory-policy to noeviction."
            yield Finding("warning", f"Redis at {address} may evict keys, under {policy}. {cure}")
        if invalid := sum(sink.invalid for sink in sinks):
            text = f"The sinks of {address} could not use {invalid:,} actions."
            yield Finding(
                "warning", f"{text} Check who writes to the action topic, and their versions."
            )


def _by_redis(report: Report) -> dict[str, list[SinkStatus]]:
    """The sinks that are up, for each Redis that has been heard of."""
    up = [sink for sink in report.sinks if is_up(sink, report.ts)]
    addresses = sorted({sink.redis for sink in report.sinks})
    return {address: [sink for sink in up if sink.redis == address] for address in addresses}
