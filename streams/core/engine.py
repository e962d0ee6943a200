"""One partition's work on one batch: join, reward, decide, seal.

`Engine.process` only reads the table. Whoever runs it publishes the result's messages and writes
its changes, both or neither, before the next call.
"""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import json

from disa.model import Model
from streams.core.actions import Decider
from streams.core.attribution import Attribution, may_follow_waiting_click, uncredit
from streams.core.beliefs import Tracker
from streams.core.bundles import source_of
from streams.core.events import IMPRESSION, KINDS, REQUEST, AdMessage, Event, Refusal
from streams.core.ledger import MAX_STEPS, Ledger
from streams.core.messages import OUTPUTS, Record, Source, dead_letter, encode
from streams.core.outcomes import Outcomes, Sealed
from streams.core.plans import Shapes
from streams.core.rows import Feedback, Head, Step
from streams.core.steps import StepMaker, how_served
from streams.core.store import LEDGER, Changes, Store
from streams.core.timers import Timers
from streams.core.watermark import END_OF_TIME, NO_WATERMARK
from streams.settings import Settings

MAX_KEY_EVENTS = 2_000
MAX_DUE = 1_000
"""Keys woken in one call, so that a leap of the watermark is worked off in bounded batches."""

Name = tuple[str, str]
"""A user and a category."""
Arrival = tuple[Event, bytes | None, Source | tuple[int, int]]
"""An event, its bytes, and where it came from; a bare pair is an input partition and an offset."""

_decode_key = json.Decoder(Name).decode


@dataclass
class Result:
    records: dict[str, list[Record]] = field(default_factory=lambda: {o: [] for o in OUTPUTS})
    changes: Changes = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    """Increments of the totals that docs/messages.md lists under "Counts"."""

    def refuse(self, refusal: Refusal, kind: str | None, source: Source, raw: bytes | None) -> None:
        letter = dead_letter(refusal.reason, refusal.detail, kind, source, raw)
        self.records["dead-letters"].append(letter)
        self.counts[f"refused:{refusal.reason}"] += 1
        self.counts["in"] += 1


