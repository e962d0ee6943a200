"""One partition's work on one batch: join, reward, decide, seal.

`Engine.process` only reads the table. Whoever runs it publishes the result's messages and writes
its changes, both or neither, before the next call.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from zlib import crc32

from disa.model import Model
from streams.core.actions import Decider
from streams.core.arrivals import Arrival, in_order
from streams.core.attribution import (
    Attribution,
    may_follow_waiting_click,
    undo_credit,
    why_unplaced,
)
from streams.core.beliefs import BeliefUpdater
from streams.core.categories import Categories
from streams.core.outcomes import OutputBuilder, Sealed
from streams.core.plans import PlanLayouts
from streams.core.repartition.bundles import source_of
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.core.serving import Serving
from streams.core.state.keyed import MAX_STEPS, KeyState
from streams.core.state.rows import STATE_FORMAT, Feedback, Head, Step
from streams.core.state.store import KEY_STATE, PAGE, Changes, KeyValueStore
from streams.core.state.timers import Timers
from streams.core.state.users import KeyName, key_name, user_prefix
from streams.core.steps import StepMaker, how_served
from streams.messages.control import SpendControl
from streams.messages.forgotten import Forgotten
from streams.messages.inputs import (
    IMPRESSION,
    KIND_NAMES,
    NO_CATEGORY,
    REFUND,
    REQUEST,
    AdMessage,
    Event,
    Refusal,
)
from streams.messages.money_warnings import DIFFERING, QUANTITY_UNUSED
from streams.messages.outputs import OUTPUTS, Record, Source, dead_letter, encode
from streams.settings import Settings

MAX_KEY_EVENTS = 2_000
MAX_DUE = 1_000
"""Keys woken in one call, so that a leap of the watermark is worked off in bounded batches."""


@dataclass
class Result:
    records: dict[str, list[Record]] = field(default_factory=lambda: {o: [] for o in OUTPUTS})
    changes: Changes = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    """Increments of the totals that docs/messages.md lists under "Counts"."""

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


class Engine:
    def __init__(
        self,
        settings: Settings,
        store: KeyValueStore,
        watermark: int = NO_WATERMARK,
        catalog: Mapping[str, str] | None = None,
    ) -> None:
        """`catalog` gives each item's category, and may change between batches."""
        self.watermark = watermark
        self.forgotten = Forgotten()
        self.format = 1
        """The oldest format of the table that can hold what this engine has written."""
        self._categories = Categories(settings, store, {} if catalog is None else catalog)
        self._settings = settings
        self._store = store
        self._window_ms = settings.window_ms
        self._grace_ms = settings.grace_ms
        self._layouts = PlanLayouts(store)
        self._timers = Timers(store)
        self._attribution = Attribution(settings)
        self.serve(settings, None)

    def serve(
        self, settings: Settings, model: Model | None, control: SpendControl | None = None
    ) -> None:
        """Takes up a model, and the mode and ramp of `settings`, for the batches to come."""
        self.serving = Serving(settings.resolved(model.recipe if model else None), model, control)
        self._updater = BeliefUpdater(model, self._layouts) if model else None
        self._decider = Decider(self.serving, self._updater)
        self._steps = StepMaker(self.serving, self._decider.layout, self._layouts)
        self._outputs = OutputBuilder(self.serving, self._decider.layout, self._layouts)

    @property
    def unfinished(self) -> bool:
        """Is something due that the last call had no room for?"""
        return self._timers.any_due(self.watermark)

    def process(
        self, arrivals: list[Arrival], watermark: int, result: Result, reissue: Iterable[bytes] = ()
    ) -> None:
        """Joins the events under the old watermark, then moves on to the new one.

        The keys in `reissue` get a new action, although nothing has happened to them.
        """
        arrivals, following = self._categorise(self._remembered(in_order(arrivals), result), result)
        named: dict[KeyName, KeyState] = {}
        changed = self._join(arrivals, named, result)
        watermark = max(self.watermark, watermark)
        if following or self._categories.waiting:
            settled = self._inherit(following, arrivals, named, watermark, result)
            for key_state, ts in self._join(settled, named, result).items():
                changed[key_state] = max(ts, changed.get(key_state, ts))
        self.watermark = watermark
        named |= self._load([name for name in self._due(result.changes) if name not in named])
        stale = list(map(key_name, reissue))
        named |= self._load([name for name in stale if name not in named])
        changed |= {named[name]: self.watermark for name in stale if named[name].head.steps}
        key_states = list(named.values())
        for key_state in key_states:
            if key_state.head.pending:
                self._reward(key_state, result)
        self._decide(changed, result)
        sealed: list[Sealed] = []
        for key_state in key_states:
            self._seal(key_state, sealed)
        if sealed:
            self._layouts.keep(self._decider.layout, result.changes)
            result.records["trajectories"] += self._outputs.trajectories(sealed)
            result.counts["trajectories"] += len(sealed)
            result.counts["steps"] += sum(len(trajectory.steps) for trajectory in sealed)
        self._save(key_states, result)

    def erase(self, doomed: Callable[[str], bool], changes: Changes) -> list[bytes]:
        """Deletes every row and timer of these users, and returns their keys. It reads them all."""
        stored = (row_key[1:] for row_key, _ in self._store.scan(KEY_STATE))
        keys = [key for key in stored if doomed(key_name(key)[0])]
        changes |= {KEY_STATE + key: None for key in keys}
        for user_id in {key_name(key)[0] for key in keys}:
            changes |= {page: None for page, _ in self._store.scan(PAGE + user_prefix(user_id))}
        for user_id in list(filter(doomed, self._categories.waiting)):
            for row_key in list(self._categories.waiting[user_id]):
                self._categories.drop(user_id, row_key, changes)
        self._timers.cancel(lambda key: doomed(key_name(key)[0]), changes)
        self._timers.save(changes)
        self.format = STATE_FORMAT
        return keys

    def _remembered(self, arrivals: list[Arrival], result: Result) -> list[Arrival]:
        """Without what erased users did before they were erased. They come in order of time."""
        if not arrivals or arrivals[0][0].ts > self.forgotten.latest_ms:
            return arrivals
        kept = [a for a in arrivals if not self.forgotten.covers(a[0].user_id, a[0].ts)]
        result.counts["skipped:forgotten"] += len(arrivals) - len(kept)
        return kept

    def _categorise(
        self, arrivals: list[Arrival], result: Result
    ) -> tuple[list[Arrival], list[Arrival]]:
        """Those that can be joined now, and those that take the category of their impression."""
        if not [True for event, _, _ in arrivals if NO_CATEGORY in event.ads]:
            return arrivals, []
        ready, following = [], []
        for arrival in arrivals:
            event = arrival[0]
            try:
                if NO_CATEGORY in event.ads and self._categories.follows_impression(event):
                    following.append(arrival)
                    continue
                if NO_CATEGORY in event.ads:
                    self._categories.fill(event)
                ready.append(arrival)
            except Refusal as refusal:
                self._refuse(refusal, arrival, result)
        return ready, following

    def _inherit(
        self,
        following: list[Arrival],
        joined: list[Arrival],
        key_states: dict[KeyName, KeyState],
        watermark: int,
        result: Result,
    ) -> list[Arrival]:
        self.format = STATE_FORMAT
        waiting, watermarks = self._categories.waiting, (self.watermark, watermark)
        shown_to = {
            e.user_id for e, _, _ in joined if e.kind <= IMPRESSION and e.user_id in waiting
        }
        return in_order(
            self._categories.resolve(following, shown_to, key_states, watermarks, result.changes)
        )

    def _due(self, changes: Changes) -> list[KeyName]:
        timers = self._timers.pop_due(self.watermark, MAX_DUE, changes)
        return [key_name(key) for _, key in timers]

    def _load(self, names: list[KeyName]) -> dict[KeyName, KeyState]:
        names, store = list(dict.fromkeys(names)), self._store
        keys = list(map(encode, names))
        rows = store.get_many([KEY_STATE + key for key in keys]) if keys else []
        return {
            name: KeyState(key, name[0], name[1], row, store)
            for name, key, row in zip(names, keys, rows, strict=True)
        }

    def _join(
        self, arrivals: list[Arrival], key_states: dict[KeyName, KeyState], result: Result
    ) -> dict[KeyState, int]:
        """Returns the keys whose open trajectory changed, and when that became known."""
        names = [(event.user_id, category) for event, _, _ in arrivals for category in event.ads]
        key_states |= self._load([n for n in names if n not in key_states] if key_states else names)
        changed: dict[KeyState, int] = {}
        accepted = duplicates = behind = 0
        for event, raw, origin in arrivals:
            try:
                fresh = self._add(event, key_states, changed, result.counts)
            except Refusal as refusal:
                self._refuse(refusal, (event, raw, origin), result)
                continue
            accepted += fresh
            duplicates += not fresh
            if fresh and event.ts < self.watermark and not event.punctual:
                behind += 1
                result.counts[f"behind_as:{KIND_NAMES[event.kind]}"] += 1
        totals = {"accepted": accepted, "duplicate": duplicates, "behind": behind}
        result.counts.update(totals | {"in": accepted + duplicates})
        return changed

    def _refuse(self, refusal: Refusal, arrival: Arrival, result: Result) -> None:
        event, raw, origin = arrival
        source = origin if isinstance(origin, Source) else source_of(self._settings, *origin)
        kind = KIND_NAMES[event.kind]
        within = {"event": f"{kind}:{event.id}"} if self._settings.source else None
        result.refuse(refusal, kind, source, raw, within)

    def _add(
        self,
        event: Event,
        key_states: dict[KeyName, KeyState],
        changed: dict[KeyState, int],
        counts: Counter[str],
    ) -> bool:
        """Says whether the event is new. A request still reaches the keys that have room."""
        late_before = self.watermark - self._window_ms
        if event.ts < late_before and not event.punctual:
            detail = f"ts {event.ts} is over a window behind the watermark, {self.watermark}"
            raise Refusal("late", detail)
        kind, event_id, fresh, full = event.kind, event.id, not event.ads, []
        for category_id, ads in event.ads.items():
            key_state = key_states[event.user_id, category_id]
            head = key_state.head
            if key_state.may_hold(kind, event_id) and (
                first := key_state.first_of(kind, event_id, late_before)
            ):
                counts[DIFFERING] += first.content not in (None, _content(event))
                continue
            if head.held + len(head.seen) >= MAX_KEY_EVENTS and _is_full(head, late_before):
                full.append(category_id)
                continue
            fresh = True
            head.held += 1
            key_state.note(kind, event_id)
            if self._place(key_state, event, ads, counts):
                changed[key_state] = max(event.ts, self.watermark)
        if full:
            detail = f"user {event.user_id!r} holds 2,000 unsealed events in category {full[0]!r}"
            raise Refusal("key_overflow", detail)
        return fresh

    def _place(
        self, key_state: KeyState, event: Event, ads: list[AdMessage], counts: Counter[str]
    ) -> bool:
        """Says whether the event may have changed the open trajectory."""
        if event.kind == IMPRESSION:
            step = self._steps.add_impression(key_state, event, ads)
            if event.amount is not None:
                self.format = STATE_FORMAT
        elif event.kind == REQUEST:
            step = self._steps.add_request(key_state, event, ads)
        else:
            content = _content(event)
            feedback = Feedback(event.ts, event.kind, event.id, event.amount, event.names, content)
            key_state.head.pending.append(feedback)
            if event.unused_quantity:
                counts[QUANTITY_UNUSED] += 1
            if event.kind == REFUND or key_state.category_id == NO_CATEGORY:
                self.format = STATE_FORMAT
                return False
            if may_follow_waiting_click(key_state, feedback):
                return True
            placed = self._attribution.place(key_state, feedback)
            return placed is not None and key_state.is_open(placed[0])
        if step.kind == event.kind:
            counts[how_served(key_state, step)] += 1
        return True

    def _reward(self, key_state: KeyState, result: Result) -> None:
        for feedback, placed in self._attribution.settle(key_state, self.watermark, result.counts):
            result.records["rewards"].append(self._outputs.reward(key_state, feedback, placed))
            if placed is None:
                result.counts[f"unattributed_as:{why_unplaced(key_state, feedback)}"] += 1
            outcome = "unattributed" if placed is None else "attributed"
            result.counts[f"{outcome}:{KIND_NAMES[feedback.kind]}"] += 1

    def _seal(self, key_state: KeyState, sealed: list[Sealed]) -> None:
        """Seals and forgets what is due, and sets a timer for what comes next."""
        head, watermark, window_ms = key_state.head, self.watermark, self._window_ms
        deadline = self._attribution.deadline(head.pending[0]) if head.pending else END_OF_TIME
        popped: list[Step] = []
        while head.steps:
            seal_at = key_state.first_end_ts() + window_ms + 2 * self._grace_ms
            if seal_at >= watermark:
                deadline = min(deadline, seal_at)
                break
            steps = key_state.pop_trajectory()
            popped += steps
            followed = bool(head.steps) and head.steps[0].ts - steps[-1].ts <= window_ms
            sealed.append(
                Sealed(
                    key_state, steps, "cap" if followed and len(steps) == MAX_STEPS else "window"
                )
            )
        if head.seen or popped:
            # While steps are open, a sealed impression may still be some feedback's latest.
            key_state.forget(
                watermark - window_ms - (3 * self._grace_ms if head.steps else 0), popped
            )
            if head.seen and not head.steps:
                deadline = min(deadline, max(event.ts for event in head.seen) + window_ms)
        wakes = head.wakes
        while wakes and wakes[-1] < watermark:
            wakes.pop()
        if deadline < (wakes[-1] if wakes else END_OF_TIME):
            wakes.append(deadline)
            self._timers.set(deadline, key_state.key)

    def _decide(self, key_states: dict[KeyState, int], result: Result) -> None:
        if not key_states:
            return
        waiting = [key_state for key_state in key_states if key_state.head.pending]
        provisional = [
            placed
            for key_state in waiting
            for placed in self._attribution.credit_provisionally(key_state)
        ]
        self._layouts.keep(self._decider.layout, result.changes)
        result.records["actions"] += self._decider.decide(key_states, result.counts)
        result.counts["actions"] += len(key_states)
        for placed in provisional:
            undo_credit(placed)

    def _save(self, key_states: list[KeyState], result: Result) -> None:
        changes = result.changes
        self._shelve(
            [key_state for key_state in key_states if len(key_state.head.steps) > 1], changes
        )
        result.counts["keys"] += sum(
            [key_state.save(changes) - key_state.stored for key_state in key_states]
        )
        self._timers.save(changes)

    def _shelve(self, key_states: list[KeyState], changes: Changes) -> None:
        """Leaves only the last step of each decoded."""
        updater = self._updater
        unfiltered = [key_state for key_state in key_states if key_state.carry is None]
        if updater is not None:
            updater.load_stale(unfiltered)
        # What fills pages is spilled first, so that the pages get a carry of their own.
        overfull = [key_state for key_state in key_states if key_state.steps_past_pages()]
        self._spill(overfull, [key_state.steps_past_pages() for key_state in overfull], changes)
        self._spill(unfiltered, [1] * len(unfiltered), changes)
        for key_state in key_states:
            if updater is not None and key_state.carry is not None:
                key_state.spill(1, updater.tag, key_state.carry, changes)

    def _spill(self, key_states: list[KeyState], keeps: list[int], changes: Changes) -> None:
        tag, carries = None, [b""] * len(key_states)
        if self._updater is not None:
            tag, carries = self._updater.tag, self._updater.carries(key_states, keeps)
        for key_state, keep, carry in zip(key_states, keeps, carries, strict=True):
            key_state.spill(keep, tag, carry, changes)


def _content(event: Event) -> int:
    return crc32(f"{event.item} {event.amount}".encode())


def _is_full(head: Head, late_before: int) -> bool:
    """Unattributed feedback counts until it would be late: its ids take room too."""
    if head.held >= MAX_KEY_EVENTS:
        return True
    return head.held + sum(event.ts >= late_before for event in head.seen) >= MAX_KEY_EVENTS
