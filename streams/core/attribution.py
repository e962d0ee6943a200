"""Which impression a click or purchase belongs to (docs/messages.md, "Rules").

Feedback that names an impression goes to it. Other feedback goes to the first of these whose step
is at most a window earlier. Only a purchase follows clicks.

1. The latest click on its item, and then the latest impression of its item.
2. The latest click that is not known to be another advertiser's.
3. The latest impression that is not known to be of another item, or another advertiser's.

The cost of an impression is feedback that names the impression itself.

Feedback waits in the key's state until nothing that may still come can change the answer.
Meanwhile the belief uses the best answer so far, so that a click moves the next action at once.

Only a key's newest steps are in memory. A search that may end among the older, paged ones
loads those and starts again.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from operator import attrgetter, itemgetter

from streams.core.repartition.watermark import END_OF_TIME
from streams.core.result import Counts
from streams.core.state.keyed import KeyState, Placed
from streams.core.state.rows import (
    Feedback,
    SeenEvent,
    Step,
    impressions_of,
    variant,
    variant_checksum,
)
from streams.core.state.users import KeyName
from streams.messages.inputs import CLICK, IMPRESSION, PURCHASE
from streams.messages.money_warnings import PRICE_TAKEN
from streams.serving import Serving

_Found = tuple[tuple[int, str, tuple[object, ...]], str | None, str | None, Placed | None]
"""An event's rank (its time first), item and advertiser, and where its followers go."""
_Fits = Callable[[str | None, str | None], bool]
"""Whether feedback may follow an event with this item and advertiser."""
_rank = itemgetter(0)
_turn = attrgetter("ts", "kind", "id")


def credit(placed: Placed, feedback: Feedback) -> None:
    step, impression = placed
    impression.credits += (feedback,)
    if feedback.kind == CLICK:
        step.clicks += 1
    elif feedback.kind == PURCHASE:
        step.purchases += 1


def undo_credit(placed: Placed) -> None:
    step, impression = placed
    kind, impression.credits = impression.credits[-1].kind, impression.credits[:-1]
    if kind == CLICK:
        step.clicks -= 1
    elif kind == PURCHASE:
        step.purchases -= 1


def may_follow_waiting_click(key_state: KeyState, feedback: Feedback) -> bool:
    """`Attribution.place` sees such a click only once it is credited provisionally."""
    if feedback.kind != PURCHASE or feedback.impression_id is not None or not key_state.head.steps:
        return False
    return any(waiting.kind == CLICK for waiting in key_state.head.pending)


def why_unplaced(key_state: KeyState, feedback: Feedback) -> str:
    if feedback.impression_id is None:
        return "no_impression"
    if not (named := key_state.impressions(feedback.impression_id)):
        return "unknown_impression"
    return "before_impression" if feedback.ts < named[0][1].ts else "after_window"