class Engine:
    def __init__(self, settings: Settings, store: Store, watermark: int = NO_WATERMARK) -> None:
        self.watermark = watermark
        self._settings = settings
        self._store = store
        self._window_ms = settings.window_ms
        self._grace_ms = settings.grace_ms
        self._shapes = Shapes(store)
        self._timers = Timers(store)
        self._steps = StepMaker(settings, self._shapes)
        self._attribution = Attribution(settings)
        self.serve(settings, None)

    def serve(self, settings: Settings, model: Model | None) -> None:
        """Takes up a model, and the mode and ramp of `settings`, for the batches to come."""
        self._tracker = Tracker(model) if model else None
        self._decider = Decider(settings, self._tracker)
        self._outcomes = Outcomes(settings, model, self._shapes)

    @property
    def unfinished(self) -> bool:
        """Is something due that the last call had no room for?"""
        return self._timers.any_due(self.watermark)

    def process(self, arrivals: list[Arrival], watermark: int, result: Result) -> None:
        """Joins the events under the old watermark, then moves on to the new one."""
        # A stable sort by time saves reordering steps. Of duplicates, the earliest comes first.
        arrivals = sorted(arrivals, key=lambda arrival: (arrival[0].ts, arrival[0].kind))
        named = self._load([(e.user_id, category) for e, _, _ in arrivals for category in e.ads])
        changed = self._join(arrivals, named, result)
        self.watermark = max(self.watermark, watermark)
        named |= self._load([name for name in self._due(result.changes) if name not in named])
        ledgers = list(named.values())
        for ledger in ledgers:
            if ledger.head.pending:
                self._reward(ledger, result)
        self._decide(changed, result)
        sealed: list[Sealed] = []
        for ledger in ledgers:
            self._seal(ledger, sealed)
        if sealed:
            result.records["trajectories"] += self._outcomes.trajectories(sealed)
            result.counts["trajectories"] += len(sealed)
            result.counts["steps"] += sum(len(trajectory.steps) for trajectory in sealed)
        self._save(ledgers, result)

    def _due(self, changes: Changes) -> list[Name]:
        timers = self._timers.pop_due(self.watermark, MAX_DUE, changes)
        return [_decode_key(key) for _, key in timers]

    def _load(self, names: list[Name]) -> dict[Name, Ledger]:
        names, store = list(dict.fromkeys(names)), self._store
        keys = list(map(encode, names))
        rows = store.get_many([LEDGER + key for key in keys]) if keys else []
        return {
            name: Ledger(key, name[0], name[1], row, store)
            for name, key, row in zip(names, keys, rows, strict=True)
        }

    def _join(
        self, arrivals: list[Arrival], ledgers: dict[Name, Ledger], result: Result
    ) -> list[Ledger]:
        """Returns the ledgers whose open trajectory changed."""
        changed: dict[Ledger, None] = {}
        accepted = duplicates = behind = 0
        for event, raw, origin in arrivals:
            try:
                fresh = self._add(event, ledgers, changed, result.counts)
            except Refusal as refusal:
                result.refuse(refusal, KINDS[event.kind], self._source(origin), raw)
                continue
            accepted += fresh
            duplicates += not fresh
            behind += fresh and event.ts < self.watermark
        totals = {"accepted": accepted, "duplicate": duplicates, "behind": behind}
        result.counts.update(totals | {"in": accepted + duplicates})
        return list(changed)

    def _source(self, origin: Source | tuple[int, int]) -> Source:
        return origin if isinstance(origin, Source) else source_of(self._settings, *origin)

    def _add(
        self,
        event: Event,
        ledgers: dict[Name, Ledger],
        changed: dict[Ledger, None],
        counts: Counter[str],
    ) -> bool:
        """Says whether the event is new. A request still reaches the keys that have room."""
        late_before = self.watermark - self._window_ms
        if event.ts < late_before:
            detail = f"ts {event.ts} is over a window behind the watermark, {self.watermark}"
            raise Refusal("late", detail)
        kind, event_id, fresh, full = event.kind, event.id, not event.ads, []
        for category_id, ads in event.ads.items():
            ledger = ledgers[event.user_id, category_id]
            head = ledger.head
            if ledger.may_hold(kind, event_id) and ledger.holds(kind, event_id, late_before):
                continue
            if head.held + len(head.spent) >= MAX_KEY_EVENTS and _is_full(head, late_before):
                full.append(category_id)
                continue
            fresh = True
            head.held += 1
            ledger.note(kind, event_id)
            if self._place(ledger, event, ads, counts):
                changed[ledger] = None
        if full:
            detail = f"user {event.user_id!r} holds 2,000 unsealed events in category {full[0]!r}"
            raise Refusal("key_overflow", detail)
        return fresh

    def _place(
        self, ledger: Ledger, event: Event, ads: list[AdMessage], counts: Counter[str]
    ) -> bool:
        """Says whether the event may have changed the open trajectory."""
        if event.kind == IMPRESSION:
            step = self._steps.add_impression(ledger, event, ads)
        elif event.kind == REQUEST:
            step = self._steps.add_request(ledger, event, ads)
        else:
            feedback = Feedback(event.ts, event.kind, event.id, event.amount, event.names)
            ledger.head.pending.append(feedback)
            if may_follow_waiting_click(ledger, feedback):
                return True
            placed = self._attribution.place(ledger, feedback)
            return placed is not None and ledger.is_open(placed[0])
        if step.kind == event.kind:
            counts[how_served(ledger, step)] += 1
        return True

    def _reward(self, ledger: Ledger, result: Result) -> None:
        for feedback, placed in self._attribution.settle(ledger, self.watermark):
            result.records["rewards"].append(self._outcomes.reward(ledger, feedback, placed))
            outcome = "unattributed" if placed is None else "attributed"
            result.counts[f"{outcome}:{KINDS[feedback.kind]}"] += 1

    def _seal(self, ledger: Ledger, sealed: list[Sealed]) -> None:
        """Seals and forgets what is due, and sets a timer for what comes next."""
        head, watermark, window_ms = ledger.head, self.watermark, self._window_ms
        deadline = self._attribution.deadline(head.pending[0]) if head.pending else END_OF_TIME
        popped: list[Step] = []
        while head.steps:
            seal_at = ledger.first_end_ts() + window_ms + 2 * self._grace_ms
            if seal_at >= watermark:
                deadline = min(deadline, seal_at)
                break
            steps = ledger.pop_trajectory()
            popped += steps
            followed = bool(head.steps) and head.steps[0].ts - steps[-1].ts <= window_ms
            sealed.append(
                Sealed(ledger, steps, "cap" if followed and len(steps) == MAX_STEPS else "window")
            )
        if head.spent or popped:
            # While steps are open, a sealed impression may still be some feedback's latest.
            ledger.forget(watermark - window_ms - (3 * self._grace_ms if head.steps else 0), popped)
            if head.spent and not head.steps:
                deadline = min(deadline, max(event.ts for event in head.spent) + window_ms)
        wakes = head.wakes
        while wakes and wakes[-1] < watermark:
            wakes.pop()
        if deadline < (wakes[-1] if wakes else END_OF_TIME):
            wakes.append(deadline)
            self._timers.set(deadline, ledger.key)

    def _decide(self, ledgers: list[Ledger], result: Result) -> None:
        if not ledgers:
            return
        waiting = [ledger for ledger in ledgers if ledger.head.pending]
        pencilled = [placed for ledger in waiting for placed in self._attribution.pencil_in(ledger)]
        self._shapes.keep(self._decider.shape, result.changes)
        result.records["actions"] += self._decider.decide(ledgers, result.counts)
        result.counts["actions"] += len(ledgers)
        for placed in pencilled:
            uncredit(placed)

    def _save(self, ledgers: list[Ledger], result: Result) -> None:
        changes = result.changes
        self._shelve([ledger for ledger in ledgers if len(ledger.head.steps) > 1], changes)
        result.counts["keys"] += sum([ledger.save(changes) - ledger.stored for ledger in ledgers])
        self._timers.save(changes)

    def _shelve(self, ledgers: list[Ledger], changes: Changes) -> None:
        """Leaves only the last step of each decoded."""
        tracker = self._tracker
        unfiltered = [ledger for ledger in ledgers if ledger.carry is None]
        if tracker is not None:
            tracker.thaw_stale(unfiltered)
        # What fills pages is frozen first, so that the pages get a carry of their own.
        overfull = [ledger for ledger in ledgers if ledger.steps_past_pages()]
        self._freeze(overfull, [ledger.steps_past_pages() for ledger in overfull], changes)
        self._freeze(unfiltered, [1] * len(unfiltered), changes)
        for ledger in ledgers:
            if tracker is not None and ledger.carry is not None:
                ledger.freeze(1, tracker.tag, ledger.carry, changes)

    def _freeze(self, ledgers: list[Ledger], keeps: list[int], changes: Changes) -> None:
        tag, carries = None, [b""] * len(ledgers)
        if self._tracker is not None:
            tag, carries = self._tracker.tag, self._tracker.carries(ledgers, keeps)
        for ledger, keep, carry in zip(ledgers, keeps, carries, strict=True):
            ledger.freeze(keep, tag, carry, changes)


def _is_full(head: Head, late_before: int) -> bool:
    """Unattributed feedback counts until it would be late: its ids take room too."""
    if head.held >= MAX_KEY_EVENTS:
        return True
    return head.held + sum(event.ts >= late_before for event in head.spent) >= MAX_KEY_EVENTS
