"""One partition's work on one batch: join, reward, decide, seal.

`Engine.process` only reads the table. Whoever runs it publishes the result's messages and writes
its changes, both or neither, before the next call.
"""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import json

from disa.model import Model
from streams.core.actions import Decider
from streams.core.attribution import Attribution, uncredit
from streams.core.beliefs import Tracker
from streams.core.bundles import source_of
from streams.core.events import IMPRESSION, KINDS, REQUEST, AdMessage, Event, Refusal
from streams.core.ledger import MAX_STEPS, Ledger
from streams.core.messages import OUTPUTS, Record, Source, dead_letter, encode
from streams.core.outcomes import Outcomes, Sealed
from streams.core.plans import Shapes
from streams.core.rows import Feedback
from streams.core.steps import StepMaker, how_served
from streams.core.store import LEDGER, Changes, Store
from streams.core.timers import Timers
from streams.core.watermark import END_OF_TIME, NO_WATERMARK
from streams.settings import Settings

MAX_KEY_EVENTS = 2_000
MAX_DUE = 1_000
"""Keys woken in one call, so that a leap of the watermark is worked off in bounded batches."""

_decode_key = json.Decoder(tuple[str, str]).decode


Arrival = tuple[Event, bytes | None, Source | tuple[int, int]]
"""An event, its bytes, and where it came from; a bare pair is an input partition and an offset."""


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
        ledgers: dict[bytes, Ledger] = {}
        changed = self._join(arrivals, ledgers, result)
        self.watermark = max(self.watermark, watermark)
        self._wake(ledgers, result.changes)
        for ledger in ledgers.values():
            if ledger.head.pending:
                self._reward(ledger, result)
        self._decide(list(changed), result)
        sealed: list[Sealed] = []
        for ledger in ledgers.values():
            self._seal(ledger, sealed)
        if sealed:
            result.records["trajectories"] += self._outcomes.trajectories(sealed)
            result.counts["trajectories"] += len(sealed)
            result.counts["steps"] += sum(len(trajectory.steps) for trajectory in sealed)
        self._save(list(ledgers.values()), result)

    def _join(
        self, arrivals: list[Arrival], ledgers: dict[bytes, Ledger], result: Result
    ) -> dict[Ledger, None]:
        """Returns the ledgers whose open trajectory changed, in order."""
        # A stable sort by time saves reordering steps. Of duplicates, the earliest comes first.
        arrivals = sorted(arrivals, key=lambda arrival: (arrival[0].ts, arrival[0].kind))
        wanted = [
            (event.user_id, category_id) for event, _, _ in arrivals for category_id in event.ads
        ]
        by_name = self._load(wanted, ledgers)
        changed: dict[Ledger, None] = {}
        accepted = duplicates = behind = 0
        for event, raw, origin in arrivals:
            try:
                fresh = self._add(event, by_name, changed, result.counts)
            except Refusal as refusal:
                result.refuse(refusal, KINDS[event.kind], self._source(origin), raw)
                continue
            accepted += fresh
            duplicates += not fresh
            behind += fresh and event.ts < self.watermark
        totals = {"accepted": accepted, "duplicate": duplicates, "behind": behind}
        result.counts.update(totals | {"in": accepted + duplicates})
        return changed

    def _source(self, origin: Source | tuple[int, int]) -> Source:
        return origin if isinstance(origin, Source) else source_of(self._settings, *origin)

    def _load(
        self, names: list[tuple[str, str]], ledgers: dict[bytes, Ledger]
    ) -> dict[tuple[str, str], Ledger]:
        keys = {name: encode(name) for name in dict.fromkeys(names)}
        rows = self._store.get_many([LEDGER + key for key in keys.values()])
        loaded = {}
        for (name, key), row in zip(keys.items(), rows, strict=True):
            loaded[name] = ledgers[key] = Ledger(key, name[0], name[1], row, self._store)
        return loaded

    def _add(
        self,
        event: Event,
        ledgers: dict[tuple[str, str], Ledger],
        changed: dict[Ledger, None],
        counts: Counter[str],
    ) -> bool:
        """Says whether the event is new. A request still reaches the keys that have room."""
        late_before = self.watermark - self._window_ms
        if event.ts < late_before:
            detail = f"ts {event.ts} is over a window behind the watermark, {self.watermark}"
            raise Refusal("late", detail)
        fresh, full = not event.ads, []
        for category_id, ads in event.ads.items():
            ledger = ledgers[event.user_id, category_id]
            head = ledger.head
            if ledger.holds(event.kind, event.id, late_before):
                continue
            if head.held + len(head.spent) >= MAX_KEY_EVENTS and self._is_full(ledger):
                full.append(category_id)
                continue
            fresh = True
            head.held += 1
            ledger.note(event.kind, event.id)
            if self._place(ledger, event, ads, counts):
                changed[ledger] = None
        if full:
            detail = f"user {event.user_id!r} holds 2,000 unsealed events in category {full[0]!r}"
            raise Refusal("key_overflow", detail)
        return fresh

    def _is_full(self, ledger: Ledger) -> bool:
        """Unattributed feedback counts until it would be late: its ids take room too."""
        head, since = ledger.head, self.watermark - self._window_ms
        if head.held >= MAX_KEY_EVENTS:
            return True
        return head.held + sum(event.ts >= since for event in head.spent) >= MAX_KEY_EVENTS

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
            placed = self._attribution.place(ledger, feedback)
            return placed is not None and ledger.is_open(placed[0])
        if step.kind == event.kind:
            counts[how_served(ledger, step)] += 1
        return True

    def _wake(self, ledgers: dict[bytes, Ledger], changes: Changes) -> None:
        due = self._timers.pop_due(self.watermark, MAX_DUE, changes)
        if due:
            self._load([_decode_key(key) for _, key in due if key not in ledgers], ledgers)

    def _reward(self, ledger: Ledger, result: Result) -> None:
        for feedback, placed in self._attribution.settle(ledger, self.watermark):
            result.records["rewards"].append(self._outcomes.reward(ledger, feedback, placed))
            outcome = "unattributed" if placed is None else "attributed"
            result.counts[f"{outcome}:{KINDS[feedback.kind]}"] += 1

    def _seal(self, ledger: Ledger, sealed: list[Sealed]) -> None:
        """Seals and forgets what is due, and sets a timer for what comes next."""
        head, watermark, window_ms = ledger.head, self.watermark, self._window_ms
        deadline = self._attribution.deadline(head.pending[0]) if head.pending else END_OF_TIME
        while head.steps:
            seal_at = ledger.first_end_ts() + window_ms + 2 * self._grace_ms
            if seal_at >= watermark:
                deadline = min(deadline, seal_at)
                break
            steps = ledger.pop_trajectory()
            followed = bool(head.steps) and head.steps[0].ts - steps[-1].ts <= window_ms
            sealed.append(
                Sealed(ledger, steps, "cap" if followed and len(steps) == MAX_STEPS else "window")
            )
        if head.spent:
            # While steps are open, a sealed impression may still be some feedback's latest.
            ledger.forget(watermark - window_ms - (3 * self._grace_ms if head.steps else 0))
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
        long = [ledger for ledger in ledgers if ledger.spare_steps()]
        tag, carries = None, [b""] * len(long)
        if long and self._tracker is not None:
            tag = self._tracker.tag
            carries = [carry.tobytes() for carry in self._tracker.carries(long, spare=True)]
        for ledger, carry in zip(long, carries, strict=True):
            ledger.freeze(tag, carry, result.changes)
        result.counts["keys"] += sum([led.save(result.changes) - led.stored for led in ledgers])
        self._timers.save(result.changes)
