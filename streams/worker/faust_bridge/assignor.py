"""Faust's sticky assignor, made even. By itself it fills some workers while others get nothing."""

from collections.abc import Mapping, MutableMapping
from typing import Any

from faust.assignor import PartitionAssignor


class EvenAssignor(PartitionAssignor):
    def _protocol_assignments(self, assignments: Any, *others: Any) -> Any:
        even_out({member: assignment.actives for member, assignment in assignments.items()})
        return super()._protocol_assignments(assignments, *others)


def even_out(members: Mapping[str, MutableMapping[str, list[int]]]) -> None:
    """Moves as few of each topic's partitions as it takes for counts to differ by one at most."""
    for topic in {topic for assigned in members.values() for topic in assigned}:
        shares = []
        for member in sorted(members):
            members[member][topic] = share = sorted(members[member].get(topic, ()))
            shares.append(share)
        while len(most := max(shares, key=len)) > len(fewest := min(shares, key=len)) + 1:
            fewest.append(most.pop())
