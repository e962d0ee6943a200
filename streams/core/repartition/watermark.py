"""The watermark (docs/guarantees.md), from the markers in one partition of the events topic.

Each source vouches for an event time. An idle marker vouches only for where the others stood when
it arrived, so the "idle" of a reader that has died does not let time move on.
"""

from collections.abc import Sequence

from msgspec import Struct

from streams.core.repartition.bundles import Bundle, Flow
from streams.core.repartition.inputs import InputTopic, topic_of

NO_WATERMARK = -(2**62)
END_OF_TIME = 2**62
STALE_MARK_MS = 5_000
"""An idle marker this much older than another worker's marker is from a worker that was frozen."""


class SourceState(Struct, array_like=True, gc=False):
    offset: int = 0
    """Records before it have been applied here, and are dropped if they come again."""
    progress: int = NO_WATERMARK
    watermark: int = NO_WATERMARK
    flow: Flow = Flow.CURRENT
    wall_ms: int = 0
    epoch: int = -1
    cut_ms: int = 0
    """Of the newest era of its log that has been told of here, and of the newest cut."""


class WatermarkTracker(Struct, array_like=True, gc=False):
    sources: dict[int, SourceState] = {}
    watermark: int = NO_WATERMARK
    wall_ms: int = 0
    idle_lead_ms: int | None = None
    """While all sources are idle: event time less wall time."""

    def admit(self, topics: Sequence[InputTopic]) -> None:
        for sources in [topic.sources for topic in topics]:
            if sources and sources[-1] not in self.sources:
                for source in sources:
                    self.sources.setdefault(source, SourceState())

    def observe(self, bundle: Bundle, grace_ms: int, hold_ms: int = 0) -> None:
        # The time is the other workers' or this one's, so a clock that was wrong is forgotten.
        marked = {marker.source for marker in bundle.markers}
        others = [state.wall_ms for source, state in self.sources.items() if source not in marked]
        self.wall_ms = max([bundle.wall_ms, *others])
        idle = []
        for marker in bundle.markers:
            source = self.sources[marker.source]
            if marker.offset < source.offset:
                continue
            if marker.flow == Flow.IDLE and bundle.wall_ms < self.wall_ms - STALE_MARK_MS:
                continue
            source.offset, source.flow, source.wall_ms = marker.offset, marker.flow, bundle.wall_ms
            source.progress = max(source.progress, marker.progress)
            source.watermark = END_OF_TIME if marker.flow == Flow.ENDED else source.progress
            if marker.flow == Flow.IDLE:
                idle.append(marker.source)
        level = self._level(grace_ms)
        for number in idle:
            # A silent producer may only have stalled, so wait where we last heard from it,
            # but never trail the active partitions by more than `hold_ms`.
            source, last_heard = self.sources[number], min(level, self._heard(number))
            source.watermark = max(source.progress, last_heard, level - hold_ms)
        least = min([source.watermark for source in self.sources.values()])
        if least == END_OF_TIME:
            self.watermark = END_OF_TIME
        else:
            self.watermark = max(self.watermark, min(least, self.wall_ms) - grace_ms)

    def _heard(self, number: int) -> int:
        """Where an idle source waits, in case its producer has only stalled.

        That is at its own progress, or else its topic's. An empty topic waits for nothing.
        """
        if (own := self.sources[number].progress) != NO_WATERMARK:
            return own
        topic = topic_of(number)
        known = max([s.progress for n, s in self.sources.items() if topic_of(n) == topic])
        return END_OF_TIME if known == NO_WATERMARK else known

    def _level(self, grace_ms: int) -> int:
        """Where event time stands, leaving idle sources aside."""
        sources = self.sources.values()
        busy = [source.watermark for source in sources if source.flow != Flow.IDLE]
        if busy:
            self.idle_lead_ms = None
            return min(busy)
        if self.idle_lead_ms is None:
            # The furthest progress, so that it does not matter which source fell silent last.
            furthest = max([source.progress for source in sources])
            if furthest == NO_WATERMARK:
                return NO_WATERMARK
            self.idle_lead_ms = max(furthest, self.watermark + grace_ms) - self.wall_ms
        return self.wall_ms + self.idle_lead_ms

    def holder(self) -> int | None:
        """The source that holds the watermark back; on a tie, one that is not idle."""
        sources = self.sources
        return min(
            sources,
            key=lambda s: (sources[s].watermark, sources[s].flow == Flow.IDLE),
            default=None,
        )

    def has_heard(self, but_for: set[int], since_ms: int) -> bool:
        """Does it know the sources, and have all the others been marked since this time?"""
        others = [state for source, state in self.sources.items() if source not in but_for]
        return bool(self.sources) and all(state.wall_ms >= since_ms for state in others)

    def backlog_floor(self, but_for: set[int], heard_within_ms: int) -> int:
        """The least progress among the other sources that are working off a backlog."""
        return min(
            [
                state.progress
                for source, state in self.sources.items()
                if state.flow == Flow.BACKLOG
                and source not in but_for
                and state.wall_ms >= self.wall_ms - heard_within_ms
            ],
            default=END_OF_TIME,
        )
