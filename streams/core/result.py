"""What a batch gives: messages, changed rows and counts."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from streams.core.state.store import Changes
from streams.messages.inputs import Refusal
from streams.messages.outputs import OUTPUTS, Record, Source, dead_letter

Counts = defaultdict[str, int]


@dataclass
class Result:
    records: dict[str, list[Record]] = field(default_factory=lambda: {o: [] for o in OUTPUTS})
    changes: Changes = field(default_factory=dict)
    counts: Counts = field(default_factory=lambda: defaultdict(int))
    """Increments of the totals that docs/messages.md lists under "Counts"."""
    payments: list[tuple[str, float, float]] = field(default_factory=list)
    """For the spend guard, which cannot wait for rewards: each new sum's user, revenue and cost."""
    visitors: list[str] = field(default_factory=list)
    """For the check on the arms' sizes: the user of each new event."""

    def refuse(
        self,
        refusal: Refusal,
        kind: str | None,
        source: Source,
        raw: bytes | None,
        within: Mapping[str, str] | None = None,
    ) -> None:
        letter = dead_letter(refusal.reason, refusal.detail, kind, source, raw, within)
        self.records["dead-letters"].append(letter)
        self.counts[f"refused:{refusal.reason}"] += 1
        self.counts["in"] += 1
