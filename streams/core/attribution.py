"""Rule 4: which impression a click or purchase belongs to.

Feedback waits in the ledger until nothing that may still come can change the answer. Meanwhile
the belief uses the best answer so far, so that a click moves the next action at once.
"""

from collections.abc import Callable, Iterator

from streams.core.events import CLICK, IMPRESSION, PURCHASE
from streams.core.ledger import Ledger, Placed
from streams.core.rows import Feedback, Spent
from streams.settings import Settings

_Found = tuple[tuple[int, str], Placed | None]
"""An event's rank in time, and where feedback that follows it goes."""


def credit(placed: Placed, feedback: Feedback) -> None:
    step, impression = placed
    impression.credits.append(feedback)
    if feedback.kind == CLICK:
        step.clicks += 1
    else:
        step.purchases += 1


def uncredit(placed: Placed) -> None:
    step, impression = placed
    if impression.credits.pop().kind == CLICK:
        step.clicks -= 1
    else:
        step.purchases -= 1


class Attribution:
    def __init__(self, settings: Settings) -> None:
        self._window_ms = settings.window_ms
        self._grace_ms = settings.grace_ms

    def deadline(self, feedback: Feedback) -> int:
        """Its impression may be dated one grace later, and that one's request another."""
        return feedback.ts + 2 * self._grace_ms

    def settle(self, ledger: Ledger, watermark: int) -> Iterator[tuple[Feedback, Placed | None]]:
        """Credits and yields the feedback that is final, with its money filled in."""
        head = ledger.head
        waiting = []
        for feedback in sorted(head.pending, key=lambda f: (f.ts, f.kind, f.id)):
            if self.deadline(feedback) >= watermark and not _names_final_step(ledger, feedback):
                waiting.append(feedback)
                continue
            placed = self.place(ledger, feedback)
            if placed is None:
                head.held -= 1
                head.spent.append(Spent(feedback.ts, feedback.kind, feedback.id))
            else:
                if feedback.amount is None:
                    feedback.amount = placed[1].bid if feedback.kind == CLICK else placed[1].price
                feedback.impression_id = None  # its place now says so
                credit(placed, feedback)
            yield feedback, placed
        head.pending = waiting

    def pencil_in(self, ledger: Ledger) -> list[Placed]:
        """Credits the waiting feedback for now. The caller must `uncredit` each place."""
        places = []
        for feedback in ledger.head.pending:
            if (placed := self.place(ledger, feedback)) is not None:
                credit(placed, feedback)
                places.append(placed)
        return places

    def place(self, ledger: Ledger, feedback: Feedback) -> Placed | None:
        """Where the feedback goes, by what is known now."""
        if feedback.impression_id is not None:
            placed = ledger.impression(feedback.impression_id)
            if placed is not None and feedback.ts < placed[1].ts - self._grace_ms:
                return None
        else:
            placed = None
            if feedback.kind == PURCHASE:
                placed = _latest(ledger, feedback.ts, self._clicks)
            placed = placed or _latest(ledger, feedback.ts, _impressions)
        in_reach = placed is not None and feedback.ts - placed[0].ts <= self._window_ms
        return placed if in_reach else None

    def _clicks(self, ledger: Ledger, ts: int) -> list[_Found]:
        return [
            ((click.ts, click.id), (step, impression))
            for step in ledger.head.steps
            if step.clicks and ts - step.ts <= self._window_ms
            for impression in step.impressions
            for click in impression.credits
            if click.kind == CLICK and click.ts <= ts
        ]


def _impressions(ledger: Ledger, ts: int) -> list[_Found]:
    """A sealed impression can still be the latest one. It then leads nowhere."""
    found: list[_Found] = [
        ((impression.ts, impression.id), (step, impression))
        for step in ledger.head.steps
        for impression in step.impressions
        if impression.ts <= ts
    ]
    spent = ledger.head.spent
    return found + [((e.ts, e.id), None) for e in spent if e.kind == IMPRESSION and e.ts <= ts]


def _latest(
    ledger: Ledger, ts: int, search: Callable[[Ledger, int], list[_Found]]
) -> Placed | None:
    rank, placed = max(search(ledger, ts), key=lambda found: found[0], default=((-1, ""), None))
    cold = ledger.head.cold
    if cold is not None and rank[0] <= cold.latest_ts:
        ledger.thaw()
        return _latest(ledger, ts, search)
    return placed


def _names_final_step(ledger: Ledger, feedback: Feedback) -> bool:
    placed = None if feedback.impression_id is None else ledger.impression(feedback.impression_id)
    return placed is not None and placed[0].awaits is None
