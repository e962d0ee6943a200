"""Gathers from Kafka what concerns one user."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import Struct, json

from disa.model import Model, ModelError
from disa.state_names import state_names
from disa_client.control import ControlState
from disa_client.kafka.admin import partition_counts
from disa_client.kafka.reader import Message, Reader
from disa_client.liveness import Liveness
from disa_client.lookup import UNREADABLE, decode_key
from disa_client.wall_clock import now_ms
from streams.core.repartition.router import partition_of
from streams.errors import DisaError
from streams.kafka.control import follow_forgotten, read_control
from streams.messages.inputs import Refusal
from streams.messages.outputs import Action, Reward, Trajectory
from streams.messages.status import WorkerStatus, read_status
from streams.ops.health.cluster import HISTORY_MS
from streams.serde.events import parse
from streams.settings import Settings

_KEPT_EVENTS = 1_000


class Seen(Struct, omit_defaults=True):
    """An impression, a click, a purchase or a refund."""

    ts: int
    kind: str
    category_id: str | None
    scenario: str | None = None
    delta: float | None = None
    item_id: str | None = None
    advertiser_id: str | None = None
    amount: float = 0.0


@dataclass
class Facts:
    user_id: str
    requests: bool = False
    control: ControlState = field(default_factory=ControlState)
    workers: Liveness = field(default_factory=Liveness)
    obstacle: str | None = None
    actions: dict[str, Action] = field(default_factory=dict)
    """The newest of each category."""
    events: dict[str, Seen] = field(default_factory=dict)
    state_names: dict[int, list[str]] = field(default_factory=dict)
    """By the version of the model."""

    def take(self, role: str, message: Message, now_ms: int) -> None:
        """Raises `Refusal`, or one of `UNREADABLE`."""
        value = message.value or b""
        if role == "status":
            self.workers.take(value, now_ms)
            if isinstance(status := read_status(value), WorkerStatus):
                self.obstacle = status.obstacle
        elif role == "actions":
            user_id, category_id = decode_key(message.key or b"")
            if user_id == self.user_id:
                self.actions.pop(category_id, None)
                self.actions[category_id] = json.decode(value, type=Action)
        elif role == "models":
            if int(message.key or b"") in {action.model for action in self.actions.values()}:
                with suppress(ModelError):
                    model = Model.loads(value)
                    self.state_names[model.version] = state_names(model)
        else:
            self._take_event(role, value, now_ms)

    def _take_event(self, role: str, value: bytes, now_ms: int) -> None:
        if role == "impressions":
            if (event := parse("impression", value, now_ms, (0, 0))).user_id == self.user_id:
                (ad,), category = event.ads, event.category_id
                named = [None if n is None else str(n) for n in (ad.item_id, ad.advertiser_id)]
                shown = Seen(event.ts, "impression", category or None, event.scenario, ad.delta)
                shown.item_id, shown.advertiser_id = named
                step_id = (self.requests and event.names) or event.id
                self._add(f"{step_id} {shown.item_id or category}", shown)
        elif role == "rewards":
            paid = json.decode(value, type=Reward)
            if paid.user_id == self.user_id and paid.kind != "impression":
                about = paid.scenario, paid.delta, paid.item_id, paid.advertiser_id
                amount = paid.cost or paid.revenue or paid.refunded
                self._add(
                    paid.key or paid.id, Seen(paid.ts, paid.kind, paid.category_id, *about, amount)
                )
        elif (sealed := json.decode(value, type=Trajectory)).user_id == self.user_id:
            for step in (step for step in sealed.steps if step.shown):
                about = step.scenario, step.delta, step.item_id, step.advertiser_id
                shown = Seen(step.ts, "impression", sealed.category_id, *about)
                self._add(f"{step.id} {step.item_id or sealed.category_id}", shown)

    def _add(self, name: str, event: Seen) -> None:
        self.events[name] = event
        if len(self.events) > 2 * _KEPT_EVENTS:
            newest = sorted(self.events.items(), key=lambda each: each[1].ts)[-_KEPT_EVENTS:]
            self.events = dict(newest)


async def read_facts(settings: Settings, user_id: str, since_ms: int) -> Facts:
    """An open trajectory's impressions come from the flat input topic, if it may be read."""
    facts = Facts(user_id, settings.requests, await read_control(settings))
    async with follow_forgotten(settings) as caught_up:
        forgotten = await caught_up()
    starts = dict.fromkeys(("impressions", "rewards", "trajectories"), since_ms)
    starts |= {"actions": 0, "models": 0, "status": now_ms() - HISTORY_MS}
    counts = await partition_counts(settings, starts.keys() - {"impressions"}, ["impressions"])
    for role in (role for role in starts if role in counts):
        if role == "models" and not any(action.belief for action in facts.actions.values()):
            continue
        partitions = list(range(counts[role]))
        if role in ("actions", "rewards", "trajectories"):
            partitions = [partition_of(user_id, settings.partitions) % counts[role]]
        try:
            async for message in _messages(settings, role, partitions, starts[role]):
                with suppress(Refusal, *UNREADABLE):
                    facts.take(role, message, now_ms())
        except DisaError:
            if role != "impressions":
                raise
    facts.events = {n: e for n, e in facts.events.items() if not forgotten.covers(user_id, e.ts)}
    return facts


async def _messages(
    settings: Settings, role: str, partitions: list[int], since_ms: int
) -> AsyncIterator[Message]:
    async with Reader(settings, [(settings.topic(role), each) for each in partitions]) as reader:
        reader.seek(await reader.offsets_at(since_ms))
        async for messages in reader.read_to(await reader.ends()):
            for message in messages:
                yield message