class Attribution:
    def __init__(self, serving: Serving) -> None:
        self.read_until_ms = END_OF_TIME
        """While an input works off a backlog, clicks from after this time may be still to come."""
        self._deferred: dict[KeyName, int] = {}
        """The keys with a purchase that waits only for that, and its time."""
        self._window_ms = serving.window_ms
        self._grace_ms = serving.grace_ms

    def caught_up(self) -> list[KeyName]:
        """The keys to settle again. After a restart, their timers see to them instead."""
        names = [name for name, ts in self._deferred.items() if ts <= self.read_until_ms]
        for name in names:
            del self._deferred[name]
        return names

    def deadline(self, feedback: Feedback) -> int:
        """Its impression may be dated one grace later, and that one's request another."""
        return feedback.ts + 2 * self._grace_ms

    def settle(
        self, key_state: KeyState, watermark: int, counts: Counts
    ) -> Iterator[tuple[Feedback, Placed | None, bool]]:
        """Credits and yields the feedback that is final, with its money filled in.

        With each come its place and, for a purchase, whether that ad had been clicked.
        """
        head = key_state.head
        waiting: list[Feedback] = []
        timeline: list[_Found] = []
        for feedback in sorted(head.pending, key=_turn):
            name = feedback.impression_id
            named = [] if name is None else key_state.impressions(name)
            may_wait = self.deadline(feedback) >= watermark
            if may_wait and not self._is_final(key_state, feedback, named):
                waiting.append(feedback)
                continue
            placed = (
                self._named(named, feedback) if named else self.place(key_state, feedback, timeline)
            )
            clicked = False
            if placed is None:
                head.held -= 1
            else:
                if feedback.amount is None:
                    feedback.amount = (
                        placed[1].click_cost if feedback.kind == CLICK else placed[1].price
                    )
                    if feedback.kind == PURCHASE:
                        counts[PRICE_TAKEN] += 1
                feedback.impression_id = None  # its place now says so
                credit(placed, feedback)
                clicked = feedback.kind == PURCHASE and (
                    _was_clicked(placed[1], feedback.ts)
                    or self._awaits_click(key_state, placed, waiting)
                )
            yield feedback, placed, clicked
        head.pending = tuple(waiting)

    def _awaits_click(self, key_state: KeyState, placed: Placed, waiting: list[Feedback]) -> bool:
        return any(self.place(key_state, each) == placed for each in waiting if each.kind == CLICK)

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
        if feedback.impression_id is not None:
            return self._named(key_state.impressions(feedback.impression_id), feedback)
        timeline = [] if timeline is None else timeline
        for follows_click, fits in _rules(feedback):
            while True:
                if follows_click:
                    found = self._latest_click(key_state, feedback.ts, fits)
                else:
                    found = _latest_impression(key_state, feedback.ts, fits, timeline)
                paged = key_state.head.paged
                if paged is None or (found and found[0][0] > paged.latest_ts):
                    break
                key_state.load()
            if found and found[3] and feedback.ts - found[3][0].ts <= self._window_ms:
                return found[3]
        return None

    def _named(self, namesakes: list[Placed], feedback: Feedback) -> Placed | None:
        """Of several impressions with its id: that of its item, and then the last before it."""
        ts, best = feedback.ts, None
        for step, ad in namesakes:
            if not ad.ts - self._grace_ms <= ts <= step.ts + self._window_ms:
                continue
            if feedback.kind == IMPRESSION and feedback.line != variant_checksum(ad):
                continue
            if best is None or _preference(ad, feedback) > _preference(best[1], feedback):
                best = step, ad
        return best

    def _latest_click(self, key_state: KeyState, ts: int, fits: _Fits) -> _Found | None:
        clicks: list[_Found] = [
            (
                (click.ts, click.id, (ad.ts, ad.id, variant(ad))),
                ad.item or click.item,
                ad.advertiser or click.advertiser,
                (step, ad),
            )
            for step in key_state.head.steps
            if step.clicks and ts - step.ts <= self._window_ms
            for ad in impressions_of(step)
            for click in ad.credits
            if click.kind == CLICK and click.ts <= ts
        ]
        return max([click for click in clicks if fits(*click[1:3])], key=_rank, default=None)

    def _is_final(self, key_state: KeyState, feedback: Feedback, named: list[Placed]) -> bool:
        """Does it name an impression beyond doubt, in a step that will not change?"""
        if feedback.kind == IMPRESSION:
            named = [each for each in named if variant_checksum(each[1]) == feedback.line][:1]
        if len(named) != 1 or named[0][0].awaits is not None:
            return False
        ad = named[0][1]
        unread = feedback.kind == PURCHASE and feedback.ts > self.read_until_ms
        if unread and not _was_clicked(ad, feedback.ts):
            self._deferred[key_state.user_id, key_state.category_id] = feedback.ts
            return False
        return agree(ad.item, feedback.item)


def agree(one: str | None, other: str | None) -> bool:
    """Unless both are given, and differ."""
    return one is None or other is None or one == other


def _rules(feedback: Feedback) -> list[tuple[bool, _Fits]]:
    """In order: whether it follows a click or an impression, and which ones it may."""
    item, advertiser = feedback.item, feedback.advertiser
    rules: list[tuple[bool, _Fits]] = []
    if item is not None:
        rules += [(click, lambda theirs, _: theirs == item) for click in (True, False)]
    rules.append((True, lambda _, by: agree(by, advertiser)))
    rules.append((False, lambda theirs, by: agree(theirs, item) and agree(by, advertiser)))
    return rules if feedback.kind == PURCHASE else [rule for rule in rules if not rule[0]]


def _preference(ad: Step, feedback: Feedback) -> tuple[object, ...]:
    same_item = ad.item is not None and ad.item == feedback.item
    return same_item, ad.ts <= feedback.ts, -abs(feedback.ts - ad.ts), variant(ad)


def _was_clicked(ad: Step, ts: int) -> bool:
    return any(each.kind == CLICK and each.ts <= ts for each in ad.credits)


def _latest_impression(
    key_state: KeyState, ts: int, fits: _Fits, timeline: list[_Found]
) -> _Found | None:
    """A sealed impression can still be the latest one; it then leads nowhere."""
    head = key_state.head
    if head.paged is not None:
        timeline = []  # not to be shared: a later search may load more steps
    if not timeline:
        timeline += [_found(ad, (step, ad)) for step in head.steps for ad in impressions_of(step)]
        timeline += [_found(ad, None) for ad in head.seen if ad.kind == IMPRESSION]
        timeline.sort(key=_rank)
    for index in reversed(range(bisect_right(timeline, ts, key=lambda found: found[0][0]))):
        if fits(*timeline[index][1:3]):
            return timeline[index]
    return None


def _found(ad: Step | SeenEvent, placed: Placed | None) -> _Found:
    return (ad.ts, ad.id, variant(ad)), ad.item, ad.advertiser, placed
