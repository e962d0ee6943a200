"""What the sink follows beside the actions: the control topic, and the workers' reports."""

import asyncio
import logging

from disa_client.control import ControlState
from disa_client.kafka.reader import Reader
from disa_client.kafka.topic_ids import TopicState
from disa_client.liveness import Liveness
from disa_client.lookup import Serving, serving_under
from disa_client.redis_format import FORMAT
from disa_client.wall_clock import now_ms
from streams.errors import DisaError
from streams.settings import Settings

log = logging.getLogger(__name__)


class Orders:
    def __init__(self, settings: Settings, reader: Reader) -> None:
        """`reader` has the control and status topics."""
        self.workers = Liveness()
        self.control_offset = 0
        self._settings, self._reader = settings, reader
        self._control = ControlState()
        self._names = [settings.topic(role) for role in ("actions", "control", "status")]
        self._topics: dict[str, TopicState] = {}

    @property
    def serving(self) -> Serving:
        """Where neither the control topic nor the settings say, the workers do."""
        mode, ramp, workers = self._settings.mode, self._settings.ramp, self.workers
        ramp = workers.ramp if ramp is None else ramp
        return serving_under(self._control, mode or workers.mode, ramp, self._settings.idle_deal)

    @property
    def partitions(self) -> int:
        """Of the action topic."""
        return self._topics[self._names[0]].partitions

    @property
    def source(self) -> str:
        """Differs wherever offsets in Redis, or its values, would mean something else."""
        ids = " ".join(f"{name}={self._topics[name].id}" for name in self._names[:2])
        return f"v{FORMAT} {ids} partitions={self.partitions}"

    async def start(self, history_ms: int) -> None:
        self._topics = await self._reader.topic_states(self._names) or {}
        if missing := [name for name in self._names if name not in self._topics]:
            raise DisaError(f"Kafka did not describe {missing[0]}")
        recent = await self._reader.offsets_at(now_ms() - history_ms)
        self._reader.seek({at: offset for at, offset in recent.items() if at[0] == self._names[2]})
        await self.catch_up()

    async def catch_up(self) -> None:
        topics, ends = await asyncio.gather(
            self._reader.topic_states(self._names), self._reader.ends()
        )
        if topics is not None and topics != self._topics:
            raise DisaError("a topic has been deleted or made again, or has gained partitions")
        control = self._names[1]
        async for messages in self._reader.read_to(ends):
            for message in messages:
                if message.topic != control:
                    self.workers.take(message.value, now_ms())
                    continue
                try:
                    self._control.take(message.key, message.value)
                except DisaError as error:
                    log.error("%s", error)
        positions = await self._reader.positions()
        self.control_offset = sum(at for (topic, _), at in positions.items() if topic == control)
