"""The reference world's shoppers on one fast clock. Each visits for one episode."""

from dataclasses import fields, replace

import numpy as np

from disa.arrays import Bools, Floats, Ints
from disa.study.world import Outcomes, Requests, World


def _select(requests: Requests, chosen: Bools) -> Requests:
    return Requests(**{f.name: getattr(requests, f.name)[chosen] for f in fields(requests)})


def _join(a: Requests, b: Requests) -> Requests:
    names = [field.name for field in fields(a)]
    return Requests(**{n: np.concatenate([getattr(a, n), getattr(b, n)]) for n in names})


class Shoppers:
    """Time moves in rounds, in which a shopper makes one request at most.

    A round holds the requests within `span_ms` of the earliest one that waits. So no event is
    ever more than that behind another, and a grace of `span_ms` keeps all ahead of the watermark.
    """

    def __init__(self, world: World, start_ms: int, span_ms: int, rng: np.random.Generator) -> None:
        self.arrived = 0
        self.now_ms = start_ms
        self._world = world
        self._span_ms = span_ms
        self._rng = rng
        self._waiting = world.episodes(0, rng).requests
        self._due_ms: Ints = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self._waiting)

    def next_round(self, newcomers: int) -> tuple[Requests, Ints]:
        """The round's requests, whose `episode` is the shopper's number, and their times."""
        before_ms = self.now_ms
        if len(self):
            self.now_ms = max(self.now_ms, int(self._due_ms.min()) + self._span_ms)
        new = self._world.episodes(newcomers, self._rng).requests
        self._add(
            replace(new, episode=new.episode + self.arrived),
            self._rng.integers(before_ms, self.now_ms + 1, newcomers),
        )
        self.arrived += newcomers
        due = self._due_ms <= self.now_ms
        requests, times = _select(self._waiting, due), self._due_ms[due]
        self._waiting, self._due_ms = _select(self._waiting, ~due), self._due_ms[~due]
        return requests, times

    def respond(self, requests: Requests, times: Ints, deltas: Floats) -> Outcomes:
        episodes = self._world.episodes(0, self._rng)
        episodes.requests = requests
        outcomes = episodes.apply(deltas)
        self._add(episodes.requests, times[~outcomes.done] + episodes.requests.gap_ms)
        return outcomes

    def _add(self, requests: Requests, due_ms: Ints) -> None:
        self._waiting = _join(self._waiting, requests)
        self._due_ms = np.concatenate([self._due_ms, due_ms])
