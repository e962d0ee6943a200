"""One partition's work on one batch: join, reward, decide, seal.

`Engine.process` only reads the table. Whoever runs it publishes the result's messages and writes
its changes, both or neither, before the next call.
"""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import accumulate
from operator import attrgetter

from streams.core.actions import Decider
from streams.core.attribution import Attribution, undo_credit, why_unplaced
from streams.core.beliefs import BeliefUpdater, as_bytes
from streams.core.categories import Categories
from streams.core.crowds import Crowds
from streams.core.exchange import Exchange
from streams.core.join import Joiner
from streams.core.outcomes import OutputBuilder, Sealed
from streams.core.overlap import count_unseen_buyers
from streams.core.plans import PlanLayouts
from streams.core.repartition.inputs import Inputs
from streams.core.repartition.watermark import END_OF_TIME, NO_WATERMARK
from streams.core.result import Result
from streams.core.state.accounts import Accounts
from streams.core.state.key_states import KeyStates
from streams.core.state.keyed import MAX_STEPS, KeyState, overfull
from streams.core.state.receipts import Receipts
from streams.core.state.rows import Feedback, Step
from streams.core.state.store import KEY_STATE, PAGE, Changes, KeyValueStore
from streams.core.state.timers import Timers
from streams.core.state.users import KeyName, key_name, user_prefix
from streams.core.steps import StepMaker
from streams.messages.forgotten import Forgotten, user_hash
from streams.messages.inputs import (
    CLICK,
    IMPRESSION,
    KIND_NAMES,
    NO_CATEGORY,
    NO_USER,
    PURCHASE,
    Event,
    Refusal,
)
from streams.messages.money_warnings import COST_UNKNOWN, UNKNOWN_AD
from streams.serving import Serving

MAX_DUE = 2_000
"""Keys woken in one call, so that a leap of the watermark is worked off in bounded batches."""
CHUNK_EVENTS = 40_000
"""Sealing, or a new model, decodes all of a key's steps. Keys go in chunks that hold so many."""
_ATTRIBUTED = {kind: f"attributed:{name}" for kind, name in KIND_NAMES.items()}
_TS, _KIND = attrgetter("ts"), attrgetter("kind")
_USER, _CUSTOMER, _CATEGORY = map(attrgetter, ("user_id", "customer", "category_id"))


