"""When each part of a deployment made progress, and the longest pause that each fault caused."""

import json
from bisect import bisect_left
from collections import defaultdict
from itertools import pairwise

LEARNER = "learner"


class Progress:
    def __init__(self, deployment):
        self._deployment = deployment
        self._read = defaultdict(int)
        self._rounds = None
        self.times_ms = defaultdict(list)
        """When each partition wrote committed actions, and when the learner told of a new round."""

    def follow(self):
        for record in self._new("actions"):
            times, written_ms = self.times_ms[record.partition()], record.timestamp()[1]
            if not times or written_ms > times[-1]:
                times.append(written_ms)
        for record in self._new("status"):
            status = json.loads(record.value())
            if status["role"] == LEARNER and status["rounds"] not in ({}, self._rounds):
                self._rounds = status["rounds"]
                self.times_ms[LEARNER].append(status["ts"])

    def _new(self, role):
        records = self._deployment.records(role)
        start, self._read[role] = self._read[role], len(records)
        return records[start:]

    def moved_since(self, wall_ms, parts):
        """Twice, since a batch is stamped before its commit, which may be what hangs."""
        return all(len(t := self.times_ms[part]) > 1 and t[-2] > wall_ms for part in parts)

    def longest_pause_s(self, parts, start_ms, end_ms):
        """Of any one of these parts, among the pauses that end in the period."""
        pauses = [0]
        for times in (self.times_ms[part] for part in parts):
            first, last = bisect_left(times, start_ms), bisect_left(times, end_ms)
            pauses += [b - a for a, b in pairwise(times[max(first - 1, 0) : last])]
        return round(max(pauses) / 1000, 1)
