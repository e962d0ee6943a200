"""Notices that one of the deployment's own topics was deleted and made again.

Each partition's checkpoint keeps the topics' ids. It takes up a new id only once an operator has
acknowledged it, so no restart or rebalance hides the loss. A changelog takes the checkpoints with
it, so the group's offsets keep its id too (`faust_bridge/losses.py`).
"""

import asyncio

from streams.core.checkpoint import Checkpoint
from streams.errors import DisaError
from streams.kafka.writer import Writer
from streams.messages.remade import CONSEQUENCES, remade_sentence
from streams.models.live import LiveState

_LOOK_EVERY_S, _RETRY_S = 2.0, 0.1


class OwnTopics:
    def __init__(self, live: LiveState, writer: Writer) -> None:
        self._live = live
        self._writer = writer
        self._names = {role: live.settings.topic(role) for role in CONSEQUENCES}
        self._ids: dict[str, int] = {}
        self._at_start: dict[str, int] = {}
        self._checkpoints: dict[int, Checkpoint] = {}
        self.changelog_was_remade = False
        """By the group's word."""

    async def start(self) -> None:
        try:
            async with asyncio.timeout(self._live.settings.stall_s):
                await self.look()
                while self._ids.keys() != self._names.keys():
                    await asyncio.sleep(_RETRY_S)
                    await self.look()
        except TimeoutError:
            raise DisaError("Kafka did not answer in time while describing the topics") from None
        self._at_start = dict(self._ids)

    async def look(self) -> None:
        states = await self._writer.topic_states(list(self._names.values())) or {}
        self._ids |= {role: states[name].id for role, name in self._names.items() if name in states}

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY_S)
            await self.look()
            self.check()

    def admit(self, partition: int, checkpoint: Checkpoint) -> None:
        """Of a partition that has just recovered. Raises if it must not work."""
        self._checkpoints[partition] = checkpoint
        self.check()

    def check(self) -> None:
        # This process has read up to offsets of the old topic, so nothing lets it go on.
        self._refuse([role for role, first in self._at_start.items() if self._ids[role] != first])
        acknowledged = self._live.control.get("acknowledged_topics") or {}
        for checkpoint in self._checkpoints.values():
            for role, name in self._names.items():
                stored = checkpoint.topic_ids.get(name, [0])[-1]  # 0 from a broker without ids
                accepted = role != "changelog" and acknowledged.get(role) == self._ids[role]
                if stored and stored != self._ids[role] and accepted:
                    _start_over(checkpoint, role)
                if accepted or not stored:
                    checkpoint.topic_ids[name] = [self._ids[role]]
        self._refuse(list(self.remade()))

    def remade(self) -> dict[str, int]:
        """By role, the ids of the topics that are not those of the stored state."""
        return {
            role: now
            for role, now in self._ids.items()
            if (role == "changelog" and self.changelog_was_remade)
            or any(
                checkpoint.topic_ids.get(self._names[role], [0])[-1] not in (0, now)
                for checkpoint in self._checkpoints.values()
            )
        }

    def _refuse(self, roles: list[str]) -> None:
        for role in roles:
            if CONSEQUENCES[role].stops_workers:
                raise DisaError(remade_sentence(role, self._names[role]))


def _start_over(checkpoint: Checkpoint, role: str) -> None:
    """The new topic counts its offsets from 0."""
    if role == "events":
        checkpoint.offset, checkpoint.epoch = 0, -1
