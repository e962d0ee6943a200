"""The receiving end of a source's records: an entry's parts become events and dead letters."""

from streams.core.repartition.bundles import Mapped
from streams.core.repartition.inputs import Inputs
from streams.core.result import Result
from streams.messages.forgotten import Forgotten
from streams.messages.inputs import Event, Refusal, count_keys
from streams.serde.events import parse_screened


def unpack_mapped(
    inputs: Inputs,
    origin: tuple[int, int],
    mapped: Mapped,
    events: list[Event],
    result: Result,
    forgotten: Forgotten,
) -> int:
    """Returns how many keys' worth of work it adds. `origin` is the source and the offset."""
    if mapped.skipped is not None:
        result.counts[f"skipped:{mapped.skipped}"] += 1
    keys = 0
    for kind, raw in mapped.events:
        events.append(event := parse_screened(kind, raw, origin))
        keys += count_keys(event)
    if mapped.refusals and forgotten.covers_refused(mapped.raw, mapped.people, origin):
        result.counts["skipped:forgotten"] += 1
        return keys
    for refused_kind, part, reason, detail in mapped.refusals:
        source = inputs.place(*origin)
        result.refuse(Refusal(reason, detail), refused_kind, source, mapped.raw, {"part": part})
        keys += 1 + len(mapped.raw or b"") // 1_000
    return keys
