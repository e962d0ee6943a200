"""Which impression a click or purchase belongs to (docs/messages.md, "Rules").

Feedback that names an impression goes to it. Otherwise a purchase follows the latest click, and a
click the latest impression. Its step must be at most a window earlier. The cost of an impression
is feedback that names the impression itself. A refund goes to no step.

Feedback waits in the key's state until nothing that may still come can change the answer.
Meanwhile the belief uses the best answer so far, so that a click moves the next action at once.

Only a key's newest steps are in memory. A search that may end among the older, spilled ones
loads some of those and starts again.
"""

from bisect import bisect_right
from collections.abc import Iterator
from operator import attrgetter, itemgetter

from streams.core.result import Counts
from streams.core.state.keyed import KeyState, Placed
from streams.core.state.rows import Feedback, SeenEvent
from streams.messages.inputs import CLICK, IMPRESSION, NO_CATEGORY, PURCHASE, REFUND
from streams.messages.money_warnings import PRICE_TAKEN
from streams.serving import Serving

_Found = tuple[int, str, Placed | None]
"""An event's time and id, and where feedback that follows it goes."""
_NOTHING: _Found = (-1, "", None)
_rank = itemgetter(0, 1)
_turn = attrgetter("ts", "kind", "id")


def credit(placed: Placed, feedback: Feedback) -> None:
    step, impression = placed
    impression.credits.append(feedback)
    if feedback.kind == CLICK:
        step.clicks += 1
    elif feedback.kind == PURCHASE:
        step.purchases += 1
    else:
        step.charges += 1


def undo_credit(placed: Placed) -> None:
    step, impression = placed
    if (kind := impression.credits.pop().kind) == CLICK:
        step.clicks -= 1
    elif kind == PURCHASE:
        step.purchases -= 1
    else:
        step.charges -= 1


def may_follow_waiting_click(key_state: KeyState, feedback: Feedback) -> bool:
    """`Attribution.place` sees such a click only once it is credited provisionally."""
    if feedback.kind != PURCHASE or feedback.impression_id is not None or not key_state.head.steps:
        return False
    return any(waiting.kind == CLICK for waiting in key_state.head.pending)


def why_unplaced(key_state: KeyState, feedback: Feedback) -> str:
    if feedback.impression_id is None:
        return "no_impression"
    if (named := key_state.impression(feedback.impression_id)) is None:
        return "unknown_impression"
    return "before_impression" if feedback.ts < named[1].ts else "after_window"


class Attribution:
    def __init__(self, serving: Serving) -> None:
        self._window_ms = serving.window_ms
        self._grace_ms = serving.grace_ms

    def deadline(self, feedback: Feedback) -> int:
        """Its impression may be dated one grace later, and that one's request another."""
        return feedback.ts + 2 * self._grace_ms

    def settle(
        self, key_state: KeyState, watermark: int, counts: Counts
    ) -> Iterator[tuple[Feedback, Placed | None]]:
        """Credits and yields the feedback that is final, with its money filled in."""
        head = key_state.head
        waiting = []
        timeline: list[_Found] = []
        for feedback in sorted(head.pending, key=_turn):
            if self.deadline(feedback) >= watermark and not _is_final(key_state, feedback):
                waiting.append(feedback)
                continue
            placed = self.place(key_state, feedback, timeline)
            if placed is None:
                head.held -= 1
                head.seen.append(
                    SeenEvent(feedback.ts, feedback.kind, feedback.id, feedback.content)
                )
            else:
                if feedback.amount is None:
                    feedback.amount = placed[1].bid if feedback.kind == CLICK else placed[1].price
                    counts[PRICE_TAKEN] += feedback.kind == PURCHASE
                feedback.impression_id = None  # its place now says so
                credit(placed, feedback)
            yield feedback, placed
        head.pending = waiting

    def credit_provisionally(self, key_state: KeyState) -> list[Placed]:
        """Credits the waiting feedback for now. The caller must `undo_credit` each place."""
        places = []
        timeline: list[_Found] = []
        for feedback in key_state.head.pending:
            if (placed := self.place(key_state, feedback, timeline)) is not None:
                credit(placed, feedback)
                places.append(placed)
        return places

    def place(
        self, key_state: KeyState, feedback: Feedback, timeline: list[_Found] | None = None
    ) -> Placed | None:
        """Where the feedback goes, by what is known now.

        Calls that share a `timeline` sort the impressions once between them.
        """
        if feedback.kind == REFUND:
            return None
        if feedback.impression_id is not None:
            placed = key_state.impression(feedback.impression_id)
            if placed is not None and feedback.ts < placed[1].ts - self._grace_ms:
                return None
        else:
            timeline = [] if timeline is None else timeline
            ts, placed = self._followed(key_state, feedback, timeline)
            while key_state.head.spilled is not None and ts <= key_state.head.spilled.latest_ts:
                key_state.load_more()
                ts, placed = self._followed(key_state, feedback, timeline)
        in_reach = placed is not None and feedback.ts - placed[0].ts <= self._window_ms
        return placed if in_reach else None

    def _followed(
        self, key_state: KeyState, feedback: Feedback, timeline: list[_Found]
    ) -> tuple[int, Placed | None]:
        """The time and place of the click or impression that it follows, spilled steps aside."""
        head, ts = key_state.head, feedback.ts
        if feedback.kind == PURCHASE:
            clicks: list[_Found] = [
                (click.ts, click.id, (step, impression))
                for step in head.steps
                if step.clicks and ts - step.ts <= self._window_ms
                for impression in step.impressions
                for click in impression.credits
                if click.kind == CLICK and click.ts <= ts
            ]
            if clicks or head.spilled is not None:
                return max(clicks, key=_rank, default=_NOTHING)[::2]
        if head.spilled is not None:
            timeline = []  # not to be shared: a later search may load more steps
        if not timeline:
            timeline += _impressions(key_state)
        return timeline[bisect_right(timeline, ts, key=itemgetter(0)) - 1][::2]


def _impressions(key_state: KeyState) -> list[_Found]:
    """In order. A sealed impression can still be the latest one; it then leads nowhere."""
    found: list[_Found] = [_NOTHING]
    found += [(i.ts, i.id, (step, i)) for step in key_state.head.steps for i in step.impressions]
    found += [(e.ts, e.id, None) for e in key_state.head.seen if e.kind == IMPRESSION]
    return sorted(found, key=_rank)


def _is_final(key_state: KeyState, feedback: Feedback) -> bool:
    """Can it reach no step at all, or does it name one that will not change?"""
    if feedback.kind == REFUND or key_state.category_id == NO_CATEGORY:
        return True
    placed = (
        None if feedback.impression_id is None else key_state.impression(feedback.impression_id)
    )
    return placed is not None and placed[0].awaits is None