class Engine:
    def __init__(
        self,
        serving: Serving,
        inputs: Inputs,
        store: KeyValueStore,
        watermark: int = NO_WATERMARK,
        catalog: Mapping[str, str] | None = None,
    ) -> None:
        """`catalog` gives each item's category, and may change between batches."""
        self.watermark = watermark
        self.forgotten = Forgotten()
        self._categories = Categories(serving, store, {} if catalog is None else catalog)
        self._store = store
        self._window_ms = serving.window_ms
        self._grace_ms = serving.grace_ms
        self._seal_after_ms = serving.window_ms + 2 * serving.grace_ms
        self._layouts = PlanLayouts(store)
        self._timers = Timers(store)
        self.attribution = Attribution(serving)
        self._inputs = inputs
        memory_ms = serving.money_memory_ms
        self.receipts = Receipts(store, memory_ms, watermark)
        self._accounts = Accounts(store, memory_ms, watermark)
        self.crowds = Crowds(store, serving.window_ms, memory_ms)
        self.exchange = Exchange(serving.currency, serving.exchange_rates)
        self.serve(serving)

    def serve(self, serving: Serving) -> None:
        """Holds for the batches to come."""
        self.serving, model = serving, serving.model
        self._updater = BeliefUpdater(model, self._layouts) if model else None
        self._decider = Decider(self.serving, self._updater, self.crowds)
        steps = StepMaker(self.serving, self._decider.layout, self._layouts)
        self._joiner = Joiner(
            serving, self._inputs, steps, self.attribution, self.receipts, self.exchange
        )
        self._outputs = OutputBuilder(
            self.serving, self._decider.layout, self._layouts, self.crowds
        )

    def reload_waiting(self, rows: Changes) -> None:
        """Takes up these rows of waiting feedback in place of the stored ones."""
        self._categories.reload(rows)

    @property
    def unfinished(self) -> bool:
        """Is something due that the last call had no room for?"""
        parts = self._timers, self.receipts, self._accounts
        return any(part.any_due(self.watermark) for part in parts)

    def process(
        self, events: list[Event], watermark: int, result: Result, reissue: Iterable[bytes] = ()
    ) -> None:
        """Joins the events under the old watermark, then moves on to the new one.

        The keys in `reissue` get a new action, although nothing has happened to them.
        """
        named, watermark = KeyStates(self._store, self.serving), max(self.watermark, watermark)
        self.receipts.begin_batch()
        for rows in (self.receipts, self._accounts):
            rows.sweep(self.watermark, result.changes)
        stale = [*self._join(events, named, watermark, result), *map(key_name, reissue)]
        self.watermark = watermark
        self._wake(named, stale, result.changes)
        remaining = list(named.values())
        named.clear()
        while chunk := _pop_chunk(remaining):
            for key_state in chunk:
                if key_state.head.pending:
                    self._reward(key_state, result)
            self._decide([each for each in chunk if each.changed_ms is not None], result)
            self._seal(chunk, result)
            self._save(chunk, result)
        self._timers.save(result.changes)
        if not self._timers.any_due(watermark):  # a crowd's last trajectories are still its own
            self.crowds.expire(watermark, result.changes)

    def refuse(self, refusal: Refusal, event: Event, result: Result) -> None:
        self._joiner.refuse(refusal, event, result)

    def erase(self, users: set[int], changes: Changes) -> tuple[list[bytes], dict[int, int]]:
        """Deletes every row and timer of the users with these hashes. It reads the whole table.

        A hash may be an account's, whose devices are then erased. Returns the erased keys, and the
        account of each such device.
        """
        accounts = self._accounts.erase(users, changes)
        users = users | accounts.keys()

        def doomed(user_id: str) -> bool:
            return user_hash(user_id) in users

        for user in users:
            self.receipts.erase(user, changes)
        self.crowds.erase(doomed, changes)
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
        return keys, accounts

    def _join(
        self, events: list[Event], named: KeyStates, watermark: int, result: Result
    ) -> list[KeyName]:
        """`watermark` is that after the batch. Returns the keys of the crowds that it has found."""
        watermarks = self.watermark, watermark
        events = self._identified(_in_order(events), result)
        events, following = self._categorise(events, result)
        new_crowds = self._take(events, named, watermarks, result)
        if following or self._categories.waiting:
            shown_to = {event.user_id for event in events if event.kind <= IMPRESSION}
            settled = self._categories.resolve(
                following, shown_to, self.crowds, named, watermarks, result.changes
            )
            new_crowds += self._take(_in_order(settled), named, watermarks, result)
        if self.crowds:
            result.payments = [each for each in result.payments if each[0] not in self.crowds]
        scans = (self._store.scan(KEY_STATE + user_prefix(user)) for user in new_crowds)
        return [key_name(row_key[1:]) for rows in scans for row_key, _ in rows]

    def _take(
        self, events: list[Event], named: KeyStates, watermarks: tuple[int, int], result: Result
    ) -> list[str]:
        """Joins them, and publishes the money that cannot be joined. Returns the new crowds."""
        joined = self._joiner.join(events, named, watermarks, result)
        orders = _in_order({(e.user_id, e.order): e for e in joined.purchases}.values())
        new_crowds = self.crowds.watch(joined.accepted, orders, joined.overflowing, result.changes)
        result.visitors += map(_USER, joined.accepted)
        count_unseen_buyers(orders, named, self._store, result.counts)
        for unjoined in joined.unjoined:
            self._publish_unattributed(*unjoined, result)
        return new_crowds

    def _identified(self, events: list[Event], result: Result) -> list[Event]:
        """Without what erased users did before they were erased, and without placeholder ids."""
        placeholders, forgotten = self.serving.placeholder_ids, self.forgotten
        if not placeholders.isdisjoint(map(str.lower, map(_USER, events))):
            for event in events:
                event.user_id = NO_USER if event.user_id.lower() in placeholders else event.user_id
        if events and forgotten.may_cover(events[0].ts):
            count = len(events)
            events = [event for event in events if not forgotten.covers_event(event)]
            result.counts["skipped:forgotten"] += count - len(events)
        if any(map(_CUSTOMER, events)):
            known = [e for e in events if e.customer and e.customer.lower() not in placeholders]
            self._accounts.note([e for e in known if e.user_id], result.changes)
        return events

    def _categorise(self, events: list[Event], result: Result) -> tuple[list[Event], list[Event]]:
        """Those that can be joined now, and those that take the category of their impression."""
        if NO_CATEGORY not in map(_CATEGORY, events):
            return events, []
        ready, following = [], []
        for event in events:
            try:
                if event.category_id == NO_CATEGORY:
                    if self._categories.follows_impression(event):
                        following.append(event)
                        continue
                    self._categories.fill(event)
                ready.append(event)
            except Refusal as refusal:
                self._joiner.refuse(refusal, event, result)
        return ready, following

    def _due(self, changes: Changes) -> list[KeyName]:
        timers = self._timers.pop_due(self.watermark, MAX_DUE, changes)
        return [key_name(key) for _, key in timers]

    def _wake(self, named: KeyStates, stale: list[KeyName], changes: Changes) -> None:
        named.load(self._due(changes) + self.attribution.caught_up() + stale)
        for name in stale:
            if (key_state := named[name]).head.steps:
                key_state.reissued = key_state.changed_ms is None or key_state.reissued
                key_state.changed_ms = self.watermark

    def _reward(self, key_state: KeyState, result: Result) -> None:
        counts = result.counts
        for feedback, placed, clicked in self.attribution.settle(key_state, self.watermark, counts):
            if placed is None:
                name, cause = (
                    (key_state.user_id, key_state.category_id),
                    why_unplaced(key_state, feedback),
                )
                self._publish_unattributed(*name, feedback, cause, result)
                continue
            result.records["rewards"].append(
                self._outputs.reward(key_state, feedback, placed, clicked)
            )
            counts[_ATTRIBUTED[feedback.kind]] += 1
            if feedback.kind == PURCHASE:
                counts["view_credit"] += not clicked
            elif feedback.amount is None:
                counts[COST_UNKNOWN] += 1

    def _publish_unattributed(
        self, user_id: str, category_id: str, feedback: Feedback, cause: str | None, result: Result
    ) -> None:
        counts, kind = result.counts, feedback.kind
        reward = self._outputs.unattributed(user_id, category_id, feedback, cause)
        result.records["rewards"].append(reward)
        counts[f"unattributed:{KIND_NAMES[kind]}"] += 1
        if cause is not None:
            counts[f"unattributed_as:{cause}"] += 1
        counts[COST_UNKNOWN] += kind == CLICK and feedback.amount is None
        counts[UNKNOWN_AD] += kind == PURCHASE and cause == "unknown_impression"

    def _decide(self, changed: list[KeyState], result: Result) -> None:
        if not changed:
            return
        provisional = [
            placed
            for key_state in changed
            if key_state.head.pending
            for placed in self.attribution.credit_provisionally(key_state)
        ]
        self._layouts.keep(self._decider.layouts, result.changes)
        result.records["actions"] += self._decider.decide(changed, result.counts)
        result.counts["actions"] += len(changed)
        for placed in provisional:
            undo_credit(placed)

    def _seal(self, key_states: list[KeyState], result: Result) -> None:
        sealed: list[Sealed] = []
        for key_state in key_states:
            self._advance(key_state, sealed)
        if sealed:
            self._layouts.keep(self._decider.layouts, result.changes)
            result.records["trajectories"] += self._outputs.trajectories(sealed)
            result.counts["trajectories"] += len(sealed)
            result.counts["steps"] += sum([len(steps) for _, steps, _ in sealed])

    def _advance(self, key_state: KeyState, sealed: list[Sealed]) -> None:
        """Sees to what is due, and sets a timer for what comes next."""
        head, watermark = key_state.head, self.watermark
        deadline = key_state.first_end_ts() + self._seal_after_ms if head.steps else END_OF_TIME
        if deadline < watermark or head.seen:
            deadline = self._retire(key_state, deadline, sealed)
        if head.pending:
            deadline = min(deadline, self.attribution.deadline(head.pending[0]))
        wakes = head.wakes
        while wakes and wakes[-1] < watermark:
            wakes = wakes[:-1]
        if deadline < (wakes[-1] if wakes else END_OF_TIME):
            wakes += (deadline,)
            self._timers.set(deadline, key_state.key)
        head.wakes = wakes

    def _retire(self, key_state: KeyState, seal_at: int, sealed: list[Sealed]) -> int:
        """Seals what is due, from `seal_at` on, and forgets old ids. Returns the next such time."""
        head, watermark, window_ms = key_state.head, self.watermark, self._window_ms
        popped: list[Step] = []
        while seal_at < watermark:
            steps = key_state.pop_trajectory()
            popped += steps
            capped, seal_at = False, END_OF_TIME
            if head.steps:
                capped = len(steps) == MAX_STEPS and head.steps[0].ts - steps[-1].ts <= window_ms
                seal_at = key_state.first_end_ts() + self._seal_after_ms
            sealed.append((key_state, steps, "cap" if capped else "window"))
        # While steps are open, a sealed impression may still be some feedback's latest.
        key_state.forget(watermark - window_ms - (3 * self._grace_ms if head.steps else 0), popped)
        if head.seen and not head.steps:
            return max(event.ts for event in head.seen) + window_ms
        return seal_at

    def _save(self, key_states: list[KeyState], result: Result) -> None:
        changes, keys = result.changes, 0
        if long_keys := overfull(key_states):
            self._page_out(long_keys, changes)
        for key_state in key_states:
            keys += key_state.save(changes)
        result.counts["keys"] += keys

    def _page_out(self, key_states: list[KeyState], changes: Changes) -> None:
        tag, carries = None, [b""] * len(key_states)
        if (updater := self._updater) is not None:
            updater.load_stale(key_states)
            leaving = [each.head.steps[: each.steps_to_page()] for each in key_states]
            tag, carries = updater.tag, as_bytes(updater.after(key_states, leaving))
        for key_state, carry in zip(key_states, carries, strict=True):
            key_state.page_out(tag, carry, changes)


def _in_order(events: Iterable[Event]) -> list[Event]:
    """A stable sort by time saves reordering steps. Of duplicates, the earliest comes first."""
    return sorted(sorted(events, key=_KIND), key=_TS)


def _pop_chunk(key_states: list[KeyState]) -> list[KeyState]:
    totals = list(accumulate([each.head.held for each in key_states]))
    chunk = key_states[: bisect_right(totals, CHUNK_EVENTS) or 1]
    del key_states[: len(chunk)]
    return chunk
