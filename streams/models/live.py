"""Follows the models and control topics: the live model is the last usable one."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from disa.lineage import Lineage
from disa.model import Model
from disa_client.control import CURRENCY, ControlState
from disa_client.kafka.reader import Message, Offsets, Reader
from streams.errors import NEW_DEPLOYMENT, DisaError
from streams.kafka.control import erasure_topics, write_control
from streams.kafka.writer import Writer
from streams.messages.forgotten import Forgotten
from streams.models.files import read_published
from streams.serving import Serving, learn_config, resolve
from streams.settings import Settings
from streams.treatment import Treatment

log = logging.getLogger(__name__)

_RECENT_OFFSETS = 8
_POLL_S = 0.02


class LiveState:
    """What is in force now. `revision` rises with every change."""

    def __init__(
        self,
        settings: Settings,
        reader: Reader,
        fixed_model: Model | None,
        *,
        offline: bool = False,
    ) -> None:
        self.settings = settings
        self.model = fixed_model
        self.revision = 0
        self.refused_models = 0
        self.highest_version = 0
        """Of the models read, whether or not they fit the settings."""
        self.control = ControlState()
        self.forgotten = Forgotten()
        self._reader = reader
        self._fixed = fixed_model is not None
        self._misfit: str | None = None
        self._offline = offline
        self._obstacle: str | None = None
        self._resolved: tuple[int, Serving] | None = None

    @property
    def serving(self) -> Serving:
        if self._resolved is None or self._resolved[0] != self.revision:
            given = self.settings, self.model, self.control
            serving = resolve(
                *given, fixed=self._fixed, offline=self._offline, obstacle=self._obstacle
            )
            self._resolved = self.revision, serving
        return self._resolved[1]

    @property
    def treatment(self) -> Treatment:
        """As it was ordered. `serving` has it as it is carried out."""
        return Treatment.of(self.settings, self.control, offline=self._offline)

    def hold(self, obstacle: str | None) -> None:
        """Keeps this process in shadow, for this reason, until it is called with None."""
        if obstacle != self._obstacle:
            self._obstacle = obstacle
            self.revision += 1

    @property
    def lineage(self) -> Lineage:
        return self.model.lineage if self.model else Lineage()

    @property
    def pinned(self) -> bool:
        """While it is, the learner publishes nothing."""
        return bool(self.control.get("pin"))

    @property
    def order(self) -> str:
        """Changes with the mode and the ramp, and when an operator replaces the model."""
        treated, mode = self.serving.treatment, self.control.in_force.get("mode")
        return f"{treated.mode} {treated.ramp:g} {mode and mode.ts} {self.lineage.replaced}"

    @property
    def refit_request(self) -> str | None:
        """The id of the newest request for a refit, answered or not."""
        request: str | None = self.control.get("refit")
        return request

    @property
    def refit_pending(self) -> bool:
        return self.refit_request not in (None, self.lineage.refit)

    async def agree_on_currency(self, seen: str, writer: Writer) -> str:
        """Workers may each see another code first. The earliest claim on the control topic wins.

        `follow` must be running.
        """
        if self.control.currency is None:
            claim = {CURRENCY + secrets.token_hex(8): seen}
            await write_control(writer, self.settings, claim, "the first currency seen")
        while (agreed := self.control.currency) is None:
            await asyncio.sleep(_POLL_S)
        return agreed

    async def start(self) -> None:
        """Reads only the newest models, unless none of those is usable."""
        reader, topic = self._reader, (self.settings.topic("models"), 0)
        first, end = (await reader.beginnings())[topic], (await reader.ends())[topic]
        for start in dict.fromkeys([max(first, end - _RECENT_OFFSETS), first]):
            if self.model is None or start > first:
                reader.seek({topic: start})
                await self.catch_up()
        await self.catch_up()
        if self.model is None and self._misfit is not None:
            raise DisaError(f"{self._misfit}. Set it back, or {NEW_DEPLOYMENT}")
        learn_config(self.settings)  # raises if no fresh fit could ever be made

    async def catch_up(self) -> None:
        await self._read_to(await self._reader.ends())

    async def read_models_before(self, offset: int) -> None:
        await self._read_to({(self.settings.topic("models"), 0): offset})

    async def _read_to(self, ends: Offsets) -> None:
        async for messages in self._reader.read_to(ends):
            self._take(messages)

    async def follow(self) -> None:
        while True:
            await self.poll(60)

    async def poll(self, timeout_s: float) -> None:
        self._take(await self._reader.poll(timeout_s))

    def _take(self, messages: list[Message]) -> None:
        for message in messages:
            if message.topic == self.settings.topic("control"):
                self._take_control(message)
            elif message.topic == self.settings.topic("erasures"):
                self.forgotten.take(message.key, message.value, message.offset, message.timestamp)
            elif message.value is not None and not self._fixed:
                self._take_model(message.value, message.offset)

    def _take_control(self, message: Message) -> None:
        self.forgotten.take_control(message.key, message.value, message.offset)
        try:
            self.control.take(message.key, message.value)
        except DisaError as error:
            log.error("%s", error)
        self.revision += 1

    def _take_model(self, value: bytes, offset: int) -> None:
        model, problem = read_published(value, self.settings)
        if model is not None:
            self.highest_version = max(self.highest_version, model.version)
            self._misfit = problem or self._misfit
        if model is None or problem:
            self.refused_models += 1
            log.error("refused the model at offset %d, and kept the live one: %s", offset, problem)
            return
        if model.policy is not None and model.policy.deltas != self.settings.deltas:
            log.warning("model %d has a policy over other deltas: it is not served", model.version)
        # One written straight to the topic says nothing of the learner's progress, which stands.
        self.model = replace(model, lineage=model.lineage.after(self.lineage))
        self.revision += 1


@asynccontextmanager
async def open_live(
    settings: Settings, fixed_model: Model | None = None, *, offline: bool = False
) -> AsyncIterator[LiveState]:
    """A `LiveState` that has caught up."""
    async with Reader.of(settings, await erasure_topics(settings, "models")) as reader:
        live = LiveState(settings, reader, fixed_model, offline=offline)
        await live.start()
        yield live
